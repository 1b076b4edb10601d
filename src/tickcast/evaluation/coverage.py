"""Whether outcomes pass the model's quantiles as often as promised: overall, and in groups."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from tickcast.data.options import DAY, HOUR, is_step
from tickcast.evaluation.ledger import Ledger
from tickcast.evaluation.scores import band, nearest, pit_density, share_below
from tickcast.evaluation.significance import Test, christoffersen, kupiec, rate_interval
from tickcast.evaluation.skill import ratio

ALPHA = 0.05  # the chance that a calibrated model has any group named
TOLERANCE = 0.2  # a tail may miss its promised rate by this share of it
_HOURS = 3  # in a time-of-day group
_REGIMES = ("calm", "normal", "turbulent")
_STOP_RATES = (0.01, 0.05, 0.1)


@dataclass(frozen=True)
class Tail:
    """How often outcomes went past one quantile, on the side of its tail."""

    level: float
    promised: float
    rate: float  # a tie counts half
    fails: bool


@dataclass(frozen=True)
class Group:
    """The coverage of some of the outcomes."""

    kind: str
    name: str
    outcomes: int
    coverage: float  # of the 90% band
    tails: list[Tail]
    fails: bool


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


def calibration(
    ledger: Ledger, levels: np.ndarray, blocks: np.ndarray, target: str, interval: int
) -> Calibration:
    """Measures the coverage of the model's forecasts. `blocks` numbers each origin's block of time."""
    ranks = ledger.ranks[ledger.scored]
    strict, loose = share_below(ranks, len(levels))
    low, high = levels[list(band(levels))].tolist()
    return Calibration(
        band=(low, high),
        below=((strict + loose) / 2).tolist(),
        ties=(loose - strict).tolist(),
        pit=pit_density(ranks, levels).tolist(),
        groups=_groups(ledger, levels, blocks, interval),
        breaches=list(_breaches(ledger, levels)),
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


def _groupings(ledger: Ledger, interval: int) -> list[_Grouping]:
    origins, horizon = ledger.origins, ledger.scored.shape[1]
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
    if interval < DAY and not is_step(origins["origin"][0]):
        hours = [f"{hour:02}:00 to {hour + _HOURS:02}:00 UTC" for hour in range(0, 24, _HOURS)]
        part = origins["origin"].to_numpy() % DAY // (_HOURS * HOUR)
        groupings.append(_Grouping("time of day", hours, part[:, None]))
    if ledger.closure.any():
        groupings.append(_Grouping("closure", ["within a session", "across closures"], ledger.closure))
    return groupings


def _groups(ledger: Ledger, levels: np.ndarray, blocks: np.ndarray, interval: int) -> list[Group]:
    """A tail fails when its promise is off by over `TOLERANCE`, and by more than chance explains.

    Ties count for the model there: on a tick grid, a true quantile has the promised rate
    somewhere between the share of outcomes past it and the share on or past it.
    """
    groupings, indexes = _groupings(ledger, interval), tail_indexes(levels)
    alpha = ALPHA / len(indexes) / sum(len(grouping.names) for grouping in groupings)
    ranks = ledger.ranks[ledger.scored]
    inside = ranks.inside(*band(levels))
    events = {i: (ranks.beyond(i, levels[i]), ranks.tied(i)) for i in indexes}
    groups = []
    for grouping in groupings:
        shape = (len(grouping.names), blocks.max() + 1)
        cell = np.broadcast_to(grouping.index * shape[1] + blocks[:, None], ledger.scored.shape)[
            ledger.scored
        ]
        counts = _tally(cell, shape)
        total = counts.sum(1)
        covered = ratio(_tally(cell, shape, inside).sum(1), total)
        tails = [
            _tails(float(levels[i]), _tally(cell[past], shape), _tally(cell[tied], shape), counts, alpha)
            for i, (past, tied) in events.items()
        ]
        for name, count, coverage, *own in zip(grouping.names, total, covered, *tails, strict=True):
            if count:
                fails = any(tail.fails for tail in own)
                groups.append(Group(grouping.kind, name, int(count), float(coverage), own, fails))
    return groups


def _tally(cell: np.ndarray, shape: tuple[int, int], weights: np.ndarray | None = None) -> np.ndarray:
    return np.bincount(cell, weights, shape[0] * shape[1]).reshape(shape)


def _tails(level: float, past: np.ndarray, tied: np.ndarray, counts: np.ndarray, alpha: float) -> list[Tail]:
    """One level's tail in each group, from [group, block] counts."""
    promise = promised(level)
    least, most = (ratio(hits.sum(1), counts.sum(1)) for hits in (past, past + tied))
    often = (least > promise * (1 + TOLERANCE)) & (rate_interval(past, counts, alpha)[0] > promise)
    seldom = (most < promise * (1 - TOLERANCE)) & (rate_interval(past + tied, counts, alpha)[1] < promise)
    rates, fails = ((least + most) / 2).tolist(), (often | seldom).tolist()
    return [Tail(level, promise, *values) for values in zip(rates, fails, strict=True)]


def _breaches(ledger: Ledger, levels: np.ndarray) -> Iterator[Breaches]:
    """Both tests want hits that are 0 or 1, so a seeded coin settles each tie."""
    rng, row = np.random.default_rng(0), ledger.origins["row"].to_numpy()
    positions = ledger.origins.with_row_index().group_by("series", maintain_order=True).agg("index")
    for series, position in zip(positions["series"], positions["index"], strict=True):
        for step in sorted({1, ledger.scored.shape[1]}):
            at = position.to_numpy()
            at = at[(row[at] % step == 0) & ledger.scored[at, step - 1]]
            ranks = ledger.ranks[at, step - 1]
            for index in tail_indexes(levels) if len(at) else ():
                level = float(levels[index])
                hits = ranks.beyond(index, level) | (ranks.tied(index) & (rng.random(len(at)) < 0.5))
                tests = kupiec(hits, promised(level)), christoffersen(hits)
                yield Breaches(series, step, level, len(at), float(hits.mean()), *tests)
