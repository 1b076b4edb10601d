"""The training loop: steps, validations, and the reasons to stop."""

import math
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tickcast.config import FitOptions
from tickcast.errors import DataError, InputError, ModelError, TickcastWarning, TrainingError
from tickcast.model.tft import TemporalFusionTransformer
from tickcast.training.checkpoint import Checkpoint
from tickcast.training.distributed import Rank
from tickcast.training.learner import Learner, segments_of
from tickcast.training.memory import memory_kept
from tickcast.training.progress import deferred_interrupt, progress_bar
from tickcast.training.record import REFIT_SHARE, Record, validation_interval
from tickcast.training.segments import Examples
from tickcast.training.threads import training_threads

INTERRUPTED = "interrupted"
_PROBES, _LEAST_PROBED_STEPS = 4, 10  # how often a refit is validated, and the fewest steps between two
_NEWEST_WEIGHT = 5  # how much more often a refit draws a held-out row than another, up to every second batch

Validate = Callable[[TemporalFusionTransformer], float]
Observer = Callable[[dict[str, Any]], None]


@dataclass(frozen=True)
class Refit:
    """What a run ends on. `validate` scores rows that are in neither set of examples."""

    earlier: Examples
    newest: Examples
    validate: Validate | None


@dataclass(frozen=True)
class Trained:
    """The outcome of `train`."""

    network: TemporalFusionTransformer  # the best weights, on the CPU, in evaluation mode
    history: list[dict[str, Any]]  # step, train_loss, validation_loss and learning_rate of each validation
    stopped: str  # why, in words
    steps: int
    refitted: TemporalFusionTransformer | None = None  # `network` after the refit, if there was one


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
    refit: Callable[[], Refit] | None = None,
    refit_seconds: float = 0.0,
) -> Trained:
    """Train a copy of `network`, and return the weights for which `validate` gave the lowest loss.

    `max_time` counts from `started`, a `time.monotonic()`. The clock decides nothing but when to stop,
    so the same seed and step count give the same weights. `on_validation` is given each new entry of
    the history, and may raise to abandon the run.

    Unless the run is interrupted or diverges, `refit` is then called, which should take `refit_seconds`,
    and the best weights are trained on what it gives. A checkpoint holds the run as it was before that.
    """
    run = _Run(
        network, Learner(network, examples, options, Rank.join(options.device)), validate, on_validation
    )
    refitted = None
    try:
        with memory_kept(), training_threads(network.config.hidden_dim, options.batch_size):
            stopped = run.until_stopped(started - refit_seconds, REFIT_SHARE if refit else 0.0)
            if refit and stopped != INTERRUPTED:
                refitted = run.refit(refit(), started)
    except _Diverged as cause:
        if not run.record.step:
            raise TrainingError(f"{cause} before any training: an input or a target is too large") from None
        stopped = f"{cause} at step {run.record.step + 1:,}"
        advice = "the best weights before that are kept. A lower learning_rate may help"
        warnings.warn(f"training stopped because {stopped}; {advice}", TickcastWarning, stacklevel=2)
    return Trained(run.network_with(run.kept), run.record.history, stopped, run.record.step, refitted)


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

    @property
    def kept(self) -> dict[str, Any]:
        return self.start if self.record.start_wins(self.options) else self.best

    def until_stopped(self, started: float, spare: float) -> str:
        """Leave `spare` times as long as the steps took before the time limit."""
        options, record, segments = self.options, self.record, self.learner.segments
        interval = validation_interval(int(segments.usable.sum()), options.batch_size * segments.count)
        if not record.history:
            self._validate()
            self.validation_seconds = 0.0  # the first one may have compiled the engine
        shown = options.progress and self.rank.index == 0
        with deferred_interrupt() as pressed, progress_bar(options, started, shown=shown) as show:
            late, interrupted, began = 0.0, 0.0, time.monotonic()
            while not (stopped := self._reason(late=bool(late), interrupted=bool(interrupted))):
                self._step()
                if record.step % interval == 0:
                    self._validate()
                self.checkpoint.save(record, self.best)
                show(record)
                ends = (now := time.monotonic()) - started + self.validation_seconds + spare * (now - began)
                late, interrupted = self.rank.total(ends >= options.time_limit, pressed.is_set())
            # Saved before the last validation, which an unbroken run would not make at this step.
            self.checkpoint.save(record, self.best, now=True)
            if record.unvalidated:
                self._validate()
        return stopped

    def refit(self, data: Refit, started: float) -> TemporalFusionTransformer:
        """Go on from the kept weights as if from their step, and return those that the probe likes best."""
        options, record, learner, best = self.options, self.record, self.learner, self.kept
        earlier = segments_of(data.earlier, self.config, self.rank)
        try:
            newest = segments_of(data.newest, self.config, self.rank)
        except DataError:  # no held-out series has a full lookback
            return self.network_with(best)
        period = max(2, round((1 + earlier.usable.sum() / newest.usable.sum()) / _NEWEST_WEIGHT))
        steps, entry = math.ceil(REFIT_SHARE * record.step), record.kept(options)
        interval = max(math.ceil(steps / _PROBES), _LEAST_PROBED_STEPS)
        lowest = self._loss(best, data.validate) * (1 + record.refit_margin(options))
        learner.rewind(best)
        with deferred_interrupt() as pressed:
            for step in range(1, steps + 1):
                learner.gradients(record.step + step, earlier if (steps - step) % period else newest)
                if not learner.update(entry["step"] + step, entry["learning_rate"]):
                    break
                late = time.monotonic() - started + self.validation_seconds >= options.time_limit
                (ends,) = self.rank.total(late or pressed.is_set())
                if ends or (steps - step) % interval == 0:
                    weights = learner.averaged()
                    if (loss := self._loss(weights, data.validate)) <= lowest:
                        best, lowest = weights, loss
                if ends:
                    break
        return self.network_with(best)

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
        weights = self.learner.averaged()
        loss = self._loss(weights, self.validate)
        if not math.isfinite(loss):
            raise _Diverged(f"the validation loss was non-finite ({loss})")
        if self.record.add(loss):
            self.best = weights
        self.validation_seconds = time.monotonic() - began
        if self.observer:
            self.observer(self.record.history[-1])

    def _loss(self, weights: dict[str, Any], validate: Validate | None) -> float:
        """Rank 0's figure is everyone's, since other CPUs might round theirs differently."""
        own = self._own_loss(weights, validate) if validate and self.rank.index == 0 else 0.0
        return self.rank.total(own)[0]

    def _own_loss(self, weights: dict[str, Any], validate: Validate) -> float:
        try:
            return float(validate(self.network_with(weights)))
        except ModelError, InputError:
            if not self.record.step:
                raise
            return math.nan  # the same call took the starting weights, so these have blown up
