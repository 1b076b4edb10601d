"""Known inputs whose effect drifts, as wind's does on a power price: regression with varying coefficients.

Such an input is not taken out of the values. It has running means and seasons of its own, at the target's
rates. How far the target lies from its season, in usual changes, is regressed on how far the inputs lie from
theirs, with old rows forgotten. The inputs' terms times those coefficients then join the center's.
"""

from tickcast.compiled.jit import inline, kernel
from tickcast.compiled.struct import F32, F64, shifted
from tickcast.features.columns import is_missing
from tickcast.features.panel.state import (
    LAST,
    MEANS,
    MISS,
    QUICK,
    RECENT,
    SEASON_RATES,
    SEEN,
    SLOT_WIDTH,
    SPREAD,
    PanelSeries,
    signed_log,
    slot_of,
    unit_of,
)
from tickcast.features.rows import Row, bounded

MAX_VARYING = 16  # further inputs keep a fixed effect
MAX_COEFFICIENT = 1e3
RATES = len(SEASON_RATES)
VARYING_ROW_INPUTS = ("effect",)
VARYING_STEP_INPUTS = ("effect", "surprise")

_KEPT = 0.5 ** (1 / 500)  # of the regression's sums, at each row
_RIDGE = 0.5  # toward the fixed effect, which a series starts from
_SLOW = MEANS - 2  # the mean from which an effect is measured
_MOST_UNREST = 4.0
# After the distances to the means come these terms: the change up to the step; the step's surprise and the
# origin's; both tails of the effect at the origin, at the step and a cycle before; and the seasons.
_CHANGE, _STEEP, _BENDS, _SEASONAL = MEANS, MEANS + 1, MEANS + 3, MEANS + 9


def center_terms(seasons: int) -> int:
    """How many terms the inputs add to a center."""
    return _SEASONAL + RATES * seasons


@inline
def _seasonal(panel: PanelSeries, k: int, slot: int) -> F64:
    """What input `k` has held in a slot, at each of the seasons' rates."""
    return shifted(panel.varying.slots, (slot * panel.varying.count + k) * RATES)


@inline
def _usual_slot(panel: PanelSeries, local: int) -> int:
    """A local time's slot in the first season, or -1 if there is none that has held a value."""
    if not panel.design.seasons:
        return -1
    slot = slot_of(panel.design, 0, local)
    return slot if panel.state.slots[slot * SLOT_WIDTH + SEEN] > 0 else -1


@kernel
def _input(panel: PanelSeries, k: int, inputs: F32, slot: int) -> tuple[float, float]:
    """Input `k`, and what it would usually be in a `_usual_slot`. That stands in if it is missing."""
    varying = panel.varying
    usual = _seasonal(panel, k, slot)[QUICK] if slot >= 0 else varying.means[k * MEANS + RECENT]
    value = inputs[varying.places[k]]
    return usual if is_missing(value) else value, usual


@kernel
def _regress(panel: PanelSeries, outcome: float) -> None:
    """Add a row to the sums, and solve them by one Gauss-Seidel sweep from the last solution."""
    varying, count = panel.varying, panel.varying.count
    coefficients, surprises, miss = varying.coefficients, varying.surprises, outcome
    for k in range(count):
        miss -= coefficients[k] * surprises[k]
    weight = 1 / max(abs(miss), 1.0)  # Huber's, so that a spike or a wrong input counts for little
    for k in range(count):
        varying.moments[k] = _KEPT * varying.moments[k] + weight * surprises[k] * outcome
        gram, rest = shifted(varying.gram, k * count), varying.moments[k] + _RIDGE * varying.prior[k]
        for j in range(count):
            gram[j] = _KEPT * gram[j] + weight * surprises[k] * surprises[j]
            rest -= gram[j] * coefficients[j] if j != k else 0.0
        coefficients[k] = min(max(rest / (abs(gram[k]) + _RIDGE), -MAX_COEFFICIENT), MAX_COEFFICIENT)


@kernel
def take_inputs(panel: PanelSeries, row: Row, value: float) -> None:
    """Move the inputs' state by a row, before the target's own state takes its `value`."""
    design, state, varying = panel.design, panel.state, panel.varying
    first = _usual_slot(panel, row.local)
    for k in range(varying.count):
        given, usual = _input(panel, k, row.known, first)
        varying.last[k], varying.surprises[k], means = given, given - usual, shifted(varying.means, k * MEANS)
        for rate in range(MEANS):
            means[rate] += max(design.mean_rate[rate], 1 / max(state.span + 1, 1)) * (given - means[rate])
        for season in range(design.seasons):
            slot = slot_of(design, season, row.local)
            held, plain = _seasonal(panel, k, slot), 1 / (max(state.slots[slot * SLOT_WIDTH + SEEN], 0.0) + 1)
            for rate in range(RATES):
                held[rate] += max(SEASON_RATES[rate], plain) * (given - held[rate])
    if state.count > MEANS:  # or else the unit rests on too few changes
        usual = state.slots[first * SLOT_WIDTH + QUICK] if first >= 0 else state.means[RECENT]
        _regress(panel, (value - usual) / unit_of(panel))


@kernel
def write_terms(panel: PanelSeries, inputs: F32, local: int, terms: F64) -> float:
    """Write the terms of the step that has these known inputs, and return the size of their surprise."""
    design, state, varying = panel.design, panel.state, panel.varying
    for term in range(_SEASONAL + RATES * design.seasons):
        terms[term] = 0.0
    first, surprise, latest = _usual_slot(panel, local), 0.0, 0.0
    for k in range(varying.count):
        (given, usual), slope, last = (
            _input(panel, k, inputs, first),
            varying.coefficients[k],
            varying.last[k],
        )
        surprise, latest = surprise + slope * (given - usual), latest + slope * varying.surprises[k]
        terms[_CHANGE] += slope * (given - last)
        for rate in range(MEANS):
            terms[rate] += slope * (varying.means[k * MEANS + rate] - last)
    for season in range(design.seasons):
        slot, own = slot_of(design, season, local), shifted(terms, _SEASONAL + RATES * season)
        for k in range(varying.count if state.slots[slot * SLOT_WIDTH + SEEN] > 0 else 0):
            for rate in range(RATES):
                own[rate] += varying.coefficients[k] * (_seasonal(panel, k, slot)[rate] - varying.last[k])

    # An effect is steeper at the places in the season that move most, and may bend far from its mean.
    spread = abs(state.sizes[SPREAD]) / unit_of(panel) + 0.25
    unrest = state.slots[first * SLOT_WIDTH + MISS] / unit_of(panel) / spread if first >= 0 else 0.0
    terms[_STEEP], terms[_STEEP + 1] = (
        surprise * min(unrest, _MOST_UNREST),
        latest * min(unrest, _MOST_UNREST),
    )
    for k, change in enumerate((0.0, terms[_CHANGE], terms[_SEASONAL + LAST] if first >= 0 else 0.0)):
        effect = change - terms[_SLOW]
        terms[_BENDS + 2 * k], terms[_BENDS + 2 * k + 1] = (
            max(effect - spread, 0.0),
            min(effect + spread, 0.0),
        )
    return abs(surprise)


@inline
def _effect(panel: PanelSeries, k: int, value: float) -> float:
    varying = panel.varying
    return bounded(signed_log(varying.coefficients[k] * (value - varying.means[k * MEANS + _SLOW])))


@kernel
def describe_row(panel: PanelSeries, out: F32) -> None:
    """Write `VARYING_ROW_INPUTS` for each input."""
    for k in range(panel.varying.count):
        out[k] = _effect(panel, k, panel.varying.last[k])


@kernel
def describe_step(panel: PanelSeries, inputs: F32, local: int, scale: float, out: F32) -> None:
    """Write `VARYING_STEP_INPUTS` for each input. `scale` is the step's, in usual changes."""
    first = _usual_slot(panel, local)
    for k in range(panel.varying.count):
        given, usual = _input(panel, k, inputs, first)
        out[2 * k] = _effect(panel, k, given)
        out[2 * k + 1] = bounded(1.5 * signed_log(panel.varying.coefficients[k] * (given - usual) / scale))
