"""The inputs of a bar, as one incremental update."""

import math

from tickcast.compiled.jit import entry, inline, kernel
from tickcast.compiled.struct import F32, shifted
from tickcast.features import rows
from tickcast.features.bars.state import DAILY, SLOW, BarSeries, blended, closure_gap, slots_of
from tickcast.features.releases import DECAY, added, seek
from tickcast.features.rows import LARGEST, Row, bounded

FIELDS = ("open", "high", "low", "close", "volume")
OPEN, HIGH, LOW, CLOSE, VOLUME = range(len(FIELDS))

# What the running means average. The first three become log ratios; the others are already unitless.
SIGNALS = ("size", "move", "volume", "trend", "skew", "bounce", "position", "flow", "surprise", "still")
_SIZE, _MOVE, _VOLUME, _TREND, _SKEW, _BOUNCE, _POSITION, _FLOW, _SURPRISE, _STILL = range(len(SIGNALS))

BAR_INPUTS = (
    *("return", "previous_return", "move", "size", "position", "upper_wick", "lower_wick", "opening_gap"),
    *("last_direction", "volume", "elapsed", "after_closure", "new_contract", "tick", "profile"),
    *("day_sin", "day_cos", "volatility_level", "week_sin", "week_cos"),
)
_BAR_INPUTS = len(BAR_INPUTS)
_OUTLIER = 25.0  # a bar counts for at most this many usual ones, so that a bad print soon fades
RECENT_RATE = 0.15  # weight of the latest day in each time of day's recent activity


@inline
def _squash(value: float) -> float:
    """Near `value` up to about 2, and never past 6."""
    return value / math.sqrt(1 + value * value / 36)


@entry
def screen(bars: BarSeries, row: Row) -> int:
    """A missing volume is 0."""
    values = row.values
    row.last = values[CLOSE]
    if math.isnan(values[VOLUME]):
        values[VOLUME] = 0.0
    if not abs(values[OPEN]) + abs(values[HIGH]) + abs(values[LOW]) + abs(values[CLOSE]) < LARGEST:
        return rows.NOT_FINITE
    if min(values[OPEN], values[HIGH], values[LOW], values[CLOSE]) < 1 / LARGEST:
        return rows.NOT_POSITIVE
    if values[HIGH] < values[LOW]:
        return rows.INVERTED
    return rows.OK if 0 <= values[VOLUME] < LARGEST else rows.BAD_SIZE


@kernel
def _observe(bars: BarSeries, row: Row) -> None:
    """Take in one bar, and write its measures and its own inputs."""
    season, design, state, bar = bars.season, bars.design, bars.state, row.values
    open, close = bar[OPEN], bar[CLOSE]
    week_slot, day_slot = slots_of(season, row.local)
    profile, volume_profile = 1.0 * season.size_profile[week_slot], 1.0 * season.volume_profile[week_slot]
    gap, end = closure_gap(season, row.elapsed), row.time + season.covers
    begin = end - (row.elapsed if row.elapsed and not gap else season.interval)
    if seek(bars.releases, begin - DECAY, end):  # only what a release adds beyond its usual effect is news
        variance, traded = added(bars.releases, begin, end, False)
        profile = math.sqrt(profile * profile + variance * season.bars_a_minute)
        volume_profile += traded * season.bars_a_minute
    before = open if row.rolled or not state.count else state.close
    start = open if gap else before  # a jump over a closure says little about the bars to come
    above = math.log(max(bar[HIGH], start, open, close) / close) / profile
    below = math.log(close / min(bar[LOW], start, open, close)) / profile
    body, opening = math.log(close / start), math.log(open / before)
    move, jump = body / profile, opening / math.sqrt(profile * profile + gap * gap)
    tick = season.tick / close / profile
    floor = 0.01 * season.typical_size + 0.02 * tick
    measures, whole = row.measures, body + opening if gap else body
    measures[rows.LOW], measures[rows.HIGH] = min(bar[LOW], close), max(bar[HIGH], close)
    measures[rows.SQUARED_RETURN], measures[rows.VOLUME] = whole * whole, bar[VOLUME]

    usual_size = blended(design.size_blends, state.size) + floor
    usual_volume = blended(design.volume_blends, state.volume) + 1e-12
    # A close near zero makes the tick look huge, which must not lift the cap.
    settled = blended(design.size_blends, state.size) + floor * min(close / before, 1.0)
    most = _OUTLIER * (settled if state.count >= 10 else max(settled, season.typical_size))
    size = min((above + below + abs(move)) / 2, most)
    volume = bar[VOLUME] / volume_profile
    if state.volume[SLOW] > 0:
        volume = min(volume, 4 * _OUTLIER * usual_volume)
    state.count += 1
    state.close = close
    plain = 1 / max(state.count, 1)  # a plain mean until there are bars enough for a running one
    for k in range(3):
        rate = max(design.scale_rate[k], plain)
        state.size[k] += rate * (size - state.size[k])
        state.volume[k] += rate * (volume - state.volume[k])
    for k in range(DAILY, design.scale_means):
        rate = min(max(design.scale_rate[k], plain) * volume_profile, 1.0) if state.count > 1 else 1.0
        state.volume[k] += rate * (volume - state.volume[k])
    size_now = blended(design.size_blends, state.size) + floor
    volume_now = blended(design.volume_blends, state.volume) + 1e-12
    size_surprise, volume_surprise = min(size / usual_size, 4) - 1, min(volume / usual_volume, 4) - 1
    state.recent_size[day_slot] += RECENT_RATE * (size_surprise - state.recent_size[day_slot])
    state.recent_volume[day_slot] += RECENT_RATE * (volume_surprise - state.recent_volume[day_slot])

    change = _squash((move + jump if gap else move) / size_now)
    position = (below - above) / (above + below) if above + below > 0 else 0.0
    direction = 1.0 if move > 0 else -1.0 if move < 0 else 0.0
    idle = max(row.elapsed / season.interval - 1, 0.0)
    signals = state.signals
    signals[_SIZE], signals[_MOVE], signals[_VOLUME] = size, min(abs(move), most), volume
    signals[_TREND], signals[_SKEW] = change, change * abs(change) / 2
    signals[_BOUNCE], signals[_POSITION] = change * state.last_return, position
    signals[_FLOW], signals[_SURPRISE] = direction * (1 + volume_surprise) / 2, abs(size_surprise) - 0.4
    signals[_STILL] = 1.0 if move == 0 or idle > 0 else 0.0
    state.direction = direction or state.direction

    out = row.past  # in the order of BAR_INPUTS
    out[0], out[1] = change, state.last_return
    out[2] = math.sqrt(abs(change)) * 2 - 1.5
    out[3] = 2 * math.log(size / size_now + 0.1)
    out[4] = 1.5 * position
    out[5], out[6] = 2 * _squash(above / size_now) - 1, 2 * _squash(below / size_now) - 1
    out[7] = 2 * _squash(jump / size_now)
    out[8] = state.direction
    out[9] = 1.5 * math.log(volume / volume_now + 0.05) if state.volume[SLOW] > 0 else 0.0
    out[10] = 2 * idle / (1 + idle)
    out[11], out[12] = 2.0 if gap else 0.0, 2.0 * row.rolled
    out[13] = 4 * tick / (tick + size_now) - 1
    out[14] = 1.5 * season.log_size_profile[week_slot]
    out[15], out[16] = design.day_sin[week_slot], design.day_cos[week_slot]
    out[17] = min(max(math.log(size_now / season.typical_size), -1.5), 1.5)
    out[18], out[19] = 0.5 * design.week_sin[week_slot], 0.5 * design.week_cos[week_slot]
    for k in range(_BAR_INPUTS):
        out[k] = bounded(out[k])
    state.last_return = change
    bars.range_volatility, bars.volume = size_now, volume_now


@kernel
def _average(bars: BarSeries, out: F32) -> None:
    """Move each running mean, and write it as an input."""
    design, state, size, volume = bars.design, bars.state, bars.range_volatility, bars.volume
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


@entry
def update(bars: BarSeries, row: Row) -> int:
    """Take in a bar."""
    _observe(bars, row)
    _average(bars, shifted(row.past, _BAR_INPUTS))
    row.tick = bars.season.tick
    return rows.ORIGIN | rows.ENCODED | rows.TRACKED
