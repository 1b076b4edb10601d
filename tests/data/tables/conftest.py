import pytest

from tickcast.data.options import ReadOptions
from tickcast.data.read import load


@pytest.fixture
def load_text(tmp_path):
    """Saves text as a file, and loads it."""

    def load_text(text, file="ES.csv", encoding="utf-8", target=(), **options):
        (tmp_path / file).write_bytes(text if isinstance(text, bytes) else text.encode(encoding))
        return load(tmp_path / file, ReadOptions(**options), target)

    return load_text
