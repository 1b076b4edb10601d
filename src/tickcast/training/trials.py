"""One trial of a search: its options, its latency, and a fit that Optuna may cut short."""

from dataclasses import dataclass, field, replace
from typing import Any

import optuna
import polars as pl
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import FrozenTrial, TrialState

from tickcast.config import FitOptions, TFTConfig, pick
from tickcast.errors import TrainingError
from tickcast.forecaster.bench import step_latency
from tickcast.model.tft import TemporalFusionTransformer
from tickcast.training.distributed import seeded
from tickcast.training.fit import fit
from tickcast.training.loop import INTERRUPTED

# Nothing here changes the held-out origins or their scale, so the trials' losses compare.
SPACE: dict[str, BaseDistribution] = {
    "hidden": CategoricalDistribution((8, 16, 32, 48, 64, 96, 128)),
    "layers": IntDistribution(1, 3),
    "heads": CategoricalDistribution((1, 2, 4)),
    "dropout": CategoricalDistribution([i / 20 for i in range(9)]),
    "learning_rate": FloatDistribution(3e-4, 1e-2, log=True),
    "weight_decay": FloatDistribution(1e-3, 1.0, log=True),
    "batch_size": CategoricalDistribution((8, 16, 32, 64)),
}
SMALLEST = {"hidden": 8, "layers": 1, "heads": 1}
_TIMING_SECONDS = 0.05


@dataclass
class Stopwatch:
    """Times the INT8 step at any size. Weights do not matter to that, so it needs no training."""

    config: TFTConfig  # has the data's input widths
    known: dict[TFTConfig, float] = field(default_factory=dict)

    def microseconds(self, options: dict[str, Any]) -> float:
        """The median time of a step for a model fitted with `options`."""
        sizes = replace(FitOptions(**pick(options, FitOptions)), dropout=0.0).network_sizes
        config = replace(self.config, **sizes)
        if config not in self.known:
            with seeded(0):
                network = TemporalFusionTransformer(config).quantize()
            self.known[config] = step_latency(network, _TIMING_SECONDS).p50
        return self.known[config]


@dataclass(frozen=True)
class Job:
    """All that a trial needs, so that it can run on a machine that cannot see the study."""

    frame: pl.DataFrame
    options: dict[str, Any]
    finished: list[FrozenTrial]  # the trials that it is pruned against


@dataclass(frozen=True)
class Outcome:
    """How a trial went."""

    state: TrialState
    curve: list[float]  # the loss at each validation
    loss: float | None = None
    baseline_loss: float | None = None


def run_trial(job: Job) -> Outcome:
    """Fit, unless the validations fall behind the median of the finished trials'."""
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = optuna.create_study(pruner=optuna.pruners.MedianPruner(n_startup_trials=3, n_warmup_steps=3))
    study.add_trials(job.finished)
    trial, curve = study.ask(), list[float]()

    def report(entry: dict[str, Any]) -> None:
        trial.report(entry["validation_loss"], len(curve))
        curve.append(entry["validation_loss"])
        if trial.should_prune():
            raise optuna.TrialPruned

    try:
        model = fit(job.frame, on_validation=report, **job.options)
    except optuna.TrialPruned:
        return Outcome(TrialState.PRUNED, curve)
    except TrainingError:
        return Outcome(TrialState.FAIL, curve)
    if model.training.stopped == INTERRUPTED:
        raise KeyboardInterrupt
    return Outcome(TrialState.COMPLETE, curve, model.validation["loss"], model.validation["baseline_loss"])
