"""Scores one fitted model, and the baselines beside it, on a span of origins that it has not seen."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain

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
from tickcast.evaluation.frames import for_scoring, tapes
from tickcast.evaluation.ledger import FP32, MODEL, Ledger, merge, record
from tickcast.evaluation.tape import Tape, to_score_units
from tickcast.features.table import Features
from tickcast.forecaster.forecaster import Forecaster

BOOSTER_ROWS = 250_000
_MIN_TRAINING = 20  # known outcomes at every step, to fit a series' baselines
_EXPLAINED_ORIGINS = 6000


@dataclass(frozen=True)
class Span:
    """How one model did."""

    checksum: str
    until: int
    target: str
    interval: int
    levels: np.ndarray
    ledger: Ledger
    gallery: Gallery
    notes: list[str]
    importance: list[dict]
    attention: list[dict]
    inputs: tuple[str, ...]  # the user's own columns


def score_span(
    model: Forecaster,
    frame: pl.DataFrame,
    since: int,
    stop: int | None = None,
    *,
    booster_rows: int = BOOSTER_ROWS,
    rivals: bool = True,
    yours: Given | None = None,
) -> Span:
    """Scores the origins from `since` up to `stop`, exclusive. Baselines are fitted before `since`.

    LightGBM learns from at most `booster_rows` origins. Without `rivals`, only the INT8 model is scored.
    """
    if since < model.until:
        raise DataError(f"the model was fitted on origins up to {format_time(model.until)}")
    if stop is not None:  # keeps the bars that the last outcomes need
        frame = frame.filter((stop <= STAMP).cum_sum().over("series") <= model.horizon + 1)
    model = for_scoring(model)
    levels, gallery = np.asarray(model.levels), Gallery()
    notes: list[str] = []
    booster = fit_booster(model, frame, since, booster_rows, notes) if rivals else None
    with_fp32 = rivals and bool(model.weights)
    if not model.weights:
        notes.append("The model file holds INT8 weights only, so FP32 and the explanations are left out.")
    ledgers: list[Ledger] = []
    for batch in batches(frame):
        usable = {tape.series: tape for tape in tapes(model, batch, since) if _can_score(tape, model)}
        if usable:
            scorer = _Scorer(
                model, batch.filter(pl.col("series").is_in(usable)), since, stop, usable, booster, yours
            )
            ledgers += scorer.score(gallery, rivals, with_fp32)
    if not any(ledger.scored.any() for ledger in ledgers):
        raise DataError(
            f"nothing to score from {format_time(since)} on: a series needs known outcomes after that "
            f"time, and before it {_MIN_TRAINING} more than the horizon, to fit the baselines on"
        )
    ledger = merge(ledgers)
    notes += _left_out(frame, ledger, since, stop)
    explained = _explain(model, frame, ledger) if with_fp32 and stop is None else ([], [])
    return Span(
        model.checksum,
        model.until,
        model.target,
        model.interval,
        levels,
        ledger,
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
    tapes: dict[str, Tape]
    booster: Booster | None
    yours: Given | None

    def score(self, gallery: Gallery, rivals: bool, fp32: bool) -> Iterator[Ledger]:
        levels = np.asarray(self.model.levels)
        precisions = {MODEL: "int8", FP32: "fp32"} if fp32 else {MODEL: "int8"}
        streams = [self.model.forecasts(self.frame, self.since, name) for name in precisions.values()]
        baselines: dict[str, Baseline] = {}
        series = None
        for chunks in zip(*streams, strict=True):
            tape = self.tapes[chunks[0].series]
            if rivals and tape.series != series:
                series, baselines = tape.series, self._baselines(tape, levels)
            origin = chunks[0].origin
            rows = np.searchsorted(tape.origin, origin)
            keep = ~np.isnan(tape.outcome[rows]).all(1) & (self.stop is None or origin < self.stop)
            if not keep.any():
                continue
            rows = rows[keep]
            ours = [to_score_units(tape.target, chunk.quantiles[keep], tape.last[rows]) for chunk in chunks]
            theirs = ((name, baseline(rows)) for name, baseline in baselines.items())
            ledger = record(tape, rows, levels, chain(zip(precisions, ours, strict=True), theirs))
            gallery.offer(tape, rows, ours[0], ledger.losses[MODEL].to_numpy())
            yield ledger

    def _baselines(self, tape: Tape, levels: np.ndarray) -> dict[str, Baseline]:
        baselines = (panel_baselines if tape.target == "column" else market_baselines)(tape, levels)
        if self.booster:
            baselines["lightgbm"] = partial(self.booster.forecast, tape, self._features[tape.series])
        if self.yours:
            baselines["yours"] = given_baseline(self.yours, tape, levels)
        return baselines

    @cached_property
    def _features(self) -> dict[str, Features]:
        """The largest arrays of a backtest: made only once the simple baselines have freed theirs."""
        return self.model.features(self.frame, self.since)


def _can_score(tape: Tape, model: Forecaster) -> bool:
    tested = tape.outcome[max(tape.start, model.config.lookback - 1) :]
    return not np.isnan(tested).all() and (~np.isnan(tape.training)).sum(0).min() >= _MIN_TRAINING


def _left_out(frame: pl.DataFrame, ledger: Ledger, since: int, stop: int | None) -> list[str]:
    due = frame.filter(STAMP.is_between(since, stop, "left") if stop else since <= STAMP)
    names = sorted(set(due["series"].unique()) - set(ledger.origins["series"].unique()))
    reason = f"Left out for having too few bars before or after {format_time(since)}"
    return [f"{reason}: {listed(names)}."] if names else []


def _explain(model: Forecaster, frame: pl.DataFrame, ledger: Ledger) -> tuple[list[dict], list[dict]]:
    recent = ledger.origins.top_k(_EXPLAINED_ORIGINS, by="origin")
    scored = frame.filter(pl.col("series").is_in(recent["series"].unique().to_list()))
    bars = scored.group_by("series", maintain_order=True).tail(model.history + _EXPLAINED_ORIGINS)
    explanation = model.explain(bars, since=int(recent["origin"].to_numpy().min()))
    return explanation.importance.to_dicts(), explanation.attention.to_dicts()
