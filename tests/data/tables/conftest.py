from pathlib import Path

import pytest

from tickcast.data.options import ReadOptions, format_time
from tickcast.data.read import load


@pytest.fixture
def load_text(tmp_path):
    """Saves text as a file, and loads it."""

    def load_text(text, file="ES.csv", encoding="utf-8", target=(), **options):
        (tmp_path / file).write_bytes(text if isinstance(text, bytes) else text.encode(encoding))
        return load(tmp_path / file, ReadOptions(**options), target)

    return load_text


@pytest.fixture
def load_case():
    """Loads one of the small files that are modelled on users' own."""

    def load_case(name, target=(), **options):
        return load(Path(__file__).parents[2] / "fixtures" / "cases" / name, ReadOptions(**options), target)

    return load_case


@pytest.fixture
def times():
    return lambda loaded: [format_time(time) for time in loaded.frame["time"].dt.epoch("ns")]
