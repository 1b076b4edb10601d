"""The loop behind `tickcast stream`: bytes in, lines out, snapshots in between."""

import os
import queue
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from math import inf
from pathlib import Path
from threading import Event, Thread
from typing import BinaryIO, Protocol

from tickcast.data.databento.framing import DBN_MAGIC, ZSTD_MAGIC, Framer
from tickcast.errors import DataError, RejectedBar
from tickcast.files import save_tensors
from tickcast.live.lines import BarParser, LineSplitter, format_update
from tickcast.live.messages import Bar, Update
from tickcast.live.stream import KIND, Stream
from tickcast.live.watch import ModelWatcher

READ_BYTES = 1 << 16
BACKLOG_BYTES = 1 << 20  # of quotes that have queued up are taken at once, which is far cheaper
QUEUED_PIECES = 256
POLL_SECONDS = 0.05
PAUSE_SECONDS = 0.002  # of quiet, after which the last stamp of quotes is taken to be whole
# Snapshots are at least this far apart, and further if they would take over a twentieth of the time.
SNAPSHOT_SECONDS, SNAPSHOT_SPACING = 0.25, 20
# They also hold the recent rows, so to spare the disk they have an allowance, which quiet times build up.
SNAPSHOT_BYTES_PER_SECOND, SNAPSHOT_ALLOWANCE = 1 << 18, 1 << 27

Send = Callable[[bytes], None]


class _Reader(Protocol):
    def feed(self, data: bytes) -> Iterator[Update]: ...
    def is_whole(self) -> bool: ...
    def finish(self) -> Iterator[Update]: ...


class _DbnReader:
    def __init__(self, stream: Stream) -> None:
        self._intake, self._framer = stream.intake, Framer("the input")

    def feed(self, data: bytes) -> Iterator[Update]:
        for item in self._framer.feed(data):
            yield from self._intake.take(item)

    def is_whole(self) -> bool:
        try:
            self._framer.finish()
        except DataError:
            return False
        return True

    def finish(self) -> Iterator[Update]:
        self._framer.finish()
        yield from self._intake.finish(records=True)


class _JsonReader:
    def __init__(self, stream: Stream) -> None:
        self._intake, self._splitter = stream.intake, LineSplitter()
        self._parser, self._count = BarParser(stream.options, stream.pipeline), 0

    def feed(self, data: bytes) -> Iterator[Update]:
        return self._intake.serve(self._parse(self._splitter.feed(data)))

    def is_whole(self) -> bool:
        return self._splitter.is_whole()

    def finish(self) -> Iterator[Update]:
        yield from self._intake.serve(self._parse(self._splitter.finish()))
        yield from self._intake.finish(records=False)

    def _parse(self, lines: Iterator[bytes]) -> Iterator[Bar]:
        for line in lines:
            self._count += 1
            try:
                yield self._parser.parse(line)
            except RejectedBar as error:
                self._intake.tally.reject(f"line {self._count}: {error}")


def read_stdin(send: Send) -> None:
    """Send on whatever arrives at stdin, as soon as it does, until its end."""
    while data := os.read(sys.stdin.fileno(), READ_BYTES):
        send(data)


def run_stream(
    stream: Stream,
    produce: Callable[[Send], None],
    out: BinaryIO,
    state: Path | None,
    stop: Event,
    watcher: ModelWatcher | None = None,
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
        for data in _arrivals(produce, stop, stream):
            if reader is None:
                data = head = head + data
                reader = _reader_for(head, stream) if len(head) >= len(ZSTD_MAGIC) else None
            if reader and data:
                snapshots.stale = True
                _write(reader.feed(data), out)
            elif reader and stream.intake.waiting and reader.is_whole():
                snapshots.stale = True
                _write(stream.intake.pause(), out)
            if watcher and watcher.poll(stream):
                snapshots.stale = True
            snapshots.save_if_due()
        if not stop.is_set():
            if reader is None:
                reader = _reader_for(head, stream)
                _write(reader.feed(head), out)
            _write(reader.finish(), out)
    except DataError:  # bad input stops between records, where a failed write stops between their bars
        snapshots.save()
        raise
    finally:
        snapshots.wait()
    snapshots.save()


def _reader_for(head: bytes, stream: Stream) -> _Reader:
    return _DbnReader(stream) if head.startswith((DBN_MAGIC, ZSTD_MAGIC)) else _JsonReader(stream)


def _write(updates: Iterable[Update], out: BinaryIO) -> None:
    try:
        out.writelines(map(format_update, updates))
    finally:  # damage further on in the input must not cost the forecasts before it
        out.flush()


def _arrivals(produce: Callable[[Send], None], stop: Event, stream: Stream) -> Iterator[bytes]:
    """What `produce` sends from a thread of its own, with empty pieces while it is quiet."""
    pieces: queue.Queue[bytes] = queue.Queue(QUEUED_PIECES)
    failures: list[Exception] = []
    most = READ_BYTES if stream.pipeline.interval else BACKLOG_BYTES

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
                batch += pieces.get(timeout=PAUSE_SECONDS if stream.intake.waiting else POLL_SECONDS)
            while not pieces.empty() and len(batch) < most:
                batch += pieces.get()
            yield bytes(batch)
    except queue.ShutDown:
        if failures:
            raise failures[0] from None
    finally:
        pieces.shutdown(immediate=True)  # frees a producer that waits for room


class _Snapshots:
    """Those that fall due are written by another thread, so that no forecast waits for the disk."""

    def __init__(self, stream: Stream, path: Path | None) -> None:
        self._stream, self._path = stream, path
        self._writer = ThreadPoolExecutor(1)
        self._writing: Future[None] | None = None
        self._due = self._spent_until = -inf
        self.stale = False

    def save(self) -> None:
        self.wait()
        self._start()
        self.wait()

    def save_if_due(self) -> None:
        if self._writing is None or self._writing.done():
            self.wait()
            if self.stale and time.monotonic() >= self._due:
                self._start()

    def wait(self) -> None:
        """Raises if the last write failed."""
        writing, self._writing = self._writing, None
        if writing:
            writing.result()

    def _start(self) -> None:
        if self._path is None:
            return
        began = time.monotonic()
        meta, tensors = self._stream.snapshot()
        pause = max(SNAPSHOT_SECONDS, SNAPSHOT_SPACING * (time.monotonic() - began))
        earliest = began - SNAPSHOT_ALLOWANCE / SNAPSHOT_BYTES_PER_SECOND
        cost = sum(array.nbytes for array in tensors.values()) / SNAPSHOT_BYTES_PER_SECOND
        self._spent_until = max(self._spent_until, earliest) + cost
        self._due, self.stale = max(began + pause, self._spent_until), False
        self._writing = self._writer.submit(save_tensors, self._path, KIND, meta, tensors)
