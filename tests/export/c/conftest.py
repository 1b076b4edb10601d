import platform
import sys

import pytest

from support.clib import Library
from tickcast.export.c.folder import export_c


@pytest.fixture(scope="session")
def library(model, tmp_path_factory):
    """`model`, exported for this CPU."""
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        pytest.skip("the C library is for Linux on x86-64")
    return Library(export_c(model, tmp_path_factory.mktemp("c") / "model").library.parent)
