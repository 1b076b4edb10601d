"""Whether outcomes pass the model's quantiles as often as promised: overall, and in groups."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import polars as pl

from tickcast.evaluation.score_table import ScoreTable
from tickcast.evaluation.scores import band, nearest, pit_density, share_below
from tickcast.evaluation.significance import Test, christoffersen, kupiec, kupiec_p_values, rate_interval
from tickcast.evaluation.skill import ratio

ALPHA = 0.05  # the chance that a calibrated model has any group named
TOLERANCE = 0.2  # a tail may miss its promised rate by this share of it
DECISIVE = 0.001  # Kupiec's p over all groups together: strict, since his test takes no account of clustering
_RULED_OUT = 2.0  # a tail passes once this many times its promised rate can be ruled out
_HALF_HOURS = 48
_TIMES_OF_DAY = {"time of day": 6, "half hour": 1}  # half hours in a group
_REGIMES = ("calm", "normal", "turbulent")
_STOP_RATES = (0.01, 0.05, 0.1)


@dataclass(frozen=True)
class Tail:
    """How often outcomes went past one quantile, on the side of its tail."""

    level: float
    promised: float
    rate: float  # a tie counts half
    fails: bool
    doubtful: bool  # off by Kupiec's test, though the blocks are too few or too uneven to prove it
    passes: bool  # neither of those, on enough data to have shown a large fault


@dataclass(frozen=True)
class Group:
    """The coverage of some of the outcomes."""

    kind: str
    name: str
    outcomes: int
    coverage: float  # of the 90% band
    tails: list[Tail]
    fails: bool  # any tail does
    passes: bool  # every tail does. With neither, there is too little data to tell


@dataclass(frozen=True)
class Breaches:
    """Tests of one tail of one series, on origins far enough apart that their horizons do not overlap."""

    series: str
    step: int
    level: float
    origins: int
    rate: float
    kupiec: Test
    christoffersen: Test
    fails: bool  # off by over `TOLERANCE`, with a decisive Kupiec p, however ties are counted


@dataclass(frozen=True)
class Stop:
    """How often a level was touched: for a stop order, reaching the price is enough."""

    level: float
    promised: float
    touched: float


@dataclass(frozen=True)
class Calibration:
    """All that is known of the model's coverage."""

    band: tuple[float, float]  # the levels of the 90% band, or of the nearest
    below: list[float]  # the share of outcomes below each level, a tie counting half
    ties: list[float]  # the share equal to each level's quantile
    pit: list[float]  # density between 0, the levels and 1
    groups: list[Group]  # the first holds every outcome
    breaches: list[Breaches]
    stops: list[Stop]  # for the low and high targets


def promised(level: float) -> float:
    """The share of outcomes that should go past the quantile, on the side of its tail."""
    return round(min(level, 1 - level), 12)


def tail_indexes(levels: np.ndarray) -> list[int]:
    """The levels whose breaches are checked: those of the 90% band, and the outermost."""
    return sorted({0, *band(levels), len(levels) - 1})


def calibration(table: ScoreTable, levels: np.ndarray, blocks: np.ndarray, target: str) -> Calibration:
    """Measures the coverage of the model's forecasts. `blocks` numbers each origin's block of time."""
    ranks = table.ranks[table.scored]
    strict, loose = share_below(ranks, len(levels))
    low, high = levels[list(band(levels))].tolist()
    return Calibration(
        band=(low, high),
        below=((strict + loose) / 2).tolist(),
        ties=(loose - strict).tolist(),
        pit=pit_density(ranks, levels).tolist(),
        groups=_groups(table, levels, blocks),
        breaches=list(_breaches(table, levels, len(table.origins["series"].unique()))),
        stops=_stops(target, levels, strict, loose),
    )


def _stops(target: str, levels: np.ndarray, strict: np.ndarray, loose: np.ndarray) -> list[Stop]:
    if target not in ("low", "high"):
        return []
    rates, touched = (levels, loose) if target == "low" else (1 - levels, 1 - strict)
    indexes = dict.fromkeys(nearest(rates, rate) for rate in _STOP_RATES)
    return [Stop(float(levels[i]), round(float(rates[i]), 12), float(touched[i])) for i in indexes]


@dataclass(frozen=True)
class _Grouping:
    kind: str
    names: Sequence[str]
    index: np.ndarray  # into names; broadcasts to [n, H]


def _groupings(table: ScoreTable) -> list[_Grouping]:
    origins, horizon = table.origins, table.scored.shape[1]
    names = origins["series"].unique(maintain_order=True).to_list()
    rank = pl.col("turbulence").fill_nan(0).rank("min") - 1
    series, regime = origins.select(
        pl.col("series").cast(pl.Enum(names)).to_physical(), (rank * len(_REGIMES) // pl.len()).over("series")
    )
    groupings = [
        _Grouping("all", ["all outcomes"], np.zeros((1, 1), int)),
        _Grouping("series", names, series.to_numpy()[:, None]),
        _Grouping("step", [f"step {step + 1}" for step in range(horizon)], np.arange(horizon)),
        _Grouping("regime", [f"{name} regime" for name in _REGIMES], regime.to_numpy()[:, None]),
    ]
    if not origins["zone"].has_nulls():
        zones = origins["zone"].unique(maintain_order=True).to_list()
        zone = origins["zone"].cast(pl.Enum(zones)).to_physical().to_numpy().astype(np.int16)[:, None]
        clock = [f"{half // 2:02}:{half % 2 * 30:02}" for half in range(_HALF_HOURS + 1)]
        for kind, length in _TIMES_OF_DAY.items():
            parts = list(pairwise(clock[::length]))
            hours = [f"{start} to {end} {name}" for name in zones for start, end in parts]
            groupings.append(_Grouping(kind, hours, zone * len(parts) + table.half_hour // length))
    if table.release.any():
        groupings.append(_Grouping("release", ["no release", "across releases"], table.release))
    if table.closure.any():
        groupings.append(_Grouping("closure", ["within a session", "across closures"], table.closure))
    return groupings


def _groups(table: ScoreTable, levels: np.ndarray, blocks: np.ndarray) -> list[Group]:
    """A tail fails when its promise is off by over `TOLERANCE`, and by more than chance explains.

    Ties count for the model there: on a tick grid, a true quantile has the promised rate
    somewhere between the share of outcomes past it and the share on or past it.
    """
    groupings, indexes = _groupings(table), tail_indexes(levels)
    tests = len(indexes) * sum(len(grouping.names) for grouping in groupings)
    ranks, scored = table.ranks[table.scored], table.scored
    inside = ranks.inside(*band(levels))
    events = {i: [np.flatnonzero(e) for e in (ranks.beyond(i, levels[i]), ranks.tied(i))] for i in indexes}
    # Kupiec's test takes outcomes that do not overlap: in a group of many steps, those of the first.
    apart = table.origins["row"].to_numpy()[:, None] % table.bars_ahead == 0
    by_step, first = apart[scored], (apart & (np.arange(scored.shape[1]) == 0))[scored]
    groups = []
    for grouping in groupings:
        shape = (len(grouping.names), blocks.max() + 1)
        cell = np.broadcast_to(grouping.index * shape[1] + blocks[:, None], scored.shape)[scored]
        counts, sample = _tally(cell, shape), by_step if grouping.kind == "step" else first
        total, trials = counts.sum(1), _tally(cell[sample], shape).sum(1)
        covered = ratio(_tally(cell, shape, inside).sum(1), total)
        # Few hits hide how they cluster. The steps of one origin, at least, are never independent.
        origins = np.maximum(total / (1 if grouping.kind == "step" else scored.shape[1]), 1)
        tails = []
        for index, both in events.items():
            level = float(levels[index])
            past, tied = (_tally(cell[at], shape) for at in both)
            sampled = (_tally(cell[at[sample[at]]], shape).sum(1) for at in both)
            decisive = _is_decisive(promised(level), trials, tests, *sampled)
            tails.append(_tails(level, past, tied, counts, origins, ALPHA / tests, decisive))
        for name, count, coverage, *own in zip(grouping.names, total, covered, *tails, strict=True):
            if count:
                fails, passes = any(tail.fails for tail in own), all(tail.passes for tail in own)
                groups.append(Group(grouping.kind, name, int(count), float(coverage), own, fails, passes))
    return groups


def _tally(cell: np.ndarray, shape: tuple[int, int], weights: np.ndarray | None = None) -> np.ndarray:
    return np.bincount(cell, weights, shape[0] * shape[1]).reshape(shape)


def _is_decisive(
    promise: float, trials: np.ndarray, tests: int, past: np.ndarray, tied: np.ndarray
) -> np.ndarray:
    """Whether Kupiec's test rejects a rate that is off by over `TOLERANCE`, however ties are counted."""
    hits = np.clip(promise * trials, past, past + tied)
    off = np.abs(hits - promise * trials) > TOLERANCE * promise * trials
    return off & (kupiec_p_values(hits, trials, promise) < DECISIVE / tests)


def _tails(
    level: float,
    past: np.ndarray,
    tied: np.ndarray,
    counts: np.ndarray,
    origins: np.ndarray,
    alpha: float,
    decisive: np.ndarray,
) -> list[Tail]:
    """One level's tail in each group, from [group, block] counts."""
    promise = promised(level)
    least, most = (ratio(hits.sum(1), counts.sum(1)) for hits in (past, past + tied))
    high, low = least > promise * (1 + TOLERANCE), most < promise * (1 - TOLERANCE)
    fails = high & (rate_interval(past, counts, alpha, origins)[0] > promise)
    fails |= low & (rate_interval(past + tied, counts, alpha, origins)[1] < promise)
    doubtful = decisive & (high | low) & ~fails
    passes = (
        ~fails & ~doubtful & (rate_interval(past, counts, ALPHA, origins)[1] < min(_RULED_OUT * promise, 1))
    )
    columns = (column.tolist() for column in ((least + most) / 2, fails, doubtful, passes))
    return [Tail(level, promise, *values) for values in zip(*columns, strict=True)]


def _breaches(table: ScoreTable, levels: np.ndarray, series_count: int) -> Iterator[Breaches]:
    """Both tests want hits that are 0 or 1, so a seeded coin settles each tie."""
    rng, row = np.random.default_rng(0), table.origins["row"].to_numpy()
    positions = table.origins.with_row_index().group_by("series", maintain_order=True).agg("index")
    steps, indexes = sorted({1, table.scored.shape[1]}), tail_indexes(levels)
    for series, position in zip(positions["series"], positions["index"], strict=True):
        for step in steps:
            at = position.to_numpy()
            at = at[(row[at] % table.bars_ahead[step - 1] == 0) & table.scored[at, step - 1]]
            ranks = table.ranks[at, step - 1]
            for index in indexes if len(at) else ():
                level = float(levels[index])
                past, tied, promise = ranks.beyond(index, level), ranks.tied(index), promised(level)
                hits = past | (tied & (rng.random(len(at)) < 0.5))
                tests = series_count * len(steps) * len(indexes)
                fails = bool(_is_decisive(promise, np.array(len(at)), tests, past.sum(), tied.sum()))
                rate, clustering = kupiec(hits, promise), christoffersen(hits)
                yield Breaches(series, step, level, len(at), float(hits.mean()), rate, clustering, fails)
