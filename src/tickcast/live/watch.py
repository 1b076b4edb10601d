"""`--watch`: when the model's file is replaced, the new model takes over the stream."""

import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from tickcast.live.messages import log, short
from tickcast.live.stream import Handover, Stream
from tickcast.live.successor import Model

LOOK_SECONDS = 0.25


class ModelWatcher:
    """Make it before the first model is loaded, so that no change is missed. `load` opens the file."""

    def __init__(self, path: Path, load: Callable[[Path], Model]) -> None:
        self._path, self._load = path, load
        self._seen, self._due = self._signature(), 0.0
        self._worker = ThreadPoolExecutor(1)
        self._warming: Future[Handover] | None = None

    def poll(self, stream: Stream) -> bool:
        """Call between rows. Another thread loads and warms a new model. True once it has taken over."""
        if self._warming is None:
            if (now := time.monotonic()) >= self._due:
                self._due = now + LOOK_SECONDS
                self._look(stream)
            return False
        if not self._warming.done():
            return False
        warming, self._warming = self._warming, None
        try:
            stream.hand_over(warming.result())
        except Exception as error:  # no file may stop a stream that is serving
            log.error(
                "model %s goes on, since %s cannot take over: %s", short(stream.model), self._path, error
            )
            return False
        return True

    def _look(self, stream: Stream) -> None:
        # A file that is being copied into place is damaged at first, and is tried again as it grows.
        if (signature := self._signature()) not in (self._seen, None):
            self._seen, prepare = signature, stream.prepare()
            self._warming = self._worker.submit(lambda: prepare(self._load(self._path)))

    def _signature(self) -> tuple[int, ...] | None:
        try:
            status = self._path.stat()
        except OSError:  # as between the removal of one file and the arrival of the next
            return None
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
