"""From data to a fitted model: cut, featurize, train, refit, quantize and calibrate."""

import time
import warnings
from dataclasses import asdict, replace
from importlib.metadata import version
from typing import Any

import numpy as np
from numba.core.event import install_timer

from tickcast import __version__
from tickcast.calibration.heldout import fit_correction
from tickcast.compiled.struct import F64
from tickcast.config import FitOptions, TFTConfig, check_options, pick
from tickcast.data.options import DAY, ReadOptions, format_time, is_step
from tickcast.errors import ConfigError, TickcastWarning
from tickcast.forecaster.file import TrainingRecord
from tickcast.forecaster.forecaster import Forecaster, load
from tickcast.model.tft import TemporalFusionTransformer
from tickcast.serving.pipeline import Pipeline
from tickcast.training.distributed import Rank, choose_device, seeded
from tickcast.training.loop import Observer, Validate, train
from tickcast.training.objective import ExtrasLoss, plain_outputs, quantiles_of
from tickcast.training.refit import Ending, has_linear_parts, typical_move
from tickcast.training.rows import prepare_rows
from tickcast.training.segments import Examples
from tickcast.training.ticks import prepare_ticks, with_defaults
from tickcast.training.validation import HeldOut

_STOPPING_STEPS = 400_000  # held-out origins times steps, for each validation
_CALIBRATION_STEPS = 1_500_000
_FINISHING = 0.05  # the share of max_time that is kept for calibration
_PREPARING = 0.3  # and the most that preparing a panel may have taken, if that is to be done again
_NOT_RECORDED = ("until", "checkpoint", "resume", "init", "any_series", "progress")
_FIXED_BY_INIT = (
    "target",
    "horizon",
    "lookback",
    "levels",
    "features",
    "calendar",
    "hidden",
    "layers",
    "heads",
)


def fit(data: Any, *, on_validation: Observer | None = None, **options: Any) -> Forecaster:
    """Fit a model on `data`: files, folders, globs, or a Polars or pandas frame.

    The keywords are the fields of `FitOptions` and `ReadOptions`. Nothing at or after `until` is used.
    `on_validation` is given each entry of the loss history.
    """
    started = time.monotonic()
    check_options(options, FitOptions, ReadOptions)
    parent = (
        load(
            options["init"], any_series=bool(options.get("any_series")), events=options.get("events") or None
        )
        if options.get("init")
        else None
    )
    fitting, read = _settle(options, parent)
    choose_device(fitting.device)

    compiling: list[float] = []  # a first run's compile must not use up the time for training
    with install_timer("numba:compiler_lock", compiling.append):
        reading_began = time.monotonic()
        data = (
            prepare_ticks(data, fitting, read, parent, options)
            if read.ticks
            else prepare_rows(data, fitting, read, parent)
        )
        preparing = max(time.monotonic() - reading_began - sum(compiling), 0)
        if read.ticks and options.get("max_time") is None:  # months of ticks take long to read
            started += preparing
        featurizer, examples, fitting, until, last = (
            data.featurizer,
            data.examples,
            data.fitting,
            data.until,
            data.last,
        )
        stopping, calibrating = (
            HeldOut(examples.held_out, fitting.lookback, steps // featurizer.horizon)
            for steps in (_STOPPING_STEPS, _CALIBRATION_STEPS)
        )
        config = TFTConfig(**fitting.network_sizes | featurizer.network_sizes)
        baseline = plain_outputs(examples.training, config)
        if parent:
            network = TemporalFusionTransformer.from_tensors(config, parent.fp32().tensors())
        else:
            network = _new_network(config, examples.training, baseline, fitting.seed)
        stopping.forecasts(network.quantize(), most=1)
    extras = ExtrasLoss(examples.training) if config.num_extra_outputs else None

    def scorer(rows: HeldOut) -> Validate:
        return lambda candidate: rows.loss(rows.forecasts(candidate.quantize()), config, extras)

    (hurried,) = Rank.join(fitting.device).total(preparing > _PREPARING * fitting.time_limit)
    ending = Ending(
        data,
        lambda probe: scorer(HeldOut(probe, fitting.lookback, _STOPPING_STEPS // featurizer.horizon // 2)),
        linear=has_linear_parts(featurizer) and not (parent or hurried),
    )
    started += sum(compiling) - min(_FINISHING * fitting.time_limit, 5)
    trained = train(
        *(network, examples.training, scorer(stopping), fitting),
        started=started,
        on_validation=on_validation,
        refit=ending,
        refit_seconds=ending.linear * preparing,
    )

    # Calibration and the validation figures come from weights that have not seen the held-out span.
    network, validated = trained.refitted or trained.network, trained.network.quantize()
    raw, int8 = calibrating.forecasts(validated), network.quantize()
    quantiles = quantiles_of(raw, config)
    move = typical_move(
        stopping.errors(validated, examples.held_out), stopping.errors(int8, ending.examples.held_out)
    )
    # A tick's quantiles are placed by its probabilities, which a shift would contradict.
    outcomes = np.full_like(calibrating.targets, np.nan) if extras else calibrating.targets
    correction = fit_correction(
        quantiles + move, outcomes, config.levels, config.center, drifts=featurizer.drifts
    )
    if until is not None and not is_step(until) and until > max(time.time_ns(), last) + 366 * DAY:
        text = f"until is {format_time(until)}, so all that comes before then will count as in sample"
        warnings.warn(text, TickcastWarning, stacklevel=2)
    until = last + 1 if until is None else until
    record = TrainingRecord(
        *(data.first, data.split, last, data.rows, trained.steps, trained.stopped),
        validation={
            "loss": calibrating.loss(raw, config),
            "baseline_loss": calibrating.loss(baseline.astype(np.float32), config),
            "coverage_90": None if extras else calibrating.coverage(quantiles, config.levels),
        },
        losses=trained.history,
        options={name: value for name, value in asdict(fitting).items() if name not in _NOT_RECORDED},
        versions={"tickcast": __version__, **{name: version(name) for name in ("torch", "numba", "numpy")}},
    )
    until = max(until, parent.until) if parent else until  # what the parent was fitted on is in sample too
    pipeline = Pipeline(
        ending.featurizer, int8, correction, data.pace, until, fitting.target, (data.first, last)
    )
    return Forecaster(pipeline, data.read, record, network.tensors())


def _new_network(
    config: TFTConfig, examples: Examples, baseline: F64, seed: int
) -> TemporalFusionTransformer:
    with seeded(seed):
        network = TemporalFusionTransformer(config)
    network.start_at(baseline)
    if config.num_extra_outputs:  # how widely a tick's inputs vary differs from market to market
        sample = slice(None, None, 1 + len(examples.targets) // 150_000)
        network.standardize(
            examples.static, *(x[sample].astype(np.float32) for x in (examples.historical, examples.future))
        )
        for selection in (network.historical, network.known):
            selection.inputs.scale.clamp_(0.2, 1.0)
    return network


def _settle(options: dict[str, Any], parent: Forecaster | None) -> tuple[FitOptions, ReadOptions]:
    """The options in force. A fine-tuned model keeps its parent's shape and way of reading."""
    fitting, read = pick(options, FitOptions), pick(options, ReadOptions)
    if parent is None:
        reading = ReadOptions(**read)
        return FitOptions(**with_defaults(fitting) if reading.ticks else fitting), reading
    fitting = (
        {
            name: value
            for name, value in with_defaults(fitting).items()
            if name in fitting or name not in _FIXED_BY_INIT
        }
        if parent.read_options.ticks
        else fitting
    )
    kept = {name: parent.training.options[name] for name in _FIXED_BY_INIT}
    asked, settled = FitOptions(**kept | fitting), FitOptions(**fitting | kept)
    for name in _FIXED_BY_INIT:
        if getattr(asked, name) != getattr(settled, name):
            raise ConfigError(
                f"init cannot change {name}: the model to fine-tune has {getattr(settled, name)}"
            )
    return settled, replace(parent.read_options, **read)
