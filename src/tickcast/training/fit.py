"""From data to a fitted model: cut, featurize, train, quantize and calibrate."""

import time
import warnings
from dataclasses import asdict, replace
from importlib.metadata import version
from typing import Any

import numpy as np
import polars as pl
from numba.core.event import install_timer

from tickcast import __version__
from tickcast.calibration.heldout import fit_correction
from tickcast.compiled.struct import F64
from tickcast.config import FitOptions, TFTConfig, check_options, pick
from tickcast.data import read as reading
from tickcast.data.frames import before, is_dated, parse_bound, stamps_of
from tickcast.data.options import DAY, ReadOptions, format_time
from tickcast.errors import ConfigError, DataError, TickcastWarning
from tickcast.features.kind import kind_of
from tickcast.forecaster.file import TrainingRecord
from tickcast.forecaster.forecaster import Forecaster, load
from tickcast.model.tft import TemporalFusionTransformer
from tickcast.serving.pipeline import Pipeline
from tickcast.training.distributed import choose_device, seeded
from tickcast.training.examples import check_room, make_examples
from tickcast.training.featurize import fit_featurizer
from tickcast.training.loop import Observer, train
from tickcast.training.rows import usable_rows
from tickcast.training.segments import Examples
from tickcast.training.validation import HeldOut

_STOPPING_STEPS = 400_000  # held-out origins times steps, for each validation
_CALIBRATION_STEPS = 1_500_000
_PACE = (250, 4000)  # bounds on online calibration's pace, in bars
_DIRECTION_PENALTY = 0.015  # drops a predicted move of under about a twentieth of the scale
_FINISHING = 0.04  # the share of max_time that is kept for calibration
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
        load(options["init"], any_series=bool(options.get("any_series"))) if options.get("init") else None
    )
    fitting, read = _settle(options, parent)
    choose_device(fitting.device)

    compiling: list[float] = []  # a first run's compile must not use up the time for training
    with install_timer("numba:compiler_lock", compiling.append):
        if parent:
            frame, lag = parent.read(data, **asdict(read)), parent.pipeline.featurizer.schedules[0].lag
        else:
            loaded = reading.load(data, read, fitting.target)
            frame, lag, read = loaded.frame, loaded.day_lag, replace(read, tz=loaded.zone)
        kind, until = kind_of(frame), None if fitting.until is None else parse_bound(frame, fitting.until)
        frame = before(frame, until)
        check_room(len(frame), *kind.least_inputs, fitting.steps, 1)
        frames, size = usable_rows(kind, frame, until, fitting.lookback, lag, read.known)
        stamps = np.concatenate([stamps_of(bars) for bars in frames.values()])
        split = int(np.quantile(stamps, 1 - fitting.validation, method="higher"))
        if parent:
            parent.pipeline.check(frame)
        featurizer = (
            parent.pipeline.featurizer
            if parent
            else fit_featurizer(kind, frames, size, split, fitting, read, lag)
        )
        examples = make_examples(featurizer, frames, split, fitting.lookback, fitting.seed)
        stopping, calibrating = (
            HeldOut(examples.held_out, fitting.lookback, steps // featurizer.horizon)
            for steps in (_STOPPING_STEPS, _CALIBRATION_STEPS)
        )
        config = TFTConfig(**fitting.network_sizes | featurizer.network_sizes)
        baseline = _plain_quantiles(examples.training, config)
        if parent:
            network = TemporalFusionTransformer.from_tensors(config, parent.fp32().tensors())
        else:
            with seeded(fitting.seed):
                network = TemporalFusionTransformer(config)
            network.start_at(baseline.reshape(config.prediction_horizon, -1))
        stopping.forecasts(network.quantize(), most=1)

    def validate(candidate: TemporalFusionTransformer) -> float:
        return stopping.loss(stopping.forecasts(candidate.quantize()), config.levels)

    if fitting.direction_penalty is None and featurizer.drifts.any():
        fitting = replace(fitting, direction_penalty=_DIRECTION_PENALTY)
    started += sum(compiling) - min(_FINISHING * fitting.time_limit, 5)
    trained = train(
        network, examples.training, validate, fitting, started=started, on_validation=on_validation
    )

    int8 = trained.network.quantize()
    raw = calibrating.forecasts(int8)
    correction = fit_correction(
        raw, calibrating.targets, config.levels, config.center, drifts=featurizer.drifts
    )
    last = int(stamps.max())
    if until is not None and is_dated(frame) and until > max(time.time_ns(), last) + 366 * DAY:
        text = f"until is {format_time(until)}, so all that comes before then will count as in sample"
        warnings.warn(text, TickcastWarning, stacklevel=2)
    until = last + 1 if until is None else until
    pace = int(np.clip(np.median([len(bars) for bars in frames.values()]) // 10, *_PACE))
    record = TrainingRecord(
        *(int(stamps.min()), split, last, len(stamps), trained.steps, trained.stopped),
        validation={
            "loss": calibrating.loss(raw, config.levels),
            "baseline_loss": calibrating.loss(baseline.astype(np.float32), config.levels),
            "coverage_90": calibrating.coverage(raw, config.levels),
        },
        losses=trained.history,
        options={name: value for name, value in asdict(fitting).items() if name not in _NOT_RECORDED},
        versions={"tickcast": __version__, **{name: version(name) for name in ("torch", "numba", "numpy")}},
    )
    # What the parent was fitted on is in sample too.
    pipeline = Pipeline(
        featurizer,
        int8,
        correction,
        pace,
        max(until, parent.until) if parent else until,
        fitting.target,
        (record.first, last),
    )
    # A later table may hold only labels that look like numbers, or like missing ones.
    read = replace(
        read, categorical=tuple(name for name in read.input_columns if frame.schema[name] == pl.String)
    )
    return Forecaster(pipeline, read, record, trained.network.tensors())


def _settle(options: dict[str, Any], parent: Forecaster | None) -> tuple[FitOptions, ReadOptions]:
    """The options in force. A fine-tuned model keeps its parent's shape and way of reading."""
    fitting, read = pick(options, FitOptions), pick(options, ReadOptions)
    if parent is None:
        return FitOptions(**fitting), ReadOptions(**read)
    kept = {name: parent.training.options[name] for name in _FIXED_BY_INIT}
    asked, settled = FitOptions(**kept | fitting), FitOptions(**fitting | kept)
    for name in _FIXED_BY_INIT:
        if getattr(asked, name) != getattr(settled, name):
            raise ConfigError(
                f"init cannot change {name}: the model to fine-tune has {getattr(settled, name)}"
            )
    return settled, replace(parent.read_options, **read)


def _plain_quantiles(examples: Examples, config: TFTConfig) -> F64:
    """Each step's quantiles of the scaled outcomes: the baseline, and the network's start."""
    sample = examples.targets[:: 1 + len(examples.targets) // 200_000]
    known = [column[np.isfinite(column)] for column in sample.T]
    if not all(map(len, known)):
        raise DataError(
            f"too little history: no training row has a known outcome {config.prediction_horizon} "
            "steps on. Give more data or a shorter horizon"
        )
    return np.array([np.quantile(column, config.levels) for column in known], np.float64)
