"""Cuts the bytes of DBN streams into headers and runs of like records, and sees that none is cut short.

Databento's own readers return the first part of many truncated files in silence.
"""

import re
from collections.abc import Iterator
from compression import zstd
from pathlib import Path
from typing import NamedTuple

import numpy as np
from databento_dbn import DBNError, Metadata, RType, VersionUpgradePolicy

from tickcast.errors import DataError

DBN_MAGIC = b"DBN"
ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
PREFIX_BYTES = 8  # the magic, a version, and the length of the rest of the header
_HEADER = re.compile(rb"DBN[\x01-\x03]...\x00", re.DOTALL)  # as after a connection that broke mid-record
RECORD_HEADER_BYTES = 16
LENGTH_UNIT = 4
# Market data shrinks far less. Past this, a small file could stand for more records than memory holds.
MAX_EXPANSION, FREE_EXPANSION_BYTES = 256, 1 << 24
RTYPE_NAMES = {int(rtype): str(rtype) for rtype in RType.variants()} | {
    int(RType.MBP_0): "trades",
    int(RType.INSTRUMENT_DEF): "definition",
}
USE_INSTEAD = "download ohlcv-1m, trades, tbbo, mbp-1 or bbo-1s instead"


class Run(NamedTuple):
    """Consecutive records of one type, each `size` bytes long."""

    rtype: int
    size: int
    data: bytes | memoryview


def is_dbn(path: Path) -> bool:
    """Whether `path` is named like a DBN file, or starts like one."""
    if path.name.lower().removesuffix(".zst").removesuffix(".frag").endswith(".dbn"):
        return True
    with path.open("rb") as file:
        head = file.read(len(ZSTD_MAGIC))
        file.seek(0)
        if head == ZSTD_MAGIC:
            try:
                head = zstd.ZstdFile(file).read(len(head))
            except zstd.ZstdError, EOFError:
                return False
    return head[:-1] == DBN_MAGIC and head[-1] < ord("\t")  # a version, not the rest of a column's name


class Framer:
    """Takes one or more DBN streams in a row, all plain or all zstd, in pieces of any size."""

    def __init__(self, name: str, block_bytes: int = 1 << 20) -> None:
        self.name, self._block_bytes = name, block_bytes
        self._sniffed = b""
        self._frame: zstd.ZstdDecompressor | None = None
        self._pending: list[bytes] = []
        self._held = 0
        self._needed = 0
        self._started = False
        self._allowance = FREE_EXPANSION_BYTES

    def feed(self, data: bytes) -> Iterator[Metadata | Run]:
        """The headers and records that `data` completes."""
        if len(self._sniffed) < len(ZSTD_MAGIC):
            data = self._sniffed + data
            self._sniffed = data[: len(ZSTD_MAGIC)]
            if len(data) < len(ZSTD_MAGIC):
                return
        for plain in self._decompress(data) if self._sniffed == ZSTD_MAGIC else [data]:
            self._pending.append(plain)
            self._held += len(plain)
            if self._held >= self._block_bytes:
                yield from self._split()
        yield from self._split()

    def finish(self) -> None:
        """Raise unless the input ended between records, and at the end of a zstd frame."""
        if self._frame is not None:
            raise DataError(f"{self.name} is truncated: its last zstd frame does not end")
        if not self._started:
            raise DataError(f"{self.name} is {'truncated inside its header' if self._sniffed else 'empty'}")
        if self._held:
            raise DataError(f"{self.name} is truncated: it ends {self._held} bytes into a record")

    def _decompress(self, data: bytes) -> Iterator[bytes]:
        self._allowance += MAX_EXPANSION * len(data)
        while data or (self._frame and not self._frame.needs_input):
            frame = self._frame = self._frame or zstd.ZstdDecompressor()
            try:
                plain = frame.decompress(data, self._block_bytes)
            except zstd.ZstdError as error:
                raise DataError(f"{self.name} is damaged or truncated: {error}") from error
            data, self._frame = (frame.unused_data, None) if frame.eof else (b"", frame)
            self._allowance -= len(plain)
            if self._allowance < 0:
                raise DataError(
                    f"{self.name} expands to over {MAX_EXPANSION} times its size, which market data does "
                    "not: if it is sound, decompress it first"
                )
            yield plain

    def _split(self) -> Iterator[Metadata | Run]:
        if self._held < self._needed:
            return
        data = memoryview(b"".join(self._pending))
        while len(data) >= (size := self._next_size(data)):
            if data[: len(DBN_MAGIC)] == DBN_MAGIC:
                yield self._metadata(bytes(data[:size]))
            else:
                record_size, size = size, size * _count_alike(data, size)
                if _HEADER.search(data, size - record_size + 1, size + PREFIX_BYTES - 1):
                    if size > record_size:
                        yield Run(data[1], record_size, data[: size - record_size])
                    raise DataError(f"{self.name} is damaged: another stream starts inside a record")
                yield Run(data[1], record_size, data[:size])
            data = data[size:]
        self._pending, self._held, self._needed = [bytes(data)], len(data), size

    def _next_size(self, data: memoryview) -> int:
        """The length of the header or record that starts `data`, as far as it shows."""
        if len(data) < PREFIX_BYTES:
            return PREFIX_BYTES
        if data[: len(DBN_MAGIC)] == DBN_MAGIC:  # no record starts so, since "B" is no record type
            return PREFIX_BYTES + int.from_bytes(data[len(DBN_MAGIC) + 1 : PREFIX_BYTES], "little")
        size, kind = data[0] * LENGTH_UNIT, RTYPE_NAMES.get(data[1])
        is_record = kind is not None and size >= RECORD_HEADER_BYTES
        if self._started and is_record:
            return size
        if is_record:
            raise DataError(
                f"{self.name} is a fragment of {kind} records, with no header to name their symbols: "
                f"{USE_INSTEAD}, as a whole DBN file"
            )
        if self._started:
            raise DataError(f"{self.name} is damaged: it holds bytes that are not a DBN record")
        raise DataError(f"{self.name} is not DBN: it does not start with a DBN header")

    def _metadata(self, data: bytes) -> Metadata:
        try:
            metadata = Metadata.decode(data, VersionUpgradePolicy.AS_IS)  # type: ignore[arg-type]
        except (DBNError, ValueError) as error:
            raise DataError(f"{self.name} has a DBN header that cannot be read: {error}") from error
        self._started = True
        return metadata


def _count_alike(data: memoryview, size: int) -> int:
    """How many whole records at the start of `data` have the length and type of the first."""
    kinds = np.ndarray(len(data) // size, "<u2", data, strides=size)
    count = 1
    while count < len(kinds):  # in growing steps, so that many short runs stay cheap
        differs = kinds[count : 64 * count] != kinds[0]
        if differs.any():
            return count + int(differs.argmax())
        count += len(differs)
    return count
