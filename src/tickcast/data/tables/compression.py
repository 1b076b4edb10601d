"""A text file's bytes, whatever it is compressed with."""

import bz2
import csv
import gzip
import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterator
from compression import zstd
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from tickcast.errors import DataError

_DAMAGED = (
    OSError,
    EOFError,
    zlib.error,
    lzma.LZMAError,
    zstd.ZstdError,
    zipfile.BadZipFile,
    UnicodeError,
    csv.Error,
)


def _zip_member(path: Path) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:
        files = [name for name in archive.namelist() if not name.endswith("/") and "__MACOSX" not in name]
        tables = [name for name in files if name.lower().endswith(".csv")] or files
        if len(tables) != 1 or any(name.lower().endswith((".dbn", ".zst")) for name in files):
            raise DataError(f"{path} holds {len(files)} files: unpack it, and name the folder")
        return archive.open(tables[0])


OPENERS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zip": _zip_member,
    ".zst": zstd.open,
}


@contextmanager
def opened(path: Path) -> Iterator[IO[bytes]]:
    """The file's plain bytes. Damage that shows while they are read becomes a `DataError`."""
    try:
        opener = OPENERS.get(path.suffix.lower())
        with opener(path) if opener else path.open("rb") as stream:
            yield stream
    except _DAMAGED as error:
        raise DataError(f"{path} is truncated, damaged or unreadable: {error}") from error
