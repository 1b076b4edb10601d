"""The loop behind `tickcast stream`: bytes in, lines out, snapshots in between."""

import os
import queue
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from threading import Event, Thread
from typing import BinaryIO, Protocol

from tickcast.data.databento.framing import DBN_MAGIC, ZSTD_MAGIC, Framer
from tickcast.errors import DataError, RejectedBar
from tickcast.live.lines import LineSplitter, format_update
from tickcast.live.messages import Update
from tickcast.live.stream import Stream

READ_BYTES = 1 << 16
QUEUED_PIECES = 256
POLL_SECONDS = 0.05
# Snapshots are at least this far apart, and further if they would take over a twentieth of the time.
SNAPSHOT_SECONDS, SNAPSHOT_SPACING = 0.25, 20

Send = Callable[[bytes], None]


class _Reader(Protocol):
    def feed(self, data: bytes) -> Iterator[Update]: ...
    def finish(self) -> Iterator[Update]: ...


class _DbnReader:
    def __init__(self, stream: Stream) -> None:
        self._stream, self._framer = stream, Framer("the input")

    def feed(self, data: bytes) -> Iterator[Update]:
        for item in self._framer.feed(data):
            yield from self._stream.serve(self._stream.feed.take(item))

    def finish(self) -> Iterator[Update]:
        self._framer.finish()
        yield from self._stream.serve(self._stream.feed.finish())


class _JsonReader:
    def __init__(self, stream: Stream) -> None:
        self._stream, self._splitter, self._parser = stream, LineSplitter(), stream.parser()
        self._count = 0

    def feed(self, data: bytes) -> Iterator[Update]:
        return self._serve(self._splitter.feed(data))

    def finish(self) -> Iterator[Update]:
        return self._serve(self._splitter.finish())

    def _serve(self, lines: Iterator[bytes]) -> Iterator[Update]:
        for line in lines:
            self._count += 1
            try:
                bar = self._parser.parse(line)
            except RejectedBar as error:
                self._stream.tally.reject(f"line {self._count}: {error}")
            else:
                yield from self._stream.serve([bar])


def read_stdin(send: Send) -> None:
    """Send on whatever arrives at stdin, as soon as it does, until its end."""
    while data := os.read(sys.stdin.fileno(), READ_BYTES):
        send(data)


def run_stream(
    stream: Stream, produce: Callable[[Send], None], out: BinaryIO, state: Path | None, stop: Event
) -> None:
    """Serve the DBN or JSON lines that `produce` sends, until it returns or `stop` is set.

    Lines are written before the snapshot that holds their bars, so a crash may repeat a forecast
    but never loses one. For the same reason, no snapshot follows a write that failed.
    """
    snapshots = _Snapshots(stream, state)
    snapshots.save()
    reader: _Reader | None = None
    head = b""
    try:
        for data in _arrivals(produce, stop):
            if reader is None:
                data = head = head + data
                reader = _reader_for(head, stream) if len(head) >= len(ZSTD_MAGIC) else None
            if reader and data:
                snapshots.stale = True
                _write(reader.feed(data), out)
            snapshots.save_if_due()
        if not stop.is_set():
            if reader is None:
                reader = _reader_for(head, stream)
                _write(reader.feed(head), out)
            _write(reader.finish(), out)
    except DataError:  # bad input stops between records, where a failed write stops between their bars
        snapshots.save()
        raise
    snapshots.save()


def _reader_for(head: bytes, stream: Stream) -> _Reader:
    return _DbnReader(stream) if head.startswith((DBN_MAGIC, ZSTD_MAGIC)) else _JsonReader(stream)


def _write(updates: Iterator[Update], out: BinaryIO) -> None:
    try:
        out.writelines(map(format_update, updates))
    finally:  # damage further on in the input must not cost the forecasts before it
        out.flush()


def _arrivals(produce: Callable[[Send], None], stop: Event) -> Iterator[bytes]:
    """What `produce` sends from a thread of its own, with empty pieces while it is quiet."""
    pieces: queue.Queue[bytes] = queue.Queue(QUEUED_PIECES)
    failures: list[Exception] = []

    def work() -> None:
        try:
            produce(pieces.put)
        except Exception as error:
            failures.append(error)
        pieces.shutdown()

    Thread(target=work, daemon=True).start()
    try:
        while not stop.is_set():
            batch = bytearray()
            with suppress(queue.Empty):
                batch += pieces.get(timeout=POLL_SECONDS)
            while not pieces.empty() and len(batch) < READ_BYTES:
                batch += pieces.get()
            yield bytes(batch)
    except queue.ShutDown:
        if failures:
            raise failures[0] from None
    finally:
        pieces.shutdown(immediate=True)  # frees a producer that waits for room


class _Snapshots:
    def __init__(self, stream: Stream, path: Path | None) -> None:
        self._stream, self._path = stream, path
        self._due = 0.0
        self.stale = False

    def save(self) -> None:
        if self._path is not None:
            began = time.monotonic()
            self._stream.save(self._path)
            self._due = began + max(SNAPSHOT_SECONDS, SNAPSHOT_SPACING * (time.monotonic() - began))
            self.stale = False

    def save_if_due(self) -> None:
        if self.stale and time.monotonic() >= self._due:
            self.save()
