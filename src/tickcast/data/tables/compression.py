"""A file's bytes, whatever it is compressed with, and the limit on how far they may expand."""

import bz2
import csv
import gzip
import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterator
from compression import zstd
from contextlib import contextmanager
from pathlib import Path, PurePath
from typing import IO, Any

from tickcast.errors import DataError

# Market data shrinks 5 to 30 times. Only rows that repeat shrink this far, and they would fill the memory.
MAX_EXPANSION = 200
ALWAYS_ALLOWED_BYTES = 16 << 20
_DAMAGED = (OSError, EOFError, zlib.error, lzma.LZMAError, zstd.ZstdError, zipfile.BadZipFile, csv.Error)
_NOT_TEXT = (".dbn", ".zst", ".gz", ".bz2", ".xz", ".zip", ".parquet", ".pq", ".feather", ".arrow", ".xlsx")


def check_expansion(path: Path, size: int) -> None:
    """Refuse a file that has unpacked to `size` bytes, if that is past the limit."""
    if size > max(ALWAYS_ALLOWED_BYTES, MAX_EXPANSION * path.stat().st_size):
        raise DataError(
            f"{path} unpacks to over {MAX_EXPANSION} times its size, which is the limit: "
            "if it is sound, unpack it first"
        )


@contextmanager
def guarded(path: Path) -> Iterator[None]:
    """Turn damage that shows while `path` is read into a `DataError`."""
    try:
        yield
    except _DAMAGED as error:
        raise DataError(f"{path} is truncated, damaged or unreadable: {error}") from error


@contextmanager
def open_zip(path: Path) -> Iterator[zipfile.ZipFile]:
    """An archive that is within the limit. No member yields more bytes than it declares."""
    with guarded(path), zipfile.ZipFile(path) as archive:
        check_expansion(path, sum(member.file_size for member in archive.infolist()))
        if any(member.flag_bits & 1 for member in archive.infolist()):
            raise DataError(f"{path} needs a password: unpack it first")
        try:
            yield archive
        except NotImplementedError as error:
            raise DataError(f"{path} cannot be read ({error}): unpack it first") from error


def lone_table(archive: zipfile.ZipFile) -> str | None:
    """The archive's text table, if it holds that and no other data, so that it need not be unpacked."""
    files = [name for name in archive.namelist() if not name.endswith("/") and "__MACOSX" not in name]
    suffixes = {name: PurePath(name).suffix.lower() for name in files}
    tables = [name for name in files if suffixes[name] == ".csv"] or files
    return tables[0] if len(tables) == 1 and not {*suffixes.values()} & {*_NOT_TEXT, ".json"} else None


def _zip_member(path: Path) -> IO[bytes]:
    with open_zip(path) as archive:
        if (name := lone_table(archive)) is None:
            raise DataError(f"{path} does not hold just one text table: unpack it, and name the folder")
        return archive.open(name)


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
    opener = OPENERS.get(path.suffix.lower())
    with guarded(path), opener(path) if opener else path.open("rb") as stream:
        yield stream
