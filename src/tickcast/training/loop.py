"""The training loop: steps, validations, and the reasons to stop."""

import math
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tickcast.config import FitOptions
from tickcast.errors import InputError, ModelError, TickcastWarning, TrainingError
from tickcast.model.tft import TemporalFusionTransformer
from tickcast.training.checkpoint import Checkpoint
from tickcast.training.distributed import Rank
from tickcast.training.learner import Learner
from tickcast.training.memory import memory_kept
from tickcast.training.progress import deferred_interrupt, progress_bar
from tickcast.training.record import Record, validation_interval
from tickcast.training.segments import Examples
from tickcast.training.threads import training_threads

INTERRUPTED = "interrupted"

Validate = Callable[[TemporalFusionTransformer], float]
Observer = Callable[[dict[str, Any]], None]


@dataclass(frozen=True)
class Trained:
    """The outcome of `train`."""

    network: TemporalFusionTransformer  # the best weights, on the CPU, in evaluation mode
    history: list[dict[str, Any]]  # step, train_loss, validation_loss and learning_rate of each validation
    stopped: str  # why, in words
    steps: int


class _Diverged(Exception):  # noqa: N818
    """Something is no longer finite. The message says what."""


def train(
    network: TemporalFusionTransformer,
    examples: Examples,
    validate: Validate,
    options: FitOptions,
    *,
    started: float,
    on_validation: Observer | None = None,
) -> Trained:
    """Train a copy of `network`, and return the weights for which `validate` gave the lowest loss.

    `max_time` counts from `started`, a `time.monotonic()`. The clock decides nothing but when to stop,
    so the same seed and step count give the same weights. `on_validation` is given each new entry of
    the history, and may raise to abandon the run.
    """
    run = _Run(
        network, Learner(network, examples, options, Rank.join(options.device)), validate, on_validation
    )
    try:
        with memory_kept(), training_threads(network.config.hidden_dim, options.batch_size):
            stopped = run.until_stopped(started)
    except _Diverged as cause:
        if not run.record.step:
            raise TrainingError(f"{cause} before any training: an input or a target is too large") from None
        stopped = f"{cause} at step {run.record.step + 1:,}"
        advice = "the best weights before that are kept. A lower learning_rate may help"
        warnings.warn(f"training stopped because {stopped}; {advice}", TickcastWarning, stacklevel=2)
    kept = {} if run.record.start_wins(options) else run.best
    return Trained(run.network_with(kept), run.record.history, stopped, run.record.step)


class _Run:
    """A learner, and the best of its weights so far."""

    def __init__(
        self,
        start: TemporalFusionTransformer,
        learner: Learner,
        validate: Validate,
        observer: Observer | None,
    ) -> None:
        self.config, self.start = start.config, start.tensors()
        self.learner, self.validate, self.observer = learner, validate, observer
        self.options, self.rank = learner.options, learner.rank
        self.checkpoint = Checkpoint(learner)
        self.record: Record
        self.record, self.best = self.checkpoint.open(self.options)
        self.validation_seconds = 0.0

    def network_with(self, weights: dict[str, Any]) -> TemporalFusionTransformer:
        return TemporalFusionTransformer.from_tensors(self.config, self.start | weights)

    def until_stopped(self, started: float) -> str:
        options, record, segments = self.options, self.record, self.learner.segments
        interval = validation_interval(int(segments.usable.sum()), options.batch_size * segments.count)
        if not record.history:
            self._validate()
            self.validation_seconds = 0.0  # the first one may have compiled the engine
        shown = options.progress and self.rank.index == 0
        with deferred_interrupt() as pressed, progress_bar(options, started, shown=shown) as show:
            late = interrupted = 0.0
            while not (stopped := self._reason(late=bool(late), interrupted=bool(interrupted))):
                self._step()
                if record.step % interval == 0:
                    self._validate()
                self.checkpoint.save(record, self.best)
                show(record)
                ends = time.monotonic() - started + self.validation_seconds
                late, interrupted = self.rank.total(ends >= options.time_limit, pressed.is_set())
            # Saved before the last validation, which an unbroken run would not make at this step.
            self.checkpoint.save(record, self.best, now=True)
            if record.unvalidated:
                self._validate()
        return stopped

    def _reason(self, *, late: bool, interrupted: bool) -> str | None:
        if interrupted:
            return INTERRUPTED
        if self.record.stale >= self.options.patience:
            return "the validation loss stopped improving"
        if self.record.step >= (self.options.max_steps or math.inf):
            return "max_steps reached"
        return "max_time reached" if late else None

    def _step(self) -> None:
        record = self.record
        (loss,) = self.rank.total(self.learner.gradients(record.step + 1))
        if not math.isfinite(loss):
            raise _Diverged(f"the training loss was non-finite ({loss})")
        if not self.learner.update(record.step + 1, record.learning_rate):
            raise _Diverged("the gradients were non-finite")
        record.step += 1
        record.train_total += loss

    def _validate(self) -> None:
        began = time.monotonic()
        weights = {name: x.cpu().numpy().copy() for name, x in self.learner.average.items()}
        # Rank 0's figure is everyone's, since other CPUs might round theirs differently.
        (loss,) = self.rank.total(self._held_out_loss(weights) if self.rank.index == 0 else 0.0)
        if not math.isfinite(loss):
            raise _Diverged(f"the validation loss was non-finite ({loss})")
        if self.record.add(loss):
            self.best = weights
        self.validation_seconds = time.monotonic() - began
        if self.observer:
            self.observer(self.record.history[-1])

    def _held_out_loss(self, weights: dict[str, Any]) -> float:
        try:
            return float(self.validate(self.network_with(weights)))
        except ModelError, InputError:
            if not self.record.step:
                raise
            return math.nan  # the same call took the starting weights, so these have blown up
