"""What a stream notes of each series as it goes: its rows, its last forecast, and how its forecasts fared.

Nothing here bears on a forecast. Outcomes are those of the first step, of one origin at a time, so that none
overlaps another. They are held against the quantiles as served, where a tie breaches nothing.

The alarm is Page's CUSUM test on the band nearest to 90%. Each outcome adds its log likelihood ratio of a
failing band to a sound one, and the sum stays between 0 and a limit. The alarm is raised at the limit, and
lifted at 0.
"""

import math
from collections.abc import Sequence

import numpy as np

from tickcast.compiled.jit import inline, kernel
from tickcast.compiled.struct import F32, F64, I64, Struct, shifted
from tickcast.features.featurizer import Featurizer
from tickcast.features.rows import Row
from tickcast.features.units import Units
from tickcast.serving.recent import Ring, keep_row, mid_at, ring_rows
from tickcast.serving.run import FORECAST, LEARNS, Run

WINDOW = 1000  # outcomes
# A scored outcome: itself and its pinball loss in the network's units, and the quantiles to each side.
OUTCOME, LOSS, UNDER, OVER = range(4)
_SCORES = 4
FAILURES = ("too narrow", "too wide")
_NARROW, _WIDE = range(len(FAILURES))
_ODDS = (4.0, 1 / 8)  # of a miss under each failure, over those that were promised
_LIMITS = (15.0, 30.0)
_LARGEST = 50.0  # in the network's units: one absurd outcome must not decide the loss of a whole window
_TIE = 1e-12
_NONE = -1


def central_band(levels: Sequence[float]) -> tuple[int, int]:
    """The places of the levels nearest to 5% and 95%."""
    low, high = (int(np.abs(np.array(levels) - level).argmin()) for level in (0.05, 0.95))
    return low, high


class Scoring(Struct):
    """The constants that all series share."""

    units: Units
    level: F64  # [level]
    low: int  # the band's places among the levels
    high: int
    evidence: F64  # [failure, missed]
    interval: int  # 0 for ticks
    offset: int  # of the first step
    until: int  # origins before it were fitted on
    window: int
    rows: int  # of a ring

    @classmethod
    def of(cls, featurizer: Featurizer, levels: Sequence[float], lookback: int, until: int) -> Scoring:
        """For a model with these levels."""
        (low, high), rows = central_band(levels), ring_rows(featurizer, lookback)
        promised, odds = 1 - (levels[high] - levels[low]), np.array(_ODDS)[:, None]
        return cls(
            units=Units.of(featurizer.targets, featurizer.horizon, len(levels)),
            level=np.array(levels, np.float64),
            low=low,
            high=high,
            evidence=np.log(odds ** np.arange(2) / (1 + (odds - 1) * promised)) * (low < high),
            interval=featurizer.interval,
            offset=featurizer.offsets[0],
            until=until,
            window=min(WINDOW, rows),
            rows=rows,
        )


class Counts(Struct):
    """Totals, which outlast a change of model."""

    rows: int
    doubted: int
    missed: int
    alarms: int


class Health(Struct):
    """All else that changes."""

    time: int  # of the last row
    skipped: int  # rows that the latest gap missed
    latest: F64  # [target, step, level]: the last forecast,
    latest_due: int  # and the time of its first step
    awaited: int  # the place, among the origins that wait for outcomes, of the one to be scored next
    due: int  # the time of its first step
    served: F64  # [target, level]: that step
    center: F64  # [target], as the next two
    unit: F64
    scored: I64
    scores: F32  # [target, outcome in a ring, score]
    cusum: F64  # [target, failure], as the next
    failing: I64


class Monitor(Struct):
    """One series' notes."""

    scoring: Scoring
    ring: Ring
    counts: Counts
    health: Health
    news: int  # 1 if an alarm has been raised or lifted, and nobody told

    @classmethod
    def start(cls, scoring: Scoring, featurizer: Featurizer) -> Monitor:
        """Before the first row."""
        targets, horizon, levels = scoring.units.count, scoring.units.horizon, scoring.units.levels
        health = Health.blank(
            latest=np.zeros((targets, horizon, levels)),
            awaited=_NONE,
            served=np.zeros((targets, levels)),
            center=np.zeros(targets),
            unit=np.ones(targets),
            scored=np.zeros(targets, np.int64),
            scores=np.zeros((targets, scoring.window, _SCORES), np.float32),
            cusum=np.zeros((targets, len(FAILURES))),
            failing=np.zeros((targets, len(FAILURES)), np.int64),
        )
        ring = Ring.start(featurizer, scoring.rows)
        return cls(scoring=scoring, ring=ring, counts=Counts.blank(), health=health, news=0)


@inline
def note_row(monitor: Monitor, row: Row, suspect: int) -> None:
    """Count and keep a row that is being taken."""
    counts, health, interval = monitor.counts, monitor.health, monitor.scoring.interval
    keep_row(monitor.ring, row)
    counts.rows, counts.doubted = counts.rows + 1, counts.doubted + suspect
    if interval:
        if row.time <= health.time:  # the gap was only a wrong stamp
            counts.missed, health.skipped = max(counts.missed - health.skipped, 0), 0
        if row.skipped:
            health.skipped = row.skipped // interval
            counts.missed += health.skipped
        health.time = row.time


@inline
def _is_scored(scoring: Scoring, flags: int, due: int) -> bool:
    return flags & LEARNS > 0 if scoring.interval else due - scoring.offset >= scoring.until


@kernel
def _note_forecast(monitor: Monitor, run: Run, at: int) -> None:
    """Keep an origin's forecast, and await its outcome unless another is awaited."""
    health, units, origins = monitor.health, monitor.scoring.units, run.origins
    size = units.horizon * units.levels
    quantiles, latest = shifted(run.quantiles, at * units.count * size), health.latest
    for k in range(units.count * size):
        latest[k] = quantiles[k]
    health.latest_due = origins.times[at * units.horizon]
    if health.awaited == _NONE and _is_scored(monitor.scoring, run.flags[at], health.latest_due):
        health.awaited, health.due = run.slot[at] if monitor.scoring.interval else 0, health.latest_due
        for t in range(units.count):
            first = at * units.horizon * units.count + t
            health.center[t] = origins.center[first]
            health.unit[t] = origins.scale[first] * (origins.center[first] if units.targets[t].logs else 1.0)
            for k in range(units.levels):
                health.served[t * units.levels + k] = quantiles[t * size + k]


@inline
def note_origin(monitor: Monitor, run: Run, at: int) -> None:
    """Take one of a run's origins, once it has been served."""
    health, scoring = monitor.health, monitor.scoring
    if scoring.interval and run.slot[at] == health.awaited:  # the one that had this place got no outcome
        health.awaited = _NONE
    if not run.flags[at] & FORECAST:
        return
    # Calibration follows few of the ticks' forecasts, or none, so their outcomes are read from the ring.
    if not scoring.interval and health.awaited != _NONE:
        now, origin = (
            run.origins.times[at * scoring.units.horizon] - scoring.offset,
            health.due - scoring.offset,
        )
        if now > health.due:
            _score(monitor, 0, mid_at(monitor.ring, origin, health.due))
        if not origin <= now <= health.due:
            health.awaited = _NONE
    _note_forecast(monitor, run, at)


@inline
def _test(monitor: Monitor, target: int, failure: int, missed: bool) -> None:
    health, at, limit = monitor.health, target * len(FAILURES) + failure, _LIMITS[failure]
    total = min(max(health.cusum[at] + monitor.scoring.evidence[2 * failure + missed], 0.0), limit)
    health.cusum[at] = total
    if total == (0.0 if health.failing[at] else limit):
        health.failing[at], monitor.news = total > 0, 1
        monitor.counts.alarms += total > 0


@kernel
def _score(monitor: Monitor, target: int, outcome: float) -> None:
    health, scoring, levels = monitor.health, monitor.scoring, monitor.scoring.units.levels
    if math.isnan(outcome) or not health.unit[target] > 0:
        return
    served, level, center = shifted(health.served, target * levels), scoring.level, health.center[target]
    tie, reach = _TIE * abs(outcome), _LARGEST * health.unit[target]
    bounded, loss, under, over = min(max(outcome, center - reach), center + reach), 0.0, 0, 0
    for k in range(levels):
        error = bounded - served[k]
        loss += max(level[k] * error, (level[k] - 1) * error)
        under, over = under + (served[k] < outcome - tie), over + (served[k] > outcome + tie)
    place = target * scoring.window + health.scored[target] % scoring.window
    out, unit = shifted(health.scores, place * _SCORES), health.unit[target]
    out[OUTCOME], out[LOSS], out[UNDER], out[OVER] = (bounded - center) / unit, loss / unit, under, over
    health.scored[target] += 1
    # A tie with an edge of the band is evidence of neither failure.
    _test(monitor, target, _NARROW, under > scoring.high or over >= levels - scoring.low)
    _test(monitor, target, _WIDE, under <= scoring.low or over < levels - scoring.high)


@inline
def note_outcome(monitor: Monitor, slot: int, column: int, outcome: float) -> None:
    """Score an outcome, in its target's units, if it is the awaited one. NaN is masked."""
    health, targets = monitor.health, monitor.scoring.units.count
    if slot == health.awaited and column < targets and monitor.scoring.interval:
        _score(monitor, column, outcome)
        if column == targets - 1:
            health.awaited = _NONE
