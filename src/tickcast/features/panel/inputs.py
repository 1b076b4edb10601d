"""The inputs, center and scale of a panel's target column, as one incremental update.

The center of each step is a linear forecast from *terms*: the parts of `state` that bear on that step.
The scale is linear too, in running absolute changes. The network is left with what these miss. A missing
value changes no state.
"""

import math

from tickcast.compiled.jit import entry, kernel
from tickcast.compiled.struct import F32, F64, given, shifted
from tickcast.features import rows
from tickcast.features.panel import varying
from tickcast.features.panel.effects import effect_of
from tickcast.features.panel.state import (
    ANOMALIES,
    DIM,
    FAST,
    LAGS,
    LAST,
    MEANS,
    MISS,
    RELATIVE,
    SEEN,
    SIZES,
    SLOT_WIDTH,
    SLOW,
    SPREAD,
    TYPICAL,
    USUAL,
    WEIGHTED,
    PanelSeries,
    anomaly_of,
    plain_value,
    signed_log,
    slot_of,
    take_row,
    unit_of,
)
from tickcast.features.rows import LARGEST, Row, bounded

ROW_INPUTS = ("change", "surprise", "missing", "zero", "elapsed", "unrest", "roughness", "level")
STEP_INPUTS = ("step", "expected_change", "relative_scale", "distance_to_zero", "gap")
SEASON_ROW_INPUTS = ("sin", "cos", "anomaly", "recent_anomaly")
SEASON_STEP_INPUTS = ("sin", "cos", "last", "usual", "typical", "miss")
_ROW, _STEP, _SEASON_ROW, _SEASON_STEP = map(
    len, (ROW_INPUTS, STEP_INPUTS, SEASON_ROW_INPUTS, SEASON_STEP_INPUTS)
)
_SHARED_TERMS = LAGS + MEANS + 1  # the last is the unit itself, which stands for a constant
_LEVELS = TYPICAL + 1
_SEASON_TERMS = _LEVELS + 2 * ANOMALIES


def term_counts(seasons: int, varies: bool) -> tuple[int, int]:
    """How many terms make a center, and how many more a scale. Those of varying effects end each part."""
    center = _SHARED_TERMS + _SEASON_TERMS * seasons + varies * varying.center_terms(seasons)
    return center, SIZES + seasons + varies


@kernel
def _describe(panel: PanelSeries, row: Row, out: F32) -> None:
    """Write a row's own inputs, once it is taken in."""
    design, state, unit = panel.design, panel.state, unit_of(panel)
    value, present = state.value, 0.0 if math.isnan(row.last) else 1.0
    wide = state.sizes[SPREAD] + unit / 4
    idle = max(row.elapsed / design.interval - 1.2, 0.0)  # months differ in length
    values = (  # in the order of ROW_INPUTS
        present * 1.5 * signed_log((value - state.lags[0]) / unit),
        present * 1.5 * signed_log((value - state.expected) / unit) if state.count > 1 else 0.0,
        2 - 2 * present,
        1.0 if row.last == 0 else 0.0,
        2 * idle / (1 + idle),
        4 * math.log((state.sizes[FAST] + unit / 8) / (state.sizes[SLOW] + unit / 8)),
        math.log(wide / unit),
        signed_log((value - panel.mean) / panel.deviation) if panel.deviation else 0.0,
    )
    for k in range(_ROW):
        out[k] = bounded(values[k])
    for k in range(MEANS):
        out[_ROW + k] = bounded(1.5 * signed_log((value - state.means[k]) / wide))
    for season in range(design.seasons):
        slot, at = slot_of(design, season, row.local), _ROW + MEANS + season * _SEASON_ROW
        out[at], out[at + 1] = design.sin[slot], design.cos[slot]
        out[at + 2] = bounded(anomaly_of(state, season, 0)[RELATIVE])
        out[at + 3] = bounded(1.5 * anomaly_of(state, season, ANOMALIES - 1)[RELATIVE])
    if given(panel.varying):
        varying.describe_row(panel, shifted(out, _ROW + MEANS + design.seasons * _SEASON_ROW))


@kernel
def _write_terms(panel: PanelSeries, known: F32, local: int, unit: float, terms: F64) -> None:
    """The terms of the step at a local time. Those of the center are distances from the last value."""
    design, state = panel.design, panel.state
    value, sizes = state.value, shifted(terms, design.center_terms)
    for k in range(LAGS):
        terms[k] = (state.lags[k] - value) / unit
    for k in range(MEANS):
        terms[LAGS + k] = (state.means[k] - value) / unit
    terms[LAGS + MEANS] = (state.sizes[FAST] + state.sizes[SLOW]) / 2 / unit
    for k in range(SIZES):
        sizes[k] = (state.sizes[k] + panel.floor) / unit
    for season in range(design.seasons):
        slot = shifted(state.slots, slot_of(design, season, local) * SLOT_WIDTH)
        own, seen = shifted(terms, _SHARED_TERMS + _SEASON_TERMS * season), slot[SEEN] > 0
        for k in range(_LEVELS):
            own[k] = (slot[k] - value) / unit if seen else 0.0
        for k in range(ANOMALIES):
            mean = anomaly_of(state, season, k)
            own[_LEVELS + 2 * k] = mean[RELATIVE] * (slot[MISS] / unit + 0.25) if seen else 0.0
            own[_LEVELS + 2 * k + 1] = mean[WEIGHTED] / unit if seen else 0.0
        sizes[SIZES + season] = (slot[MISS] + panel.floor) / unit if seen else sizes[SPREAD]
    if given(panel.varying):
        own = shifted(terms, _SHARED_TERMS + _SEASON_TERMS * design.seasons)
        sizes[SIZES + design.seasons] = varying.write_terms(panel, known, local, own)


@entry
def look_ahead(panel: PanelSeries, row: Row) -> int:
    """Write each step's known inputs, center and scale."""
    design, state, unit = panel.design, panel.state, unit_of(panel)
    value, time = state.value if state.count else panel.mean, row.time
    for step in range(row.horizon):
        at = row.origin * row.horizon + step
        terms, weights = shifted(panel.terms, at * panel.stride), shifted(panel.weights, step * design.terms)
        out = shifted(row.ahead, step * row.ahead_width)  # in the order of STEP_INPUTS, then the user's
        known = shifted(out, row.ahead_width - design.effects.inputs)
        _write_terms(panel, known, row.local_times[step], unit, terms)
        change = scale = 0.0
        for k in range(design.center_terms):
            change += weights[k] * terms[k]
        for k in range(design.center_terms, design.terms):
            scale += weights[k] * terms[k]
        scale = max(scale, 0.01)
        if step == 0:
            state.expected = value + change * unit
        shift, gain = effect_of(design.effects, panel.effect_weights, known, state.usual, state.gain)
        center = row.center[step] = (value + change * unit) * gain + shift
        size = scale * unit if state.count > 1 else max(scale * unit, panel.deviation, abs(value) / 10)
        size = row.scales[step] = size * max(gain, DIM**2 * state.gain)

        idle = max((row.times[step] - time) / design.interval - 1.2, 0.0)
        time = row.times[step]
        out[0] = design.step[step]
        out[1] = bounded(1.5 * signed_log(change / scale))
        out[2] = bounded(math.log(scale))
        out[3] = 2 * center / (abs(center) + 2 * size)
        out[4] = 2 * idle / (1 + idle)
        for season in range(design.seasons):
            slot, own = (
                slot_of(design, season, row.local_times[step]),
                shifted(out, _STEP + season * _SEASON_STEP),
            )
            levels = shifted(terms, _SHARED_TERMS + _SEASON_TERMS * season)
            own[0], own[1] = design.sin[slot], design.cos[slot]
            for k, level in enumerate((LAST, USUAL, TYPICAL)):
                own[2 + k] = bounded(1.5 * signed_log((levels[level] - change) / scale))
            own[5] = bounded(2 * math.log(terms[design.center_terms + SIZES + season] / scale + 0.1))
        if given(panel.varying):
            own = shifted(out, _STEP + design.seasons * _SEASON_STEP)
            varying.describe_step(panel, known, row.local_times[step], scale, own)
    row.least = 0.0 if design.floored and not state.negative else -math.inf
    return 0


@entry
def screen(panel: PanelSeries, row: Row) -> int:
    """A missing value is NaN."""
    row.last = row.values[0]
    return rows.NOT_FINITE if abs(row.last) > LARGEST else rows.OK


@entry
def update(panel: PanelSeries, row: Row) -> int:
    """Take in a row."""
    if not math.isnan(row.last):
        value = plain_value(panel, row)
        if given(panel.varying):
            varying.take_inputs(panel, row, value)
        take_row(panel, row, value)
    _describe(panel, row, row.past)
    return rows.ORIGIN | rows.ENCODED | rows.TRACKED
