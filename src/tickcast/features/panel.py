"""The inputs, center and scale of a panel's target column, as one incremental update.

The center of each step is a linear forecast from *terms*: recent values, running means, what each
season held at that step's place in earlier cycles, and the *anomaly*, or how far recent values ran from
their season. The scale is linear too, in running absolute changes. The network is left with what these
miss. Seasons go by the clock, not by counting rows, so a missing row shifts nothing. A missing value
changes no state. All of this works on values with the effect of their known inputs taken out.
"""

import math

from tickcast.compiled.jit import entry, inline, kernel
from tickcast.compiled.struct import F32, F64, I64, Struct, shifted
from tickcast.features.effects import Effects, effect_of
from tickcast.features.rows import Rows, bounded

LAGS = 3  # values before the last one
MEANS = 6
MEDIUM = 3  # the mean that stands for the current level
FAST, SLOW, SPREAD = range(3)  # running absolute changes, and the distance from the medium mean
SIZES = 3
# What a season keeps at each place in its cycle: the last value, two means of it, a typical value that
# outliers barely move, its usual miss, and a count.
SEASON_RATES = (1.0, 0.3, 0.08)
_LAST, _QUICK, _USUAL, _TYPICAL, _MISS, _SEEN = range(6)
SLOT_WIDTH = _SEEN + 1
_MISS_RATE, _TYPICAL_RATE = 0.1, 0.25
_DIM = 0.3  # of the usual gain: a value with less counts for less
# The anomaly is averaged at several rates and in two ways: in each place's usual misses, and in the
# target's units with steady places counting the most. The third field is the total of those weights.
ANOMALIES = 4
_RELATIVE, _WEIGHTED, _WEIGHT = range(3)
ANOMALY_WIDTH = _WEIGHT + 1

ROW_INPUTS = ("change", "surprise", "missing", "zero", "elapsed", "unrest", "roughness", "level")
STEP_INPUTS = ("step", "expected_change", "relative_scale", "distance_to_zero", "gap")
SEASON_ROW_INPUTS = ("sin", "cos", "anomaly", "recent_anomaly")
SEASON_STEP_INPUTS = ("sin", "cos", "last", "usual", "typical", "miss")
_ROW, _STEP, _SEASON_ROW, _SEASON_STEP = map(
    len, (ROW_INPUTS, STEP_INPUTS, SEASON_ROW_INPUTS, SEASON_STEP_INPUTS)
)
_SHARED_TERMS = LAGS + MEANS + 1  # the last is the unit itself, which stands for a constant
_LEVELS = _TYPICAL + 1
_SEASON_TERMS = _LEVELS + 2 * ANOMALIES


def term_counts(seasons: int) -> tuple[int, int]:
    """How many terms make a center, and how many more a scale."""
    return _SHARED_TERMS + _SEASON_TERMS * seasons, SIZES + seasons


class Design(Struct):
    """What all series share."""

    interval: int
    mean_rate: F64  # [mean]
    size_rate: F64  # [FAST, SLOW, SPREAD]
    step: F32  # [step]
    seasons: int
    slot_length: I64  # [season]
    slots: I64  # [season]
    shift: I64  # [season]: puts stamps in the middle of their slots
    first_slot: I64  # [season]: where its slots start, here and in the state
    sin: F32  # [slot]
    cos: F32
    center_terms: int
    terms: int
    effects: Effects
    floored: int  # 1 if no series was negative in training


class PanelState(Struct):
    """All that a series remembers."""

    count: int  # of values that were not missing
    value: float
    expected: float  # the last center of step 1
    gain: float  # the running mean of the known inputs' gain
    negative: int  # 1 once a value has been
    lags: F64
    means: F64
    sizes: F64
    slots: F64  # [slot, SLOT_WIDTH]
    anomalies: F64  # [season, rate, ANOMALY_WIDTH]


class Panel(Struct):
    """One series."""

    design: Design
    state: PanelState
    mean: float  # these three are of the training rows
    deviation: float
    floor: float  # of the unit, so that a spell of no change does not make the next change infinite
    weights: F64  # [step, term]
    effect_weights: F64
    # Each step's terms, in units. A fit keeps them all; else the stride is 0, and each overwrites the last.
    terms: F64
    stride: int


@inline
def _slot(design: Design, season: int, local: int) -> int:
    number = (local + design.shift[season]) // design.slot_length[season]
    return design.first_slot[season] + number % design.slots[season]


@inline
def _unit(panel: Panel) -> float:
    """The usual change, by which all terms are divided."""
    state = panel.state
    return (state.sizes[FAST] + state.sizes[SLOW]) / 2 + panel.floor + 1e-9 * abs(state.value)


@inline
def _signed_log(value: float) -> float:
    return math.copysign(math.log1p(abs(value)), value)


@inline
def _anomaly(state: PanelState, season: int, rate: int) -> F64:
    return shifted(state.anomalies, (season * ANOMALIES + rate) * ANOMALY_WIDTH)


@kernel
def _take_seasonal(
    design: Design, slot: F64, anomalies: F64, value: float, spread: float, unit: float
) -> None:
    """Move one season's anomalies, and the slot that a value falls in."""
    seen = max(slot[_SEEN], 0.0)
    plain, anomaly, usual = 1 / (seen + 1), value - slot[_TYPICAL], slot[_MISS] + unit / 4
    for k in range(ANOMALIES if seen else 0):
        mean, rate = shifted(anomalies, k * ANOMALY_WIDTH), design.mean_rate[k - 1] if k else 1.0
        weight = (unit / usual) ** 2 + 1e-9
        mean[_RELATIVE] += rate * (min(max(anomaly / usual, -4.0), 4.0) - mean[_RELATIVE])
        mean[_WEIGHT] = (1 - rate) * abs(mean[_WEIGHT]) + rate * weight
        mean[_WEIGHTED] += rate * weight / mean[_WEIGHT] * (anomaly - mean[_WEIGHTED])
    held = min(max(anomaly, -0.7 * usual), 0.7 * usual)
    slot[_TYPICAL] += _TYPICAL_RATE * held if plain < _TYPICAL_RATE else plain * anomaly
    slot[_MISS] += max(_MISS_RATE, plain) * ((abs(value - slot[_QUICK]) if seen else spread) - slot[_MISS])
    for k in range(_TYPICAL):
        slot[k] += max(SEASON_RATES[k], plain) * (value - slot[k])
    slot[_SEEN] = seen + 1


@kernel
def _take(panel: Panel, value: float, local: int) -> None:
    """Move all running state by one value."""
    design, state = panel.design, panel.state
    if state.count <= 0:
        state.count, state.value = 0, value
        for k in range(LAGS):
            state.lags[k] = value
    plain = 1 / max(state.count, 1)  # a plain mean until there are values enough for a running one
    change, spread = abs(value - state.value), abs(value - state.means[MEDIUM]) if state.count else 0.0
    for k in range(SIZES):
        state.sizes[k] += max(design.size_rate[k], plain) * (
            (spread if k == SPREAD else change) - state.sizes[k]
        )
    state.count += 1
    for k in range(MEANS):
        state.means[k] += max(design.mean_rate[k], 1 / max(state.count, 1)) * (value - state.means[k])
    for k in range(LAGS - 1, 0, -1):
        state.lags[k] = state.lags[k - 1]
    state.lags[0], state.value = state.value, value
    for season in range(design.seasons):
        slot = shifted(state.slots, _slot(design, season, local) * SLOT_WIDTH)
        _take_seasonal(design, slot, _anomaly(state, season, 0), value, spread, _unit(panel))


@kernel
def _plain_value(panel: Panel, rows: Rows, i: int) -> float:
    """A row's value without the effect of its known inputs."""
    design, state = panel.design, panel.state
    shift, gain = effect_of(
        design.effects, panel.effect_weights, shifted(rows.known, i * design.effects.inputs)
    )
    value = (rows.close[i] - shift) / gain
    state.gain += max(design.mean_rate[MEANS - 1], 1 / max(state.count + 1, 1)) * (gain - state.gain)
    if state.count > 0 and gain < _DIM * state.gain:  # a closed shop says little about its level
        value = state.means[MEDIUM] + (value - state.means[MEDIUM]) * gain / (_DIM * state.gain)
    return value


@kernel
def _describe(panel: Panel, rows: Rows, i: int, out: F32) -> None:
    """Write a row's own inputs, once it is taken in."""
    design, state, unit = panel.design, panel.state, _unit(panel)
    value, present = state.value, 0.0 if math.isnan(rows.close[i]) else 1.0
    wide = state.sizes[SPREAD] + unit / 4
    idle = max(rows.elapsed[i] / design.interval - 1.2, 0.0)  # months differ in length
    values = (  # in the order of ROW_INPUTS
        present * 1.5 * _signed_log((value - state.lags[0]) / unit),
        present * 1.5 * _signed_log((value - state.expected) / unit) if state.count > 1 else 0.0,
        2 - 2 * present,
        1.0 if rows.close[i] == 0 else 0.0,
        2 * idle / (1 + idle),
        4 * math.log((state.sizes[FAST] + unit / 8) / (state.sizes[SLOW] + unit / 8)),
        math.log(wide / unit),
        _signed_log((value - panel.mean) / panel.deviation) if panel.deviation else 0.0,
    )
    for k in range(_ROW):
        out[k] = bounded(values[k])
    for k in range(MEANS):
        out[_ROW + k] = bounded(1.5 * _signed_log((value - state.means[k]) / wide))
    for season in range(design.seasons):
        slot, at = _slot(design, season, rows.local[i]), _ROW + MEANS + season * _SEASON_ROW
        out[at], out[at + 1] = design.sin[slot], design.cos[slot]
        out[at + 2] = bounded(_anomaly(state, season, 0)[_RELATIVE])
        out[at + 3] = bounded(1.5 * _anomaly(state, season, ANOMALIES - 1)[_RELATIVE])


@kernel
def _write_terms(panel: Panel, local: int, unit: float, terms: F64) -> None:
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
        slot = shifted(state.slots, _slot(design, season, local) * SLOT_WIDTH)
        own, seen = shifted(terms, _SHARED_TERMS + _SEASON_TERMS * season), slot[_SEEN] > 0
        for k in range(_LEVELS):
            own[k] = (slot[k] - value) / unit if seen else 0.0
        for k in range(ANOMALIES):
            mean = _anomaly(state, season, k)
            own[_LEVELS + 2 * k] = mean[_RELATIVE] * (slot[_MISS] / unit + 0.25) if seen else 0.0
            own[_LEVELS + 2 * k + 1] = mean[_WEIGHTED] / unit if seen else 0.0
        sizes[SIZES + season] = (slot[_MISS] + panel.floor) / unit if seen else sizes[SPREAD]


@kernel
def _look_ahead(panel: Panel, rows: Rows, i: int) -> None:
    """Write each step's known inputs, center and scale."""
    design, state, unit = panel.design, panel.state, _unit(panel)
    value, time = state.value if state.count else panel.mean, rows.time[i]
    for step in range(rows.horizon):
        at = i * rows.horizon + step
        terms, weights = shifted(panel.terms, at * panel.stride), shifted(panel.weights, step * design.terms)
        _write_terms(panel, rows.local_times[at], unit, terms)
        change = scale = 0.0
        for k in range(design.center_terms):
            change += weights[k] * terms[k]
        for k in range(design.center_terms, design.terms):
            scale += weights[k] * terms[k]
        scale = max(scale, 0.01)
        if step == 0:
            state.expected = value + change * unit
        out = shifted(rows.future, at * rows.known_width)  # in the order of STEP_INPUTS, then the user's
        given = shifted(out, rows.known_width - design.effects.inputs)
        shift, gain = effect_of(design.effects, panel.effect_weights, given)
        rows.center[at] = (value + change * unit) * gain + shift
        size = scale * unit if state.count > 1 else max(scale * unit, panel.deviation, abs(value) / 10)
        rows.scale[at] = size * max(gain, _DIM**2 * state.gain)

        idle = max((rows.times[at] - time) / design.interval - 1.2, 0.0)
        time = rows.times[at]
        out[0] = design.step[step]
        out[1] = bounded(1.5 * _signed_log(change / scale))
        out[2] = bounded(math.log(scale))
        out[3] = 2 * rows.center[at] / (abs(rows.center[at]) + 2 * rows.scale[at])
        out[4] = 2 * idle / (1 + idle)
        for season in range(design.seasons):
            slot, own = (
                _slot(design, season, rows.local_times[at]),
                shifted(out, _STEP + season * _SEASON_STEP),
            )
            levels = shifted(terms, _SHARED_TERMS + _SEASON_TERMS * season)
            own[0], own[1] = design.sin[slot], design.cos[slot]
            for k, level in enumerate((_LAST, _USUAL, _TYPICAL)):
                own[2 + k] = bounded(1.5 * _signed_log((levels[level] - change) / scale))
            own[5] = bounded(2 * math.log(terms[design.center_terms + SIZES + season] / scale + 0.1))
    rows.least[i] = 0.0 if design.floored and not state.negative else -math.inf


@entry
def update_panel(panel: Panel, rows: Rows, count: int) -> None:
    """Take in `count` admitted rows."""
    for i in range(count):
        if not math.isnan(rows.close[i]):
            panel.state.negative |= rows.close[i] < 0
            _take(panel, _plain_value(panel, rows, i), rows.local[i])
        _describe(panel, rows, i, shifted(rows.historical, i * rows.width))
        _look_ahead(panel, rows, i)
