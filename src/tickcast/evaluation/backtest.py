"""Backtests: of a saved model, or of a model that is refitted as it walks forward through the data."""

import sys
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from tickcast.config import FitOptions, check_options, check_size, pick, words
from tickcast.data.frames import before, is_market, parse_bound, spans, stamps_of
from tickcast.data.options import ReadOptions, format_time
from tickcast.data.read import load as load_data
from tickcast.errors import ConfigError, DataError, TickcastWarning, listed
from tickcast.evaluation.baselines.given import Given, read_forecasts
from tickcast.evaluation.book import Realised, backtest_book, realise
from tickcast.evaluation.fold import FoldResult, score_fold
from tickcast.evaluation.result import Backtest
from tickcast.evaluation.summary import Summary, summarize
from tickcast.files import PathLike
from tickcast.forecaster.forecaster import Forecaster, Time, load
from tickcast.risk.adapter import require_price
from tickcast.risk.positions import Positions, read_positions
from tickcast.training.jobs import run_jobs

DEFAULT_FOLDS = 3
MAX_FOLDS = 1000
_TEST_SHARE = 0.3  # of the stamps, when `since` is not given
_BASELINE_SHARE = 0.3  # of the stamps, when the data starts too late for the baselines
_BASELINE_STAMPS = 5000  # enough for them, however long the test


def backtest(
    data: Any,
    model: Forecaster | PathLike | None = None,
    since: Time = None,
    folds: int | None = None,
    ray: str | None = None,
    *,
    until: Time = None,
    against: Any = None,
    positions: Any = None,
    **options: Any,
) -> Backtest:
    """Scores forecasts of unseen origins against baselines, and checks their coverage.

    With `model`, a fitted model or its file, the origins from `since` on are scored, but never
    those that it was fitted on. Without it, the span from `since` on (by default the last 30%)
    is cut into `folds` parts (by default 3), and a model is fitted on all that precedes each.
    No data from `until` on is used. `against` is a table like `predict`'s or a stream's log, scored as one
    more baseline. With `positions`, as `risk` takes them, their VaR and shortfall are tested too. Each
    target of a joint model is scored, or those that `target` names.
    `ray` is the address of a Ray cluster to run the folds on, or "local". `options` are those of
    `fit` and `read`; `max_time` is per fold.
    """
    check_options(options, FitOptions, ReadOptions)
    reading, fitting = pick(options, ReadOptions), pick(options, FitOptions)
    if isinstance(data, Forecaster):
        raise ConfigError("backtest takes the data first, and then the model")
    if model is None:
        settings, read_options = FitOptions(**fitting), ReadOptions(**reading)
        if settings.checkpoint or settings.resume:
            raise ConfigError("a backtest cannot use checkpoint or resume: each fold is a fit of its own")
        check_size("folds", folds := DEFAULT_FOLDS if folds is None else folds, 1, MAX_FOLDS)
        fitted = load(settings.init) if settings.init else None
    else:
        targets = words(fitting.pop("target", ()))
        given = {"folds": None if folds == 1 else folds, "ray": ray, **fitting, "progress": None}
        if unused := [name for name, value in given.items() if value is not None]:
            raise ConfigError(f"{', '.join(unused)} cannot be used with a fitted model, only with refits")
        fitted = model if isinstance(model, Forecaster) else load(model)
        if unknown := [name for name in targets if name not in fitted.targets]:
            raise ConfigError(f"the model forecasts {listed(fitted.targets)}, not {listed(unknown)}")
    book = None if positions is None else read_positions(positions, reading.get("tz"))
    if fitted:
        frame, forecast, levels = fitted.read(data, **reading), fitted.targets, fitted.levels
    else:
        loaded = load_data(data, read_options, settings.target)
        frame, reading, levels = loaded.frame, reading | {"tz": loaded.zone}, settings.levels
        forecast = (settings.target or ("price",)) if is_market(frame) else ("column",)
    frame, start = before(frame, until), None if since is None else parse_bound(frame, since)
    if book:
        require_price(forecast)
        book.require(spans(frame))
    scored = forecast if model is None else targets or forecast
    test = _Test(scored, None if against is None else read_forecasts(against, levels, forecast, scored), book)
    if fitted and model is not None:
        result = _saved(frame, fitted, start, test)
    else:
        starts = _fold_starts(frame, start, folds or DEFAULT_FOLDS)
        if fitted and fitted.until > starts[0]:
            raise ConfigError(f"the init model was fitted up to {format_time(fitted.until)}, inside the test")
        jobs = [
            _Fold(f"fold {number} of {folds}", frame, first, stop, reading | fitting, test)
            for number, (first, stop) in enumerate(zip(starts, [*starts[1:], None], strict=True), 1)
        ]
        result = test.summarize(run_jobs(_run_fold, jobs, ray=ray, device=settings.device))
    for note in dict.fromkeys(note for part in (result, *result.other_targets) for note in part.notes):
        warnings.warn(note, TickcastWarning, stacklevel=2)
    return Backtest(**vars(result))


@dataclass(frozen=True)
class _Scored:
    """How one model did."""

    targets: list[FoldResult]
    book: list[Realised]


@dataclass(frozen=True)
class _Test:
    """What each model is scored on."""

    targets: tuple[str, ...]
    yours: Given | None
    positions: Positions | None

    def score(self, model: Forecaster, frame: pl.DataFrame, since: int, stop: int | None = None) -> _Scored:
        results = [score_fold(model, frame, since, stop, target=t, yours=self.yours) for t in self.targets]
        return _Scored(results, realise(model, frame, self.positions, since, stop) if self.positions else [])

    def summarize(self, folds: Sequence[_Scored], notes: Sequence[str] = ()) -> Summary:
        first, *others = zip(*(fold.targets for fold in folds), strict=True)
        parts = [part for fold in folds for part in fold.book]
        risk = backtest_book(parts, self.positions) if self.positions else []
        return summarize(first, notes, risk, [summarize(other) for other in others])


def _saved(frame: pl.DataFrame, model: Forecaster, since: int | None, test: _Test) -> Summary:
    stamps, notes = np.unique(stamps_of(frame)), []
    start = model.until if since is None else max(since, model.until)
    if stamps[-1] < model.until:
        raise DataError(
            f"the model was fitted on data up to {format_time(model.until)}, and this data ends before "
            "that: give later data, fit with an earlier until, or leave out the model to walk forward"
        )
    if since is None:
        earliest = int(stamps[min(int(_BASELINE_SHARE * len(stamps)), _BASELINE_STAMPS)])
        if earliest > start:
            start = earliest
            notes.append(
                f"Scoring starts at {format_time(start)}: the baselines are fitted on the bars before."
            )
    elif since < start:
        notes.append(f"Origins before {format_time(start)} are left out: the model was fitted on them.")
    return test.summarize([test.score(model, frame, start)], notes)


@dataclass(frozen=True)
class _Fold:
    title: str
    frame: pl.DataFrame
    since: int
    stop: int | None
    options: dict[str, Any]
    test: _Test


def _fold_starts(frame: pl.DataFrame, since: int | None, folds: int) -> list[int]:
    stamps = np.unique(stamps_of(frame))
    first = int((1 - _TEST_SHARE) * len(stamps)) if since is None else int(stamps.searchsorted(since))
    if len(stamps) - first < 2 * folds or not first:
        raise DataError(
            f"the data runs from {format_time(stamps[0])} to {format_time(stamps[-1])}, and "
            f"{len(stamps) - first:,} of its {len(stamps):,} stamps are in the test: {folds} folds "
            "need some to fit on, and at least two each to score"
        )
    starts = [int(part[0]) for part in np.array_split(stamps[first:], folds)]
    starts[0] = starts[0] if since is None else since
    return starts


def _run_fold(fold: _Fold) -> _Scored:
    from tickcast.training.fit import fit  # torch is not needed to score an INT8-only model
    from tickcast.training.loop import INTERRUPTED

    if fold.options.get("progress", True):
        print(f"{fold.title}: fitting on data before {format_time(fold.since)}", file=sys.stderr)
    model = fit(fold.frame, until=fold.since, **fold.options)
    if model.training.stopped == INTERRUPTED:  # a fit keeps its best weights, but a backtest must not go on
        raise KeyboardInterrupt
    return fold.test.score(model, fold.frame, fold.since, fold.stop)
