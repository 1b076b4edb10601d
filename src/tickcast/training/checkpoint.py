"""A run's progress on disk, from which it goes on exactly as if it had never stopped."""

import time
import warnings
import zlib
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from tickcast.config import FitOptions
from tickcast.errors import ConfigError, ModelError, TickcastWarning
from tickcast.files import Tensors, check_writable, load_tensors, prefixed, save_tensors, under
from tickcast.training.learner import Learner
from tickcast.training.record import Record

KIND = "checkpoint"
MIN_SECONDS = 2.0  # between saves
MAX_OVERHEAD = 0.02  # of the run's time goes to saving
STEERING = ("seed", "batch_size", "learning_rate", "weight_decay", "validation")
_INPUT_COUNTS = {"num_historical_features", "num_known_features"}


class Checkpoint:
    """The file `options.checkpoint`, or nothing if that is None. Only rank 0 writes."""

    def __init__(self, learner: Learner) -> None:
        self.learner, self.path = learner, learner.options.checkpoint
        self.writes = self.path is not None and learner.rank.index == 0
        self.identity = _identity(learner) if self.path is not None else {}
        self.due = 0.0

    def open(self, options: FitOptions) -> tuple[Record, Tensors]:
        """The record and best weights to go on from. On resuming, the learner is restored too."""
        record, best = Record(options.learning_rate), dict[str, Any]()
        if self.path is None:
            if options.resume:
                raise ConfigError("resume needs a checkpoint file to go on from")
            return record, best
        if self.writes:
            check_writable(self.path)
        if (options.resume or self.writes) and Path(self.path).exists():
            # Read even when starting anew, so that a file of another kind is never written over.
            meta, tensors = load_tensors(self.path, KIND, {1: _from_version_1})
            if options.resume:
                record, best = self._restore(meta, tensors), under("best", tensors)
            else:
                aside = Path(self.path).replace(f"{self.path}.previous")
                self._warn(f"starting anew, since resume was not given; the earlier run is kept in {aside}")
        elif options.resume:
            self._warn(f"there is no checkpoint at {self.path}, so the fit starts from the beginning")
        rank = self.learner.rank
        total, squares = rank.total(record.step, record.step**2)
        if total**2 != rank.count * squares:
            raise ConfigError(f"the ranks see different checkpoints: put {self.path} on shared storage")
        return record, best

    def save(self, record: Record, best: Tensors, *, now: bool = False) -> None:
        """Write the run's state, if it is time to or `now`."""
        began = time.monotonic()
        if self.path is None or not self.writes or not (now or began >= self.due):
            return
        meta = {"identity": self.identity, "record": asdict(record)}
        save_tensors(self.path, KIND, meta, self.learner.state() | prefixed("best", best))
        self.due = began + max(MIN_SECONDS, (time.monotonic() - began) / MAX_OVERHEAD)

    def _restore(self, meta: dict[str, Any], tensors: Tensors) -> Record:
        try:
            changed = [
                name for name, value in self.identity.items() if meta["identity"][name] not in (value, None)
            ]
            record = Record(**meta["record"])
        except (KeyError, TypeError) as error:
            raise ModelError(f"{self.path} is a checkpoint of another tickcast version ({error})") from error
        if changed and meta["identity"]["data"] is None and set(changed) <= _INPUT_COUNTS:
            raise ModelError(
                f"{self.path} is a checkpoint of tickcast 0.1.0, whose network took other inputs than this "
                "fit's: fit without resume, or finish that run with 0.1.0"
            )
        if changed:
            raise ModelError(
                f"{self.path} is the checkpoint of a fit with other {', '.join(changed)}: "
                "give the same data and options, or fit without resume"
            )
        self.learner.restore(tensors)
        return record

    def _warn(self, message: str) -> None:
        if self.writes:
            warnings.warn(message, TickcastWarning, stacklevel=2)


def _identity(learner: Learner) -> dict[str, Any]:
    """All that must be the same for a run to go on, as it reads back from JSON."""
    data = 0
    for array in learner.segments.examples.arrays:
        data = zlib.crc32(np.ascontiguousarray(array).data, data)
    steering = {name: getattr(learner.options, name) for name in STEERING}
    identity = asdict(learner.network.config) | steering | {"data": data}
    return orjson.loads(orjson.dumps(identity, option=orjson.OPT_SERIALIZE_NUMPY))


def _from_version_1(meta: dict[str, Any], tensors: Tensors) -> tuple[dict[str, Any], Tensors]:
    """Version 1 fitted profiles on the validation rows too, so its checksum of the inputs cannot match."""
    return meta | {
        "identity": meta["identity"] | {"num_targets": 1, "num_extra_outputs": 0, "data": None}
    }, tensors
