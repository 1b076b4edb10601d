"""The record of a backtest: what is kept of each forecast once its quantiles are gone.

A year of minutes has over a hundred million quantiles per forecaster. They are scored a chunk at
a time, and only ranks, a loss per origin and some sums remain.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from zlib import crc32

import numpy as np
import polars as pl

from tickcast.data.options import MINUTE
from tickcast.evaluation.scores import Ranks, band, pinball, rank, rank_at_floor
from tickcast.evaluation.series import BacktestSeries, time_of_day

MODEL = "model"  # the forecaster under test, in INT8 as it is served
FP32 = "fp32"
HALF_HOUR = 30 * MINUTE


@dataclass(frozen=True)
class Totals:
    """One forecaster's sums over the scored outcomes."""

    loss: np.ndarray  # [H, Q]
    width: np.ndarray  # [H] of the 90% band
    inside: np.ndarray  # [H] outcomes within that band, a tie counting half


@dataclass(frozen=True)
class ScoreTable:
    """n origins, and how every forecaster did on them."""

    # series, origin, row (counts the series' bars), turbulence, zone (null unless intraday)
    origins: pl.DataFrame
    losses: pl.DataFrame  # a column per forecaster: the mean over levels, summed over scored steps
    scored: np.ndarray  # [n, H] whether the outcome is known
    closure: np.ndarray  # [n, H] whether a closure lies before the step
    release: np.ndarray  # [n, H] whether a scheduled release does
    half_hour: np.ndarray  # [n, H] of the step's bar, from midnight in its zone
    bars_ahead: np.ndarray  # [H] the most bars that each step spans
    ranks: Ranks  # [n, H] of the model's forecasts
    totals: dict[str, Totals]


def record(
    series: BacktestSeries, rows: np.ndarray, levels: np.ndarray, forecasts: Iterable[tuple[str, np.ndarray]]
) -> ScoreTable:
    """Scores each named forecaster's quantiles [n, H, Q], in score units, for these rows of `series`."""
    outcome = series.outcome[rows]
    scored = ~np.isnan(outcome)
    low, high = band(levels)
    losses, totals = {}, {}
    for name, quantiles in forecasts:
        if series.least is not None:  # the baselines get the model's floor too
            quantiles = np.maximum(quantiles, series.least[rows, None, None])
            ranked = rank_at_floor(
                outcome,
                quantiles,
                levels,
                series.least[rows, None],
                crc32(f"{series.name} {rows[0]}".encode()),
            )
        else:  # the baselines' other ranks are not needed
            ranked = rank(outcome, quantiles if name == MODEL else quantiles[..., [low, high]])
        loss = pinball(outcome, quantiles, levels)
        loss[~scored] = 0
        losses[name] = loss.sum((1, 2)) / len(levels)
        inside = ranked.inside(
            *((low, high) if name == MODEL or series.least is not None else (0, 1))
        ).astype(float)
        width = quantiles[..., high] - quantiles[..., low]
        totals[name] = Totals(loss.sum(0), width.sum(0, where=scored), inside.sum(0, where=scored))
        if name == MODEL:
            ranks = ranked
    columns = {"origin": series.origin[rows], "row": rows, "turbulence": series.turbulence[rows]}
    zone, times = series.zone if series.is_intraday else None, series.times[rows]
    spanned = series.origin.searchsorted(times, "right") - 1 - rows[:, None]
    return ScoreTable(
        origins=pl.DataFrame(
            {"series": series.name, **columns, "zone": zone}, schema_overrides={"zone": pl.String}
        ),
        losses=pl.DataFrame(losses),
        scored=scored,
        closure=series.beyond_closure(rows),
        release=series.across_release(rows),
        half_hour=(time_of_day(times, zone) // HALF_HOUR if zone else np.zeros(times.shape)).astype(np.uint8),
        bars_ahead=np.maximum(spanned.max(0), 1),
        ranks=ranks,
        totals=totals,
    )


def merge(tables: Sequence[ScoreTable]) -> ScoreTable:
    """One table of all the origins, with the forecasters that forecast every one of them."""
    if len(tables) == 1:
        return tables[0]
    names = [name for name in tables[0].totals if all(name in table.totals for table in tables)]

    def total(name: str) -> Totals:
        parts = [table.totals[name] for table in tables]
        return Totals(*(np.sum([getattr(part, f.name) for part in parts], axis=0) for f in fields(Totals)))

    return ScoreTable(
        origins=pl.concat(table.origins for table in tables),
        losses=pl.concat(table.losses.select(names) for table in tables),
        **{
            name: np.concatenate([getattr(table, name) for table in tables])
            for name in ("scored", "closure", "release", "half_hour")
        },
        bars_ahead=np.max([table.bars_ahead for table in tables], axis=0),
        ranks=Ranks(
            np.concatenate([table.ranks.under for table in tables]),
            np.concatenate([table.ranks.upto for table in tables]),
        ),
        totals={name: total(name) for name in names},
    )
