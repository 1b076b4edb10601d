"""Scores one fitted model, and the baselines beside it, on a span of origins that it has not seen."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain, islice

import numpy as np
import polars as pl

from tickcast.data.frames import STAMP, batches
from tickcast.data.options import format_time
from tickcast.errors import DataError, listed
from tickcast.evaluation.baselines.boosting import Booster, fit_booster
from tickcast.evaluation.baselines.given import Given, given_baseline
from tickcast.evaluation.baselines.market import market_baselines
from tickcast.evaluation.baselines.panel import panel_baselines
from tickcast.evaluation.baselines.shape import Baseline
from tickcast.evaluation.fans import Gallery
from tickcast.evaluation.frames import backtest_series, for_scoring, quantiles_of, until_resolved
from tickcast.evaluation.score_table import FP32, MODEL, ScoreTable, merge, record
from tickcast.evaluation.series import BacktestSeries, to_score_units
from tickcast.forecaster.forecaster import Forecaster
from tickcast.serving.features import Features

BOOSTER_ROWS = 250_000
_MIN_TRAINING = 20  # known outcomes at every step, to fit a series' baselines
_EXPLAINED_ORIGINS = 6000
# The FP32 network is slow, and its gap to INT8 is small and steady. Past this horizon it gets fewer origins.
_FP32_STEPS = 32
_LEAST_FP32_ORIGINS = 500


@dataclass(frozen=True)
class FoldResult:
    """How one model did."""

    checksum: str
    until: int
    target: str
    interval: int
    offsets: tuple[int, ...]
    levels: np.ndarray
    table: ScoreTable
    with_fp32: ScoreTable | None  # the origins that FP32 forecast too
    gallery: Gallery
    notes: list[str]
    importance: list[dict]
    attention: list[dict]
    inputs: tuple[str, ...]  # the user's own columns


def score_fold(
    model: Forecaster,
    frame: pl.DataFrame,
    since: int,
    stop: int | None = None,
    *,
    target: str | None = None,
    booster_rows: int = BOOSTER_ROWS,
    rivals: bool = True,
    yours: Given | None = None,
) -> FoldResult:
    """Scores the origins from `since` up to `stop`, exclusive. Baselines are fitted before `since`.

    `target` is by default the first. LightGBM learns from at most `booster_rows` origins.
    Without `rivals`, only the INT8 model is scored.
    """
    if since < model.until:
        raise DataError(f"the model was fitted on origins up to {format_time(model.until)}")
    model, frame, target = for_scoring(model), until_resolved(model, frame, stop), target or model.target
    levels, gallery = np.asarray(model.levels), Gallery()
    notes: list[str] = []
    booster = fit_booster(model, frame, target, since, booster_rows, notes) if rivals else None
    with_fp32 = rivals and bool(model.weights)
    if not model.weights:
        notes.append("The model file holds INT8 weights only, so FP32 and the explanations are left out.")
    tables: list[ScoreTable] = []
    suspect = 0
    for batch in batches(frame):
        usable = {
            series.name: series
            for series in backtest_series(model, batch, since, target)
            if _can_score(series, model)
        }
        suspect += sum(_suspect_origins(series, stop) for series in usable.values())
        if usable:
            scorer = _Scorer(
                model, batch.filter(pl.col("series").is_in(usable)), since, stop, usable, booster, yours
            )
            tables += scorer.score(gallery, rivals, with_fp32)
    if not any(table.scored.any() for table in tables):
        raise DataError(
            f"nothing to score from {format_time(since)} on: a series needs known outcomes after that "
            f"time, and before it {_MIN_TRAINING} more than the horizon, to fit the baselines on"
        )
    table = merge(tables)
    notes += _left_out(frame, table, since, stop)
    if suspect:
        notes.append(f"Origins left out as suspect, for a far jump in price, size or time: {suspect:,}.")
    both = [part for part in tables if FP32 in part.totals]
    if 0 < len(both) < len(tables):
        notes.append("With so long a horizon, INT8 is compared with FP32 on the first origins only.")
    explained = (
        _explain(model, frame, table) if with_fp32 and stop is None and target == model.target else ([], [])
    )
    return FoldResult(
        model.checksum,
        model.until,
        target,
        model.interval,
        model.pipeline.featurizer.offsets,
        levels,
        table,
        table if len(both) == len(tables) else merge(both) if both else None,
        gallery,
        notes,
        *explained,
        model.read_options.input_columns,
    )


@dataclass(frozen=True)
class _Scorer:
    """Some series, and everything that forecasts them."""

    model: Forecaster
    frame: pl.DataFrame
    since: int
    stop: int | None
    by_name: dict[str, BacktestSeries]
    booster: Booster | None
    yours: Given | None

    def score(self, gallery: Gallery, rivals: bool, fp32: bool) -> Iterator[ScoreTable]:
        levels = np.asarray(self.model.levels)
        exact = self.model.forecasts(self.frame, self.since, "fp32") if fp32 else iter(())
        tested = sum(len(series.origin) - series.start for series in self.by_name.values())
        allowed = _fp32_origins(tested, self.model.horizon)
        baselines: dict[str, Baseline] = {}
        current = None
        for served in self.model.forecasts(self.frame, self.since):
            chunks = [served, *islice(exact, allowed > 0)]
            allowed -= len(served.origin)
            series = self.by_name[served.series]
            if rivals and series.name != current:
                current, baselines = series.name, self._baselines(series, levels)
            origin = served.origin
            rows = np.searchsorted(series.origin, origin)
            keep = ~np.isnan(series.outcome[rows]).all(1) & (self.stop is None or origin < self.stop)
            if not keep.any():
                continue
            rows = rows[keep]
            ours = [
                to_score_units(
                    series.target, quantiles_of(self.model, chunk, series.target)[keep], series.last[rows]
                )
                for chunk in chunks
            ]
            theirs = ((name, baseline(rows)) for name, baseline in baselines.items())
            table = record(series, rows, levels, chain(zip((MODEL, FP32), ours, strict=False), theirs))
            gallery.offer(series, rows, served.known_at[keep], ours[0], table.losses[MODEL].to_numpy())
            yield table

    def _baselines(self, series: BacktestSeries, levels: np.ndarray) -> dict[str, Baseline]:
        baselines = (panel_baselines if series.target == "column" else market_baselines)(series, levels)
        if self.booster:
            baselines["lightgbm"] = partial(self.booster.forecast, series, self._features[series.name])
        if self.yours:
            baselines["yours"] = given_baseline(self.yours, series, levels)
        return baselines

    @cached_property
    def _features(self) -> dict[str, Features]:
        """The largest arrays of a backtest: made only once the simple baselines have freed theirs."""
        return self.model.features(self.frame, self.since, target=next(iter(self.by_name.values())).target)


def _fp32_origins(wanted: int, horizon: int) -> int:
    return min(wanted, max(wanted * _FP32_STEPS // horizon, _LEAST_FP32_ORIGINS))


def _suspect_origins(series: BacktestSeries, stop: int | None) -> int:
    end = series.origin.searchsorted(stop) if stop else None
    return 0 if series.suspect is None else int(series.suspect[series.start : end].sum())


def _can_score(series: BacktestSeries, model: Forecaster) -> bool:
    tested = series.outcome[max(series.start, model.config.lookback - 1) :]
    return not np.isnan(tested).all() and (~np.isnan(series.training)).sum(0).min() >= _MIN_TRAINING


def _left_out(frame: pl.DataFrame, table: ScoreTable, since: int, stop: int | None) -> list[str]:
    due = frame.filter(STAMP.is_between(since, stop, "left") if stop else since <= STAMP)
    names = sorted(set(due["series"].unique()) - set(table.origins["series"].unique()))
    reason = f"Left out for having too few bars before or after {format_time(since)}"
    return [f"{reason}: {listed(names)}."] if names else []


def _explain(model: Forecaster, frame: pl.DataFrame, table: ScoreTable) -> tuple[list[dict], list[dict]]:
    recent = table.origins.top_k(_fp32_origins(_EXPLAINED_ORIGINS, model.horizon), by="origin")
    scored = frame.filter(pl.col("series").is_in(recent["series"].unique().to_list()))
    bars = scored.group_by("series", maintain_order=True).tail(model.history + _EXPLAINED_ORIGINS)
    explanation = model.explain(bars, since=int(recent["origin"].to_numpy().min()))
    return explanation.importance.to_dicts(), explanation.attention.to_dicts()
