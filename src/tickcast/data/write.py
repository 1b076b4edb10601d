"""Write frames to Parquet or CSV a chunk at a time, so that memory stays flat."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

import polars as pl
from polars.io.plugins import register_io_source

from tickcast.errors import ConfigError, DataError
from tickcast.files import PathLike, atomic, check_writable

_COMPRESSION: dict[str, Any] = {
    ".csv": "uncompressed",
    ".csv.gz": "gzip",
    ".parquet": "snappy",
    ".pq": "snappy",
}
# What a spreadsheet would run as a formula. Apostrophes are matched too, so escaping can be undone.
_FORMULA = r"('*(?:\s*[=+\-@]|[\t\r]))"


def check_output(path: PathLike) -> str:
    """The format's extension, once `path` is known to be a table that can be written."""
    check_writable(path)
    for extension in _COMPRESSION:
        if Path(path).name.lower().endswith(extension):
            return extension
    raise ConfigError(f"cannot tell the format of {path}: end its name in .parquet, .csv or .csv.gz")


def write_frames(frames: Iterable[pl.DataFrame], path: PathLike) -> None:
    """Write frames with the same columns as one table, in the format that the extension names.

    The file appears whole or not at all. In CSV, text that a spreadsheet would run as a formula
    gets a leading apostrophe, which `read` takes off again.
    """
    extension = check_output(path)
    chunks = iter(frames)
    if (first := next(chunks, None)) is None:
        raise DataError(f"there are no rows to write to {path}")
    table = register_io_source(lambda *_: chain([first], chunks), schema=first.schema)
    # Polars takes only paths that are valid UTF-8, so it is given the open file.
    with atomic(path) as partial, _os_errors(path), partial.open("wb") as file:
        if extension.startswith(".csv"):
            names = _escaped(pl.Series(first.columns))
            table.with_columns(_escaped(pl.col(pl.String))).rename(
                dict(zip(first.columns, names, strict=True))
            ).sink_csv(
                file,
                compression=_COMPRESSION[extension],
                check_extension=False,
                datetime_format="%Y-%m-%dT%H:%M:%S%.fZ",
            )
        else:
            # Snappy takes two thirds of zstd's time, and still shrinks prices on a tick grid fourfold.
            table.sink_parquet(file, compression=_COMPRESSION[extension], row_group_size=1 << 17)


@contextmanager
def _os_errors(path: PathLike) -> Iterator[None]:
    """Raise a full disk as Python does. Polars gives its number in text, and calls Parquet's a bad file."""
    try:
        yield
    except (pl.exceptions.ComputeError, OSError) as error:
        if code := re.search(r"\(os error (\d+)\)", str(error)):
            raise OSError(int(code[1]), os.strerror(int(code[1])), os.fspath(path)) from error
        raise


def unescaped(text: pl.Series) -> pl.Series:
    """Text from a CSV file, without the apostrophe that `write_frames` may have added."""
    return text.str.replace(f"^'{_FORMULA}", "${1}")


def _escaped(text: Any) -> Any:
    return text.str.replace(f"^{_FORMULA}", "'${1}")
