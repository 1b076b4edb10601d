"""What a panel's known inputs do to its target, such as a promotion's lift or a price's elasticity.

The effect is linear in the inputs, and either adds to the target or, in logs, multiplies it. It is taken out
of each value before that enters the running state, and put back into the center of each step.
"""

import math

import numpy as np

from tickcast.compiled.jit import kernel
from tickcast.compiled.struct import F32, F64, I64, Struct
from tickcast.features.columns import Group, is_missing

MAX_TERMS = 160  # inputs past them are left to the network
MAX_LOG_EFFECT = 30.0


class Effects(Struct):
    """Where the weights are: first a constant, then one for each real input or each category's code."""

    multiplies: int
    most: float  # the largest gain, as a multiple of the usual one
    inputs: int
    reals: int
    terms: int
    first: I64  # [input]: its first weight, or 0 if it has none

    @classmethod
    def of(cls, known: Group, multiplies: bool = False, most: float = 1.0) -> Effects:
        """The layout for these columns."""
        first, terms = [], 1
        for size in (*[1] * known.real_inputs, *known.sizes):
            first.append(terms if terms + size <= MAX_TERMS else 0)
            terms += size * bool(first[-1])
        places = np.array(first, np.int64)
        return cls(
            multiplies=multiplies,
            most=most,
            inputs=len(first),
            reals=known.real_inputs,
            terms=terms,
            first=places,
        )

    def labels(self, known: Group) -> list[tuple[str, str | None, int]]:
        """Each input that has an effect, its category if it is one, and the place of that weight."""
        first = self.first.tolist()
        reals = [(name, None, at) for name, at in zip(known.names[: self.reals], first, strict=False) if at]
        codes = [
            (category.name, label, at + code)
            for category, at in zip(known.categories, first[self.reals :], strict=True)
            for code, label in enumerate(category.labels if at else (), 1)
        ]
        return [*reals, *codes]

    def expand(self, inputs: F32) -> F64:
        """`inputs[row, input]` as the terms that the weights multiply. The constant's is left at 0."""
        terms = np.zeros((len(inputs), self.terms))
        for k in np.flatnonzero(self.first):
            if k < self.reals:
                terms[:, self.first[k]] = inputs[:, k]
            else:  # the unknown code has no effect
                terms[np.arange(len(inputs)), self.first[k] + inputs[:, k].astype(int)] = inputs[:, k] > 0
        return terms


@kernel
def effect_of(
    effects: Effects, weights: F64, inputs: F32, usual: F64, usual_gain: float
) -> tuple[float, float]:
    """The shift and the gain of the target, given the known inputs of one time and the series' usual ones."""
    total = weights[0]
    for k in range(effects.inputs):
        first = effects.first[k]
        if first and k < effects.reals:
            total += weights[first] * (usual[k] if is_missing(inputs[k]) else inputs[k])
        elif first:
            total += weights[first + int(inputs[k])]
    if effects.multiplies:
        gain = math.exp(min(max(total, -MAX_LOG_EFFECT), MAX_LOG_EFFECT))
        return 0.0, min(gain, effects.most * max(usual_gain, 1.0))
    return total, 1.0
