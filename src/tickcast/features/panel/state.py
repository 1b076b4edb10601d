"""What a panel's series remembers, and how each value moves that.

It keeps recent values, running means and absolute changes, what each season held at each place in its cycle,
and the *anomaly*, or how far recent values ran from their season. Seasons go by the clock, not by counting
rows, so a missing row shifts nothing. Values enter with the effect of their known inputs taken out.
"""

import math

from tickcast.compiled.jit import inline, kernel
from tickcast.compiled.struct import F32, F64, I64, Struct, shifted
from tickcast.features.columns import is_missing
from tickcast.features.panel.effects import Effects, effect_of
from tickcast.features.rows import Row

LAGS = 3  # values before the last one
MEANS = 6
MEDIUM = 3  # the mean that stands for the current level
FAST, SLOW, SPREAD = range(3)  # running absolute changes, and the distance from the medium mean
SIZES = 3
# What a season keeps at each place in its cycle: the last value, two means of it, a typical value that
# outliers barely move, its usual miss, and a count.
SEASON_RATES = (1.0, 0.3, 0.08)
LAST, QUICK, USUAL, TYPICAL, MISS, SEEN = range(6)
SLOT_WIDTH = SEEN + 1
_MISS_RATE, _TYPICAL_RATE = 0.1, 0.25
DIM = 0.3  # of the usual gain: a value with less counts for less
# The anomaly is averaged at several rates and in two ways: in each place's usual misses, and in the
# target's units with steady places counting the most. The third field is the total of those weights.
ANOMALIES = 4
RELATIVE, WEIGHTED, WEIGHT = range(3)
ANOMALY_WIDTH = WEIGHT + 1

RECENT, _RECENT_VALUES = 1, 3  # the mean that stands for the last few values, and how many they are
DRIFTED = 0.7  # the `drift` at which the level has moved
_SHIFT = 2.0  # usual changes: a miss of so many is large, and the level must have moved as far


class Design(Struct):
    """What all series share."""

    interval: int
    mean_rate: F64  # [mean]
    size_rate: F64  # [FAST, SLOW, SPREAD]
    drift_rate: float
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
    span: int  # how many of them the present level rests on
    value: float
    expected: float  # the last center of step 1
    drift: float  # the running mean of its misses, as shares of a large one
    gain: float  # the running mean of the known inputs' gain
    negative: int  # 1 once a value has been
    usual: F64  # the running mean of each real known input
    lags: F64
    means: F64
    sizes: F64
    slots: F64  # [slot, SLOT_WIDTH]
    anomalies: F64  # [season, rate, ANOMALY_WIDTH]


class Varying(Struct):
    """A series' known inputs whose effect drifts. `varying.py` moves them."""

    count: int
    places: I64  # [input], among the known ones
    prior: F64  # [input]: the coefficients that the fixed effects imply
    # The arrays of `VaryingState`.
    last: F64  # [input]
    surprises: F64  # [input]: how far `last` lay from its season
    means: F64  # [input, mean]
    slots: F64  # [slot, input, rate]
    gram: F64  # [input, input]
    moments: F64  # [input]
    coefficients: F64  # [input], in usual changes of the target


class VaryingState(PanelState):
    """All that a series remembers, if it has such inputs."""

    input_last: F64
    input_surprises: F64
    input_means: F64
    input_slots: F64
    input_gram: F64
    input_moments: F64
    input_coefficients: F64


class PanelSeries(Struct):
    """One series."""

    design: Design
    state: PanelState
    mean: float  # these three are of the training rows
    deviation: float
    floor: float  # of the unit, so that a spell of no change does not make the next change infinite
    weights: F64  # [step, term]
    effect_weights: F64
    varying: Varying  # or None
    # Each step's terms, in units. A fit keeps them all; else the stride is 0, and each overwrites the last.
    terms: F64
    stride: int


@inline
def signed_log(value: float) -> float:
    """Nearly `value` near 0, and its logarithm far from it."""
    return math.copysign(math.log1p(abs(value)), value)


@inline
def slot_of(design: Design, season: int, local: int) -> int:
    """The slot of a season that a local time falls in."""
    number = (local + design.shift[season]) // design.slot_length[season]
    return design.first_slot[season] + number % design.slots[season]


@inline
def unit_of(panel: PanelSeries) -> float:
    """The usual change, by which all terms are divided."""
    state = panel.state
    return (state.sizes[FAST] + state.sizes[SLOW]) / 2 + panel.floor + 1e-9 * abs(state.value)


@inline
def anomaly_of(state: PanelState, season: int, rate: int) -> F64:
    """The fields of a season's anomaly at one of its rates."""
    return shifted(state.anomalies, (season * ANOMALIES + rate) * ANOMALY_WIDTH)


@kernel
def _take_seasonal(
    design: Design, slot: F64, anomalies: F64, value: float, spread: float, unit: float
) -> None:
    """Move one season's anomalies, and the slot that a value falls in."""
    seen = max(slot[SEEN], 0.0)
    plain, anomaly, usual = 1 / (seen + 1), value - slot[TYPICAL], slot[MISS] + unit / 4
    for k in range(ANOMALIES if seen else 0):
        mean, rate = shifted(anomalies, k * ANOMALY_WIDTH), design.mean_rate[k - 1] if k else 1.0
        weight = (unit / usual) ** 2 + 1e-9
        mean[RELATIVE] += rate * (min(max(anomaly / usual, -4.0), 4.0) - mean[RELATIVE])
        mean[WEIGHT] = (1 - rate) * abs(mean[WEIGHT]) + rate * weight
        mean[WEIGHTED] += rate * weight / mean[WEIGHT] * (anomaly - mean[WEIGHTED])
    held = min(max(anomaly, -0.7 * usual), 0.7 * usual)
    slot[TYPICAL] += _TYPICAL_RATE * held if plain < _TYPICAL_RATE else plain * anomaly
    slot[MISS] += max(_MISS_RATE, plain) * ((abs(value - slot[QUICK]) if seen else spread) - slot[MISS])
    for k in range(TYPICAL):
        slot[k] += max(SEASON_RATES[k], plain) * (value - slot[k])
    slot[SEEN] = seen + 1


@kernel
def _take(panel: PanelSeries, value: float, local: int) -> None:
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
    state.count, state.span = state.count + 1, state.span + 1
    for k in range(MEANS):
        state.means[k] += max(design.mean_rate[k], 1 / max(state.span, 1)) * (value - state.means[k])
    for k in range(LAGS - 1, 0, -1):
        state.lags[k] = state.lags[k - 1]
    state.lags[0], state.value = state.value, value
    for season in range(design.seasons):
        slot = shifted(state.slots, slot_of(design, season, local) * SLOT_WIDTH)
        _take_seasonal(design, slot, anomaly_of(state, season, 0), value, spread, unit_of(panel))


@kernel
def plain_value(panel: PanelSeries, row: Row) -> float:
    """A row's value without the fixed effect of its known inputs."""
    design, state = panel.design, panel.state
    known = row.known
    usual_gain = state.gain if state.count else math.inf  # a first row has nothing to be held to
    shift, gain = effect_of(design.effects, panel.effect_weights, known, state.usual, usual_gain)
    plain = 1 / max(state.count + 1, 1)
    for k in range(design.effects.reals):
        if not is_missing(known[k]):
            state.usual[k] += max(design.mean_rate[MEDIUM], plain) * (known[k] - state.usual[k])
    value = (row.last - shift) / gain
    state.gain += max(design.mean_rate[MEANS - 1], plain) * (gain - state.gain)
    if state.count > 0 and gain < DIM * state.gain:  # a closed shop says little about its level
        value = state.means[MEDIUM] + (value - state.means[MEDIUM]) * (gain / (DIM * state.gain)) ** 2
    return value


@kernel
def _follow_shift(panel: PanelSeries) -> None:
    """Move the slow state to the recent level, if that lies far off on the side of the center's misses.

    Weights fitted on steady series lean on slow means, which would take months to notice a new level.
    """
    design, state = panel.design, panel.state
    old, new = state.means[MEANS - 1], state.means[RECENT]
    if design.seasons:
        new = old + anomaly_of(state, 0, RECENT + 1)[WEIGHTED]
    if (new - old) * math.copysign(1, state.drift) < _SHIFT * unit_of(panel):
        return
    state.drift, state.span = 0.0, _RECENT_VALUES
    # Where nothing is negative, a season's swing grows and shrinks with the level.
    swing = min(max(new / old, 0.0), 2.0) if design.floored and old > 0 else 1.0
    for k in range(RECENT + 1, MEANS):
        state.means[k] = new
    for season in range(design.seasons):
        for place in range(design.first_slot[season], design.first_slot[season] + design.slots[season]):
            slot = shifted(state.slots, place * SLOT_WIDTH)
            level = new + swing * (slot[TYPICAL] - old)
            for k in range(TYPICAL + 1):
                slot[k] = level
            slot[SEEN] = min(slot[SEEN], 2.0)
        for k in range(ANOMALIES):
            mean = anomaly_of(state, season, k)
            mean[RELATIVE] = mean[WEIGHTED] = 0.0


@kernel
def take_row(panel: PanelSeries, row: Row, value: float) -> None:
    """Move the state by a row, given its `plain_value`."""
    state = panel.state
    state.negative |= row.last < 0
    if state.count > 0:
        miss = min(max((value - state.expected) / (_SHIFT * unit_of(panel)), -1.0), 1.0)
        state.drift += panel.design.drift_rate * (miss - state.drift)
    _take(panel, value, row.local)
    # While terms are being sampled, there is no fitted center to miss.
    if abs(state.drift) >= DRIFTED and not panel.stride:
        _follow_shift(panel)
