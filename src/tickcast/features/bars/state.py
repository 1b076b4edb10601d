"""What a series of bars remembers, and its fitted constants, as compiled code reads them.

A bar's *range volatility* is the mean of its true range and its absolute return, in logs; the inputs'
names call it `size`. It, returns and volumes are divided by their time-of-week profile first, so that
running means compare like with like.
"""

from tickcast.compiled.jit import inline
from tickcast.compiled.struct import F32, F64, I64, Struct
from tickcast.data.options import DAY, HOUR
from tickcast.data.schedule import Timetable
from tickcast.features.clock import is_closure
from tickcast.features.releases import Releases

FAST, MEDIUM, SLOW = range(3)  # the running means behind the scale
# Far steps have two more of volume, where a bar counts by its usual volume: a night says little of a day.
DAILY, WEEKLY = range(3, 5)
MEANS = 5
# The means' weights in the level that a bar is expected at, by how many bars ahead it lies at most.
NEAR = 30
BLEND_UNTIL = (NEAR, 90, 270, 1 << 62)
SIZE_BLENDS = ((0.45, 0.35, 0.2), (0.35, 0.22, 0.43), (0.2, 0.15, 0.65), (0.08, 0.02, 0.9))
VOLUME_BLENDS = (
    (*SIZE_BLENDS[0], 0, 0),
    (0.25, 0.26, 0, 0.31, 0.18),
    (0.09, 0.22, 0, 0.38, 0.31),
    (0.03, 0.1, 0, 0.42, 0.45),
)
HALT = 0
CLOSURE_KINDS = (6 * HOUR, 30 * HOUR)  # up to these: a halt, a night or holiday; beyond: a weekend


class Season(Struct):
    """A series' fitted constants. The week is cut into slots: minutes, bars if longer, or days."""

    table: Timetable
    interval: int
    covers: int  # events up to this long after a bar's stamp belong to it
    bars_a_minute: float
    slot_length: int
    day_slots: int
    tick: float
    typical_size: float
    size_profile: F32  # [week slot]
    log_size_profile: F32
    volume_profile: F32
    log_volume_profile: F32
    summed_variance: F64  # [week slot + 1]: the squared size profile of all earlier slots
    summed_volume: F64
    gaps: F64  # [kind of closure]: the jump's scale, in slow range volatilities


class Design(Struct):
    """What all series share: which running means there are, and tables that spare a call to libm."""

    means: int
    signal: I64  # [mean]
    rate: F64  # [mean]
    gain: F64  # [mean]
    scale_means: int  # of volume
    scale_rate: F64  # [FAST ... WEEKLY]
    blend_until: I64  # [blend]
    size_blends: F64  # [blend, FAST ... SLOW]
    volume_blends: F64  # [blend, FAST ... WEEKLY]
    offsets: I64  # [step]
    step: F32  # [step]
    day_sin: F32  # [week slot], and so on
    day_cos: F32
    week_sin: F32
    week_cos: F32


class BarState(Struct):
    """All that a series remembers."""

    count: int
    close: float
    last_return: float
    direction: float
    size: F64  # [FAST, MEDIUM, SLOW]: of the range volatility
    volume: F64  # likewise, and for far steps DAILY and WEEKLY
    signals: F64  # [signal], of the last bar
    means: F64  # [mean]
    recent_size: F32  # [day slot]: how far it ran above its profile on the last days
    recent_volume: F32


class Totals(Struct):
    """Scratch: sums over the bars from an origin up to `time`, in units of the origin's levels."""

    time: int
    bars: int
    profile: float  # of the squared size profile alone
    recent: float  # of that, times the slot's recent size
    variance: float
    gap_variance: float
    halt_variance: float  # the part of that from halts
    volume: float
    # The blend in force, and the levels that it gives.
    blend: int
    variance_level: float
    volume_level: float


class BarSeries(Struct):
    """One series."""

    season: Season
    design: Design
    releases: Releases
    state: BarState
    totals: Totals
    range_volatility: float  # the blends of the running means, after the row in hand
    volume: float


@inline
def blended(weights: F64, means: F64) -> float:
    """A level, from the running means."""
    return weights[FAST] * means[FAST] + weights[MEDIUM] * means[MEDIUM] + weights[SLOW] * means[SLOW]


@inline
def slots_of(season: Season, local: int) -> tuple[int, int]:
    """The slots of a local time in the week and in the day."""
    day = local // DAY
    slot = int((local - day * DAY) / season.slot_length)
    return day % 7 * season.day_slots + slot, slot


@inline
def closure_kind(season: Season, elapsed: int) -> int:
    """The kind of a closure between bars this far apart."""
    missing = elapsed - season.interval
    return (missing > CLOSURE_KINDS[0]) + (missing > CLOSURE_KINDS[1])


@inline
def closure_gap(season: Season, elapsed: int) -> float:
    """The scale of the jump between bars this far apart, or 0 if the market stayed open."""
    return season.gaps[closure_kind(season, elapsed)] if is_closure(elapsed, season.interval) else 0.0
