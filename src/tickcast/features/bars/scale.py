"""The scale of each step ahead of a bar, and the step's known inputs."""

import math

from tickcast.compiled.jit import entry
from tickcast.compiled.struct import shifted
from tickcast.features.bars.state import SLOW, BarSeries, closure_gap, slots_of
from tickcast.features.rows import MOVE_SCALE, TOTAL_VOLUME_SCALE, VOLUME_SCALE, Row, bounded

STEP_INPUTS = (
    *("step", "profile_ahead", "step_profile", "recent_size", "step_volume_profile", "recent_volume"),
    *("closure_share", "step_tick", "step_day_sin", "step_day_cos"),
)


@entry
def look_ahead(bars: BarSeries, row: Row) -> int:
    """scale = range volatility * sqrt(sum of profile² up to the step + gap² of each closure crossed)."""
    season, design, state, horizon = bars.season, bars.design, bars.state, row.horizon
    profile_now = season.size_profile[slots_of(season, row.local)[0]]
    tick, slow = season.tick / row.last, state.size[SLOW] / bars.range_volatility
    variance = gap_variance = recent = total_volume = 0.0
    time = row.time
    for step in range(horizon):
        week_slot, day_slot = slots_of(season, row.local_times[step])
        profile, gap = (
            1.0 * season.size_profile[week_slot],
            closure_gap(season, row.times[step] - time) * slow,
        )
        time = row.times[step]
        variance += profile * profile
        gap_variance += gap * gap
        recent += state.recent_size[day_slot] * profile * profile
        total_volume += season.volume_profile[week_slot]
        scale = bars.range_volatility * math.sqrt(variance + gap_variance)
        ahead = variance / (profile_now * profile_now * (step + 1))

        out = shifted(row.ahead, step * row.ahead_width)  # in the order of STEP_INPUTS
        out[0] = design.step[step]
        out[1] = 4 * (ahead - 1) / (ahead + 1)
        out[2] = 1.5 * season.log_size_profile[week_slot]
        out[3] = bounded(6 * recent / variance)
        out[4] = bounded(season.log_volume_profile[week_slot] - 2 * season.log_size_profile[week_slot])
        out[5] = bounded(3 * state.recent_volume[day_slot])
        out[6] = 2 * gap_variance / (variance + gap_variance)
        out[7] = 4 * tick / (tick + scale) - 0.5
        out[8], out[9] = design.day_sin[week_slot], design.day_cos[week_slot]
        row.center[step] = row.last
        row.scales[MOVE_SCALE * horizon + step] = scale
        row.scales[VOLUME_SCALE * horizon + step] = bars.volume * season.volume_profile[week_slot]
        row.scales[TOTAL_VOLUME_SCALE * horizon + step] = bars.volume * total_volume
    row.least = 0.0
    return 0
