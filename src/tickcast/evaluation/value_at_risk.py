"""Backtests of VaR and shortfall, on arrays: breaches, the traffic light and the worst exceptions."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.special import bdtr

from tickcast.data.options import format_time
from tickcast.evaluation.significance import (
    Test,
    christoffersen,
    kupiec,
    rate_interval,
    skill_interval,
    time_blocks,
)
from tickcast.evaluation.skill import ratio
from tickcast.risk.forecasts import Figures
from tickcast.risk.measures import RATES

BASEL_RATE, BASEL_WINDOW = 0.01, 250
_YELLOW, _RED = 0.95, 0.9999  # of the binomial chance of so many exceptions or fewer
_ALL_STEPS = 4  # with more, the first and the last are tested
_EXCEPTIONS = 10


@dataclass(frozen=True)
class RateTest:
    """How the VaR and the shortfall at one rate did. Intervals are of 95%, from blocks of time."""

    rate: float
    breached: float  # the share of losses beyond VaR, a tie counting half
    low: float
    high: float
    kupiec: Test  # as the next, on periods that do not overlap
    christoffersen: Test
    shortfall_ratio: float  # the mean loss beyond VaR, over the mean shortfall stated for those breaches
    shortfall_low: float
    shortfall_high: float


@dataclass(frozen=True)
class TrafficLight:
    """The Basel zone of the 1% VaR, on periods that do not overlap."""

    periods: int
    exceptions: int
    zone: str  # green, yellow, red, or unknown: under 250 periods cannot earn a green


@dataclass(frozen=True)
class StepTest:
    """One step's tests."""

    step: int
    origins: int
    rates: list[RateTest]
    recent: TrafficLight  # the last 250 periods, as the Basel rules have it
    overall: TrafficLight


@dataclass(frozen=True)
class Breach:
    """A loss beyond the 1% VaR. Times are UTC."""

    known_at: str  # when the VaR was stated
    step: int
    time: str  # the stamp of the step's bar
    loss: float
    var: float
    shortfall: float


@dataclass(frozen=True)
class RiskTest:
    """The backtest of one position, or of the portfolio."""

    series: str
    currency: str | None
    steps: list[StepTest]
    worst: list[Breach]  # by the loss beyond VaR; no two overlap


def backtest_risk(figures: Figures, profit: np.ndarray, currency: str | None = None) -> RiskTest:
    """Judges VaR and shortfall on `profit[origin, step]`, NaN where unknown. Riskless times are left out."""
    loss, count = -profit, profit.shape[1]
    scored = ~np.isnan(loss) & ((figures[f"es{BASEL_RATE}"] != 0) | (loss != 0))
    steps = range(count) if count <= _ALL_STEPS else (0, count - 1)
    tests = [_step(figures, loss, step, at) for step in steps if len(at := np.flatnonzero(scored[:, step]))]
    return RiskTest(figures.series, currency, tests, list(_worst(figures, np.where(scored, loss, -np.inf))))


def describe(test: RiskTest) -> str:
    """How the 1% VaR did, in a sentence or two."""
    if not test.steps:
        return f"The {test.series} had no risk with a known outcome, so its VaR is untested."
    basel = RATES.index(BASEL_RATE)
    rates = ", ".join(
        f"{step.rates[basel].breached:.2%} of the time at step {step.step}" for step in test.steps
    )
    zones = [light.zone for step in test.steps for light in (step.recent, step.overall)]
    worst = next(zone for zone in ("red", "yellow", "unknown", "green") if zone in zones)
    light = "too little data to tell" if worst == "unknown" else worst
    return f"The {test.series}'s 1% VaR was breached {rates}. The Basel traffic light, at its worst: {light}."


def traffic_light(exceptions: np.ndarray) -> TrafficLight:
    """The zone of independent boolean `exceptions`. Of 250, up to 4 are green and from 10 on are red."""
    periods, count = len(exceptions), int(exceptions.sum())
    chance = bdtr(count, periods, BASEL_RATE) if count else 0.0
    calm = "green" if periods >= BASEL_WINDOW else "unknown"
    return TrafficLight(periods, count, "red" if chance >= _RED else "yellow" if chance >= _YELLOW else calm)


def _apart(following: np.ndarray) -> list[int]:
    """Rows whose periods do not overlap, given the first row that starts once each has ended."""
    rows, row, after = [], 0, following.tolist()
    while row < len(after):
        rows.append(row)
        row = max(after[row], row + 1)
    return rows


def _step(figures: Figures, losses: np.ndarray, step: int, at: np.ndarray) -> StepTest:
    origin, loss = figures.origin[at], losses[at, step]
    following = origin.searchsorted(figures.times[at, step])
    apart, blocks = (
        _apart(following),
        time_blocks(origin, max(int((following - np.arange(len(at))).max()), 1)),
    )
    coin, tests = np.random.default_rng(0).random(len(at)) < 0.5, []
    for rate in RATES:
        var, shortfall = (figures[f"{name}{rate}"][at, step] for name in ("var", "es"))
        tied = np.isclose(loss, var, rtol=1e-9, atol=0)
        beyond = (loss > var) & ~tied
        weight, hits = beyond + tied / 2, (beyond | (tied & coin))[apart]
        low, high = rate_interval(np.bincount(blocks, weight)[None], np.bincount(blocks)[None], 0.05)
        lost, stated = (np.bincount(blocks, weight * values) for values in (loss, shortfall))
        least, most = skill_interval(lost, stated)  # of 1 - their ratio
        breaches = float(weight.mean()), low.item(), high.item(), kupiec(hits, rate), christoffersen(hits)
        tests.append(RateTest(rate, *breaches, float(ratio(lost.sum(), stated.sum())), 1 - most, 1 - least))
        if rate == BASEL_RATE:
            exceptions = beyond[apart]
    return StepTest(
        step + 1, len(at), tests, traffic_light(exceptions[-BASEL_WINDOW:]), traffic_light(exceptions)
    )


def _worst(figures: Figures, loss: np.ndarray) -> Iterator[Breach]:
    var, shortfall = figures[f"var{BASEL_RATE}"], figures[f"es{BASEL_RATE}"]
    rows, steps = np.nonzero(loss > var + 1e-9 * np.abs(var))
    for _ in range(_EXCEPTIONS):
        if not len(rows):
            return
        worst = (loss[rows, steps] - var[rows, steps]).argmax()
        cell = row, step = rows[worst], steps[worst]
        stated, ended = format_time(figures.known_at[row]), format_time(figures.times[cell])
        yield Breach(
            stated, int(step) + 1, ended, float(loss[cell]), float(var[cell]), float(shortfall[cell])
        )
        apart = (figures.times[rows, steps] <= figures.origin[row]) | (
            figures.origin[rows] >= figures.times[cell]
        )
        rows, steps = rows[apart], steps[apart]
