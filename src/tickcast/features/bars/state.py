"""What a series of bars remembers, and its fitted constants, as compiled code reads them.

A bar's *range volatility* is the mean of its true range and its absolute return, in logs; the inputs'
names call it `size`. It, returns and volumes are divided by their time-of-week profile first, so that
running means compare like with like.
"""

from tickcast.compiled.jit import inline
from tickcast.compiled.struct import F32, F64, I64, Struct
from tickcast.data.options import DAY, HOUR
from tickcast.features.clock import is_closure

FAST, MEDIUM, SLOW = range(3)  # the running means behind the scale
CLOSURE_KINDS = (6 * HOUR, 30 * HOUR)  # up to these: a halt, a night or holiday; beyond: a weekend


class Season(Struct):
    """A series' fitted constants. The week is cut into slots: minutes, bars if longer, or days."""

    interval: int
    slot_length: int
    day_slots: int
    tick: float
    typical_size: float
    size_profile: F32  # [week slot]
    log_size_profile: F32
    volume_profile: F32
    log_volume_profile: F32
    gaps: F64  # [kind of closure]: the jump's scale, in slow range volatilities


class Design(Struct):
    """What all series share: which running means there are, and tables that spare a call to libm."""

    means: int
    signal: I64  # [mean]
    rate: F64  # [mean]
    gain: F64  # [mean]
    scale_rate: F64  # [FAST, MEDIUM, SLOW]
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
    volume: F64  # likewise
    signals: F64  # [signal], of the last bar
    means: F64  # [mean]
    recent_size: F32  # [day slot]: how far it ran above its profile on the last days
    recent_volume: F32


class BarSeries(Struct):
    """One series."""

    season: Season
    design: Design
    state: BarState
    range_volatility: float  # the blends of the running means, after the row in hand
    volume: float


@inline
def slots_of(season: Season, local: int) -> tuple[int, int]:
    """The slots of a local time in the week and in the day."""
    day = local // DAY
    slot = int((local - day * DAY) / season.slot_length)
    return day % 7 * season.day_slots + slot, slot


@inline
def closure_gap(season: Season, elapsed: int) -> float:
    """The scale of the jump between bars this far apart, or 0 if the market stayed open."""
    if not is_closure(elapsed, season.interval):
        return 0.0
    missing = elapsed - season.interval
    return season.gaps[(missing > CLOSURE_KINDS[0]) + (missing > CLOSURE_KINDS[1])]
