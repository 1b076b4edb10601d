"""The scale of each step ahead of a bar, and the step's known inputs.

scale² = sum of level² * (profile² + release variance) over the bars up to the step, + gap² of each closure.
The bars between two steps are summed a stretch at a time, so a far step costs little more than a near one.
"""

import math

from tickcast.compiled.jit import entry, inline, kernel
from tickcast.compiled.struct import F64, shifted
from tickcast.data.options import DAY
from tickcast.data.schedule import next_stamp
from tickcast.features.bars.state import (
    HALT,
    MEANS,
    SLOW,
    BarSeries,
    Season,
    Totals,
    blended,
    closure_gap,
    closure_kind,
    slots_of,
)
from tickcast.features.releases import DECAY, added, seek
from tickcast.features.rows import MOVE_SCALE, TOTAL_VOLUME_SCALE, VOLUME_SCALE, Row, bounded
from tickcast.features.steps import stretch_end

STEP_INPUTS = (
    *("step", "profile_ahead", "step_profile", "recent_size", "step_volume_profile", "recent_volume"),
    *("closure_share", "step_tick", "step_day_sin", "step_day_cos", "halt_share"),
)
_SAMPLES = 4  # slots of a stretch whose recent size stands for all of it


@inline
def _restart(totals: Totals, origin: int) -> None:
    totals.time, totals.bars, totals.blend = origin, 0, 0
    totals.profile = totals.recent = totals.variance = totals.gap_variance = totals.halt_variance = (
        totals.volume
    ) = 0.0
    totals.variance_level = totals.volume_level = 1.0


@kernel
def _next_blend(bars: BarSeries) -> None:
    """Further ahead, the levels lean more on the slow means. Their floors stay."""
    totals, state, design = bars.totals, bars.state, bars.design
    totals.blend += 1
    near, far = design.size_blends, shifted(design.size_blends, (SLOW + 1) * totals.blend)
    size = 1 + (blended(far, state.size) - blended(near, state.size)) / bars.range_volatility
    volume = 1e-12
    for k in range(MEANS):
        volume += design.volume_blends[MEANS * totals.blend + k] * state.volume[k]
    totals.variance_level, totals.volume_level = size * size, volume / bars.volume


@inline
def _add(bars: BarSeries, first: int, last: int, profile: float, volume: float, near: bool) -> float:
    """Add the bars from `first` to `last`, given their summed profiles, and return their volume."""
    season, totals, variance = bars.season, bars.totals, profile
    if totals.bars >= bars.design.blend_until[totals.blend]:
        _next_blend(bars)
    begin, gap = totals.time + season.covers, closure_gap(season, first - totals.time)
    if gap:
        gap *= bars.state.size[SLOW] / bars.range_volatility
        totals.gap_variance += gap * gap
        totals.halt_variance += gap * gap * (closure_kind(season, first - totals.time) == HALT)
        if near:
            released = added(bars.releases, begin, first, True)[0]
            totals.gap_variance += totals.variance_level * released * season.bars_a_minute
        begin = first
    if near:
        released, traded = added(bars.releases, begin, last + season.covers, True)
        variance, volume = variance + released * season.bars_a_minute, volume + traded * season.bars_a_minute
    totals.time = last
    totals.profile += profile
    totals.variance += totals.variance_level * variance
    totals.volume += totals.volume_level * volume
    return totals.volume_level * volume


@inline
def _up_to(summed: F64, season: Season, position: float) -> float:
    """A profile's sum up to a position in the week's slots."""
    slot = min(int(position), 7 * season.day_slots - 1)
    return summed[slot] + (position - slot) * (summed[slot + 1] - summed[slot])


@kernel
def _add_stretch(bars: BarSeries, first: int, local: int, count: int, near: bool) -> None:
    """Add `count` bars that follow each other without a break."""
    season, totals = bars.season, bars.totals
    week_slot, day_slot = slots_of(season, local)
    slots_a_bar, start = season.interval / season.slot_length, 1.0 * week_slot
    if slots_a_bar < 1:
        start += local % DAY / season.slot_length - day_slot
    stop = start + count * slots_a_bar
    profile = _up_to(season.summed_variance, season, stop) - _up_to(season.summed_variance, season, start)
    volume = _up_to(season.summed_volume, season, stop) - _up_to(season.summed_volume, season, start)
    samples, recent = min(count, _SAMPLES), 0.0
    for k in range(samples):
        recent += bars.state.recent_size[
            (day_slot + int((k + 0.5) * (stop - start) / samples)) % season.day_slots
        ]
    _add(
        bars, first, first + (count - 1) * season.interval, profile / slots_a_bar, volume / slots_a_bar, near
    )
    totals.recent += recent / samples * profile / slots_a_bar
    totals.bars += count


@kernel
def _skip_to(bars: BarSeries, origin: int, end: int, near: bool) -> None:
    """Add the scheduled bars before `end`."""
    table, totals, until = bars.season.table, bars.totals, bars.design.blend_until
    time, shift, steady_until = next_stamp(table, origin, totals.time)
    while totals.time < time < end:
        left = until[totals.blend + (totals.bars >= until[totals.blend])] - totals.bars
        count = min((stretch_end(table, time, min(steady_until, end)) - time) // table.interval + 1, left)
        _add_stretch(bars, time, time + shift, count, near)
        time += count * table.interval
        if time >= steady_until:
            time, shift, steady_until = next_stamp(table, origin, totals.time)


@entry
def look_ahead(bars: BarSeries, row: Row) -> int:
    """Write each step's scales and inputs."""
    season, design, state, totals, horizon = bars.season, bars.design, bars.state, bars.totals, row.horizon
    profile_now, tick = season.size_profile[slots_of(season, row.local)[0]], season.tick / row.last
    furthest = max(row.times[horizon - 1], row.times[max(horizon - 2, 0)])
    near = seek(bars.releases, row.time + season.covers - DECAY, furthest + season.covers)
    _restart(totals, row.time)
    for step in range(horizon):
        time = row.times[step]
        if design.offsets[step] != totals.bars + 1:
            if time <= totals.time:  # the close comes before the step that it is listed after
                _restart(totals, row.time)
            _skip_to(bars, row.time, time, near)
        week_slot, day_slot = slots_of(season, row.local_times[step])
        profile = (1.0 * season.size_profile[week_slot]) ** 2
        volume = _add(bars, time, time, profile, 1.0 * season.volume_profile[week_slot], near)
        totals.recent += state.recent_size[day_slot] * profile
        totals.bars += 1
        variance = totals.variance + totals.gap_variance
        scale = bars.range_volatility * math.sqrt(variance)
        ahead = totals.profile / (profile_now * profile_now * totals.bars)

        out = shifted(row.ahead, step * row.ahead_width)  # in the order of STEP_INPUTS
        out[0] = design.step[step]
        out[1] = 4 * (ahead - 1) / (ahead + 1)
        out[2] = 1.5 * season.log_size_profile[week_slot]
        out[3] = bounded(6 * totals.recent / totals.profile)
        out[4] = bounded(season.log_volume_profile[week_slot] - 2 * season.log_size_profile[week_slot])
        out[5] = bounded(3 * state.recent_volume[day_slot])
        out[6] = out[10] = 0.0
        if totals.gap_variance:
            out[6], out[10] = 2 * totals.gap_variance / variance, 2 * totals.halt_variance / variance
        out[7] = 4 * tick / (tick + scale) - 0.5
        out[8], out[9] = design.day_sin[week_slot], design.day_cos[week_slot]
        row.center[step] = row.last
        row.scales[MOVE_SCALE * horizon + step] = scale
        row.scales[VOLUME_SCALE * horizon + step] = bars.volume * volume
        row.scales[TOTAL_VOLUME_SCALE * horizon + step] = bars.volume * totals.volume
    row.least = 0.0
    return 0
