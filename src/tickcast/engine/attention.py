"""Interpretable multi-head attention over a ring of encoder rows and the decoder's own."""

import math

from tickcast.compiled.jit import kernel
from tickcast.compiled.struct import F32, Struct, shifted
from tickcast.engine.layers import exponentiate
from tickcast.engine.products import Linear, copy, float_product
from tickcast.engine.rows import Buffer, Rows, below, beside, filled, rows, transpose, view
from tickcast.engine.tiles import over_rows
from tickcast.engine.vector import LANES, fma, keep


class Attention(Struct):
    """Heads have their own queries and keys, and share the values."""

    heads: int
    head_dim: int
    lookback: int
    horizon: int
    slots: int  # lookback, padded
    steps: int  # horizon, padded
    key_width: int  # of all heads, padded
    value_width: int  # padded
    query: Linear  # with 1 / sqrt(head_dim) folded in
    key_value: Linear
    causal: Buffer  # [horizon, steps] -Inf where a step would see a later one, else 0


class Memory(Struct):
    """The keys and values of a series' last rows. Row i is in slot i % lookback."""

    seen: int  # rows so far
    keys: F32  # [key_width, slots]: transposed, so that scores run along the lanes
    values: F32  # [lookback, value_width]


class Scores(Struct):
    """Working memory of one origin's attention."""

    own_keys: F32  # [key_width, steps] the decoder's, transposed
    absent: F32  # [slots] -Inf where the ring holds no row, else 0
    head: Buffer  # [horizon, slots + steps] one head's scores
    weights: Buffer  # [horizon, slots + steps] the mean of the heads' softmax


@kernel
def remember(count: int, layer: Attention, memory: Memory, key_value: Rows) -> None:
    """Put `count` encoder rows in the place of the oldest."""
    width, row = layer.value_width, 0
    while row < count:
        slot, source = memory.seen % layer.lookback, below(key_value, row)
        keys = rows(shifted(memory.keys, slot), layer.slots)
        taken = LANES if min(count - row, layer.lookback - slot) >= LANES else 1
        if taken == LANES:
            for key in range(0, layer.key_width, LANES):
                transpose(beside(source, key), LANES, below(keys, key))
        else:
            for key in range(layer.key_width):
                keys.data[key * keys.stride] = source.data[key]
        copy(taken, beside(source, layer.key_width), width, below(rows(memory.values, width), slot))
        memory.seen += taken
        row += taken


@over_rows
def _add_softmax(scores: Rows, width: int, share: float, addend: Rows, out: Rows) -> None:
    gain = share / exponentiate(scores, width)
    for column in range(0, width, LANES):
        out[column] = fma(scores[column], gain, addend[column])


@kernel
def attend(
    layer: Attention, query: Rows, key_value: Rows, memory: Memory, work: Scores, zeros: F32, out: Rows
) -> None:
    """Attend from one origin's decoder rows to `memory` and to themselves. The result is not quantized."""
    count, slots, steps, depth = layer.horizon, layer.slots, layer.steps, layer.head_dim
    held = min(memory.seen, layer.lookback)
    absent, own_keys = rows(work.absent, 0), rows(work.own_keys, steps)
    for slot in range(0, slots, LANES):
        absent[slot] = keep(filled(absent, 0.0), held - slot, -math.inf)
    for step in range(0, steps, LANES):
        for key in range(0, layer.key_width, LANES):
            transpose(beside(below(key_value, step), key), count - step, beside(below(own_keys, key), step))

    scores, weights, so_far = view(work.head), view(work.weights), rows(zeros, 0)
    for head in range(layer.heads):
        first = head * depth
        own = beside(query, first)
        float_product(count, slots, own, depth, shifted(memory.keys, first * slots), slots, absent, scores)
        later = beside(scores, slots)
        float_product(count, steps, own, depth, below(own_keys, first).data, steps, view(layer.causal), later)
        _add_softmax(count, scores, slots + steps, 1 / layer.heads, so_far, weights)
        so_far = weights

    width, own_values = layer.value_width, beside(key_value, layer.key_width)
    float_product(count, width, weights, held, memory.values, width, rows(zeros, 0), out)
    float_product(count, width, beside(weights, slots), count, own_values.data, own_values.stride, out, out)
