"""Backtests: of a saved model, or of a model that is refitted as it walks forward through the data."""

import warnings
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from tickcast.config import FitOptions, check_options, check_size, pick, words
from tickcast.data.frames import before, is_market, parse_bound, spans, stamps_of
from tickcast.data.options import MAX_TIME, ReadOptions, parse_time
from tickcast.data.read import load as load_data
from tickcast.errors import ConfigError, TickcastWarning, listed
from tickcast.evaluation.baselines.given import Given, read_forecasts
from tickcast.evaluation.book import Realised, backtest_book, realise
from tickcast.evaluation.fold import FoldResult, score_fold
from tickcast.evaluation.result import Backtest
from tickcast.evaluation.spans import FoldSpan, Refits, fit_fold, saved_start
from tickcast.evaluation.summary import Summary, summarize
from tickcast.evaluation.ticks.backtest import TickBacktest, backtest_refitted, backtest_saved
from tickcast.evaluation.ticks.served import Source
from tickcast.files import PathLike
from tickcast.forecaster.forecaster import Forecaster, Time, load
from tickcast.risk.adapter import require_price
from tickcast.risk.positions import Positions, read_positions

DEFAULT_FOLDS = 3
MAX_FOLDS = 1000
_BASELINE_STAMPS = 5000  # enough for the baselines, however long the test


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
) -> Backtest | TickBacktest:
    """Scores forecasts of unseen origins against baselines, and checks their coverage.

    With `model`, a fitted model or its file, the origins from `since` on are scored, but never
    those that it was fitted on. Without it, the span from `since` on (by default the last 30%)
    is cut into `folds` parts (by default 3), and a model is fitted on all that precedes each.
    No data from `until` on is used. `against` is a table like `predict`'s or a stream's log, scored as one
    more baseline. With `positions`, as `risk` takes them, their VaR and shortfall are tested too. Each
    target of a joint model is scored, or those that `target` names.
    `ray` is the address of a Ray cluster to run the folds on, or "local". `options` are those of
    `fit` and `read`; `max_time` is per fold. A tick model, or `interval="tick"`, gives a `TickBacktest`.
    """
    check_options(options, FitOptions, ReadOptions)
    if isinstance(data, Forecaster):
        raise ConfigError("backtest takes the data first, and then the model")
    plan = _refits(folds, ray, options) if model is None else _saved(model, folds, ray, options)
    book = None if positions is None else read_positions(positions, options.get("tz"))
    run = _of_ticks if plan.reading.ticks else _of_rows
    result = run(data, plan, since, until, against, book)
    for note in dict.fromkeys(
        n for part in (result, *getattr(result, "other_targets", ())) for n in part.notes
    ):
        warnings.warn(note, TickcastWarning, stacklevel=2)
    return result


@dataclass(frozen=True)
class _Plan:
    """The options in force."""

    subject: Forecaster | Refits
    reading: ReadOptions
    levels: tuple[float, ...]
    targets: tuple[str, ...]  # as the user named them

    @property
    def fitted(self) -> Forecaster | None:
        """The model that decides how the data is read."""
        return self.subject.parent if isinstance(self.subject, Refits) else self.subject


def _refits(folds: int | None, ray: str | None, options: dict[str, Any]) -> _Plan:
    settings = FitOptions(**pick(options, FitOptions))
    if settings.checkpoint or settings.resume:
        raise ConfigError("a backtest cannot use checkpoint or resume: each fold is a fit of its own")
    folds = check_size("folds", DEFAULT_FOLDS if folds is None else folds, 1, MAX_FOLDS)
    parent = load(settings.init, any_series=bool(options.get("any_series"))) if settings.init else None
    reading = replace(parent.read_options if parent else ReadOptions(), **pick(options, ReadOptions))
    refits = Refits(folds, options, parent, ray, settings.device)
    return _Plan(refits, reading, (parent or settings).levels, settings.target)


def _saved(
    model: Forecaster | PathLike, folds: int | None, ray: str | None, options: dict[str, Any]
) -> _Plan:
    given = {
        "folds": None if folds == 1 else folds,
        "ray": ray,
        **pick(options, FitOptions),
        "progress": None,
    }
    targets = words(given.pop("target", ()))
    if unused := [name for name, value in given.items() if value is not None]:
        raise ConfigError(f"{', '.join(unused)} cannot be used with a fitted model, only with refits")
    model = model if isinstance(model, Forecaster) else load(model)
    if unknown := [name for name in targets if name not in model.targets]:
        raise ConfigError(f"the model forecasts {listed(model.targets)}, not {listed(unknown)}")
    reading = replace(model.read_options, **pick(options, ReadOptions))
    if reading.ticks == bool(model.interval):
        raise ConfigError(f"interval {reading.interval} does not suit this model: leave it out")
    return _Plan(model, reading, model.levels, targets)


def _of_ticks(
    data: Any, plan: _Plan, since: Time, until: Time, against: Any, book: Positions | None
) -> TickBacktest:
    if book:
        require_price(["mid"])
    source = Source(data, plan.reading, MAX_TIME if until is None else parse_time(until))
    start = None if since is None else parse_time(since)
    yours = None if against is None else read_forecasts(against, plan.levels, ["mid"], ["mid"])
    if isinstance(plan.subject, Refits):
        return backtest_refitted(source, start, plan.subject, yours)
    return backtest_saved(plan.subject, source, start, yours)


def _of_rows(
    data: Any, plan: _Plan, since: Time, until: Time, against: Any, book: Positions | None
) -> Backtest:
    subject, zone = plan.subject, {}
    if plan.fitted:
        frame, forecast = plan.fitted.read(data, **asdict(plan.reading)), plan.fitted.targets
    else:
        loaded = load_data(data, plan.reading, plan.targets)
        frame, zone = loaded.frame, {"tz": loaded.zone}  # the frame is in UTC, so it no longer shows its zone
        forecast = (plan.targets or ("price",)) if is_market(frame) else ("column",)
    frame, start = before(frame, until), None if since is None else parse_bound(frame, since)
    if book:
        require_price(forecast)
        book.require(spans(frame))
    scored = forecast if isinstance(subject, Refits) else plan.targets or forecast
    yours = None if against is None else read_forecasts(against, plan.levels, forecast, scored)
    test, stamps = _Test(frame, scored, yours, book), np.unique(stamps_of(frame))
    if isinstance(subject, Refits):
        jobs = [(span, test, subject.options | zone) for span in subject.spans(stamps, start)]
        return Backtest(**vars(test.summarize(subject.run(_run_fold, jobs))))
    start, notes = saved_start(stamps, subject.until, start, _BASELINE_STAMPS, "bars")
    return Backtest(**vars(test.summarize([test.score(subject, start)], notes)))


@dataclass(frozen=True)
class _Scored:
    """How one model did."""

    targets: list[FoldResult]
    book: list[Realised]


@dataclass(frozen=True)
class _Test:
    """What each model is scored on."""

    frame: pl.DataFrame
    targets: tuple[str, ...]
    yours: Given | None
    positions: Positions | None

    def score(self, model: Forecaster, since: int, stop: int | None = None) -> _Scored:
        frame = self.frame
        results = [score_fold(model, frame, since, stop, target=t, yours=self.yours) for t in self.targets]
        return _Scored(results, realise(model, frame, self.positions, since, stop) if self.positions else [])

    def summarize(self, folds: Sequence[_Scored], notes: Sequence[str] = ()) -> Summary:
        first, *others = zip(*(fold.targets for fold in folds), strict=True)
        parts = [part for fold in folds for part in fold.book]
        risk = backtest_book(parts, self.positions) if self.positions else []
        return summarize(first, notes, risk, [summarize(other) for other in others])


def _run_fold(job: tuple[FoldSpan, _Test, dict[str, Any]]) -> _Scored:
    span, test, options = job
    return test.score(fit_fold(test.frame, span, options), span.since, span.stop)
