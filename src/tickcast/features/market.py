"""The inputs and target scale of market bars, as one incremental update.

A bar's *size* is the mean of its true range and its absolute return, in logs. Sizes, returns and volumes
are divided by their time-of-week profile first, so running means compare like with like.
"""

import math

from tickcast.compiled.jit import entry, inline, kernel
from tickcast.compiled.struct import F32, F64, I64, Struct, shifted
from tickcast.data.options import DAY, HOUR
from tickcast.data.schedule import CLOSURE
from tickcast.features.rows import VOLATILITY, VOLUME, Rows, bounded

# What the running means average. The first three become log ratios; the others are already unitless.
SIGNALS = ("size", "move", "volume", "trend", "skew", "bounce", "position", "flow", "surprise", "still")
_SIZE, _MOVE, _VOLUME, _TREND, _SKEW, _BOUNCE, _POSITION, _FLOW, _SURPRISE, _STILL = range(len(SIGNALS))
FAST, MEDIUM, SLOW = range(3)  # the means behind the scale itself
CLOSURE_KINDS = (6 * HOUR, 30 * HOUR)  # up to these: a halt, a night or holiday; beyond: a weekend

BAR_INPUTS = (
    *("return", "previous_return", "move", "size", "position", "upper_wick", "lower_wick", "opening_gap"),
    *("last_direction", "volume", "elapsed", "after_closure", "new_contract", "tick", "profile"),
    *("day_sin", "day_cos", "volatility_level", "week_sin", "week_cos"),
)
KNOWN_INPUTS = (
    *("step", "profile_ahead", "step_profile", "recent_size", "step_volume_profile", "recent_volume"),
    *("closure_share", "step_tick", "step_day_sin", "step_day_cos"),
)
_OUTLIER = 25.0  # a bar counts for at most this many usual ones, so that a bad print soon fades
RECENT_RATE = 0.15  # weight of the latest day in each time of day's recent activity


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
    gaps: F64  # [kind of closure]: the jump's scale, in slow sizes


class Design(Struct):
    """What all series share: which running means are inputs, and tables that spare a call to libm."""

    target: int
    bar_inputs: int  # the first so many of BAR_INPUTS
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


class MarketState(Struct):
    """All that a series remembers."""

    count: int
    close: float
    last_return: float
    direction: float
    size: F64  # [FAST, MEDIUM, SLOW]
    volume: F64  # likewise
    signals: F64  # [signal], of the last bar
    means: F64  # [mean]
    recent_size: F32  # [day slot]: how far it ran above its profile on the last days
    recent_volume: F32


class Market(Struct):
    """One series."""

    season: Season
    design: Design
    state: MarketState


@inline
def _slot(season: Season, local: int) -> tuple[int, int]:
    """The slots of a local time in the week and in the day."""
    day = local // DAY
    slot = int((local - day * DAY) / season.slot_length)
    return day % 7 * season.day_slots + slot, slot


@inline
def _gap(season: Season, elapsed: int) -> float:
    missing = elapsed - season.interval
    if missing <= CLOSURE:
        return 0.0
    return season.gaps[(missing > CLOSURE_KINDS[0]) + (missing > CLOSURE_KINDS[1])]


@inline
def _blend(means: F64, floor: float) -> float:
    return 0.45 * means[FAST] + 0.35 * means[MEDIUM] + 0.2 * means[SLOW] + floor


@inline
def _squash(value: float) -> float:
    """Near `value` up to about 2, and never past 6."""
    return value / math.sqrt(1 + value * value / 36)


@kernel
def _observe(market: Market, rows: Rows, i: int, out: F32) -> tuple[float, float]:
    """Take in one bar, write its own inputs, and return the usual size and volume from now on."""
    season, design, state = market.season, market.design, market.state
    open, close = rows.open[i], rows.close[i]
    week_slot, day_slot = _slot(season, rows.local[i])
    profile, gap = season.size_profile[week_slot], _gap(season, rows.elapsed[i])
    before = open if rows.rolled[i] or not state.count else state.close
    start = open if gap else before  # a jump over a closure says little about the bars to come
    above = math.log(max(rows.high[i], start, open, close) / close) / profile
    below = math.log(close / min(rows.low[i], start, open, close)) / profile
    move = math.log(close / start) / profile
    jump = math.log(open / before) / math.sqrt(profile * profile + gap * gap)
    tick = season.tick / close / profile
    floor = 0.01 * season.typical_size + 0.02 * tick

    usual_size, usual_volume = _blend(state.size, floor), _blend(state.volume, 1e-12)
    most = _OUTLIER * (usual_size if state.count >= 10 else max(usual_size, season.typical_size))
    size = min((above + below + abs(move)) / 2, most)
    volume = rows.volume[i] / season.volume_profile[week_slot]
    if state.volume[SLOW] > 0:
        volume = min(volume, 4 * _OUTLIER * usual_volume)
    state.count += 1
    state.close = close
    plain = 1 / max(state.count, 1)  # a plain mean until there are bars enough for a running one
    for k in range(3):
        rate = max(design.scale_rate[k], plain)
        state.size[k] += rate * (size - state.size[k])
        state.volume[k] += rate * (volume - state.volume[k])
    size_now, volume_now = _blend(state.size, floor), _blend(state.volume, 1e-12)
    size_surprise, volume_surprise = min(size / usual_size, 4) - 1, min(volume / usual_volume, 4) - 1
    state.recent_size[day_slot] += RECENT_RATE * (size_surprise - state.recent_size[day_slot])
    state.recent_volume[day_slot] += RECENT_RATE * (volume_surprise - state.recent_volume[day_slot])

    change = _squash((move + jump if gap else move) / size_now)
    position = (below - above) / (above + below) if above + below > 0 else 0.0
    direction = 1.0 if move > 0 else -1.0 if move < 0 else 0.0
    idle = max(rows.elapsed[i] / season.interval - 1, 0.0)
    signals = state.signals
    signals[_SIZE], signals[_MOVE], signals[_VOLUME] = size, min(abs(move), most), volume
    signals[_TREND], signals[_SKEW] = change, change * abs(change) / 2
    signals[_BOUNCE], signals[_POSITION] = change * state.last_return, position
    signals[_FLOW], signals[_SURPRISE] = direction * (1 + volume_surprise) / 2, abs(size_surprise) - 0.4
    signals[_STILL] = 1.0 if move == 0 or idle > 0 else 0.0
    state.direction = direction or state.direction

    values = (  # in the order of BAR_INPUTS
        change,
        state.last_return,
        math.sqrt(abs(change)) * 2 - 1.5,
        2 * math.log(size / size_now + 0.1),
        1.5 * position,
        2 * _squash(above / size_now) - 1,
        2 * _squash(below / size_now) - 1,
        2 * _squash(jump / size_now),
        state.direction,
        1.5 * math.log(volume / volume_now + 0.05) if state.volume[SLOW] > 0 else 0.0,
        2 * idle / (1 + idle),
        2.0 if gap else 0.0,
        2.0 * rows.rolled[i],
        4 * tick / (tick + size_now) - 1,
        1.5 * season.log_size_profile[week_slot],
        1.0 * design.day_sin[week_slot],
        1.0 * design.day_cos[week_slot],
        min(max(math.log(size_now / season.typical_size), -1.5), 1.5),
        0.5 * design.week_sin[week_slot],
        0.5 * design.week_cos[week_slot],
    )
    for k in range(design.bar_inputs):
        out[k] = bounded(values[k])
    state.last_return = change
    return size_now, volume_now


@kernel
def _average(design: Design, state: MarketState, size: float, volume: float, out: F32) -> None:
    """Move each running mean, and write it as an input."""
    plain = 1 / max(state.count, 1)
    for k in range(design.means):
        signal = design.signal[k]
        rate = max(design.rate[k], plain) if signal <= _VOLUME else design.rate[k]
        state.means[k] += rate * (state.signals[signal] - state.means[k])
        value = state.means[k]
        if signal <= _VOLUME:
            ratio = value / (volume if signal == _VOLUME else size if signal == _SIZE else 0.7 * size)
            value = (ratio - 1) / (ratio + 1)  # half the log near 1, bounded, and far cheaper
        out[k] = bounded(value * design.gain[k])


@kernel
def _look_ahead(market: Market, rows: Rows, i: int, size: float, volume: float) -> None:
    """Write each step's known inputs, center and scale."""
    season, design, state = market.season, market.design, market.state
    profile_now = season.size_profile[_slot(season, rows.local[i])[0]]
    tick, slow = season.tick / rows.close[i], state.size[SLOW] / size
    variance = gap_variance = recent = 0.0
    time = rows.time[i]
    for step in range(rows.horizon):
        at = i * rows.horizon + step
        week_slot, day_slot = _slot(season, rows.local_times[at])
        profile, gap = 1.0 * season.size_profile[week_slot], _gap(season, rows.times[at] - time) * slow
        time = rows.times[at]
        variance += profile * profile
        gap_variance += gap * gap
        recent += state.recent_size[day_slot] * profile * profile
        scale = size * math.sqrt(variance + gap_variance)
        ahead = variance / (profile_now * profile_now * (step + 1))

        out = shifted(rows.future, at * rows.known_width)  # in the order of KNOWN_INPUTS
        out[0] = design.step[step]
        out[1] = 4 * (ahead - 1) / (ahead + 1)
        out[2] = 1.5 * season.log_size_profile[week_slot]
        out[3] = bounded(6 * recent / variance)
        out[4] = bounded(season.log_volume_profile[week_slot] - 2 * season.log_size_profile[week_slot])
        out[5] = bounded(3 * state.recent_volume[day_slot])
        out[6] = 2 * gap_variance / (variance + gap_variance)
        out[7] = 4 * tick / (tick + scale) - 0.5
        out[8], out[9] = design.day_sin[week_slot], design.day_cos[week_slot]
        rows.center[at] = rows.close[i] if design.target < VOLATILITY else 0.0
        rows.scale[at] = volume * season.volume_profile[week_slot] if design.target == VOLUME else scale


@entry
def update_market(market: Market, rows: Rows, count: int) -> None:
    """Take in `count` admitted bars."""
    for i in range(count):
        out = shifted(rows.historical, i * rows.width)
        size, volume = _observe(market, rows, i, out)
        _average(market.design, market.state, size, volume, shifted(out, market.design.bar_inputs))
        _look_ahead(market, rows, i, size, volume)
