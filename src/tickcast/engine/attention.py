"""Interpretable multi-head attention over a ring of encoder rows and the decoder's own."""

import math

from tickcast.compiled.jit import kernel
from tickcast.compiled.struct import F32, Struct, shifted
from tickcast.engine.layers import exponentiate
from tickcast.engine.products import Linear, append_codes, copy, float_tile
from tickcast.engine.rows import Buffer, Rows, below, beside, filled, rows, transpose, view
from tickcast.engine.tiles import over_rows
from tickcast.engine.vector import LANES, fma, keep

_SINGLY = 3  # rows up to which moving their keys one by one beats a transpose


class Attention(Struct):
    """Heads have their own queries and keys, and share the values."""

    heads: int
    share: float  # 1 / heads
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
    head: Buffer  # [horizon, slots + steps] one head's scores
    weights: Buffer  # [horizon, slots + steps] the mean of the heads' softmax


@kernel
def _write_keys(count: int, layer: Attention, source: Rows, keys: Rows) -> None:
    """Up to 16 rows of keys, as columns. More than `_SINGLY` fill all 16, with copies of the last."""
    if count > _SINGLY:
        for key in range(0, layer.key_width, LANES):
            transpose(beside(source, key), count, below(keys, key))
        return
    for row in range(count):
        for key in range(layer.key_width):
            keys.data[key * keys.stride + row] = source.data[row * source.stride + key]


@kernel
def remember(count: int, layer: Attention, memory: Memory, key_value: Rows) -> None:
    """Put `count` encoder rows in the place of the oldest."""
    width, row = layer.value_width, 0
    while row < count:
        slot, source = memory.seen % layer.lookback, below(key_value, row)
        keys = rows(shifted(memory.keys, slot), layer.slots)
        taken = LANES if min(count - row, layer.lookback - slot) >= LANES else 1
        _write_keys(taken, layer, source, keys)
        copy(taken, beside(source, layer.key_width), width, below(rows(memory.values, width), slot))
        memory.seen += taken
        row += taken


@over_rows
def _attend(
    layer: Attention,
    memory: Memory,
    work: Scores,
    own_values: F32,
    apart: int,
    query: Rows,
    causal: Rows,
    scores: Rows,
    weights: Rows,
    out: Rows,
) -> None:
    slots, steps, depth, width = layer.slots, layer.steps, layer.head_dim, layer.value_width
    held, zeros = min(memory.seen, layer.lookback), filled(out, 0.0)
    for head in range(layer.heads):
        first = head * depth
        own = beside(query, first)
        for slot in range(0, slots, LANES):
            absent = keep(zeros, held - slot, -math.inf)
            scores[slot] = float_tile(own, depth, shifted(memory.keys, first * slots + slot), slots, absent)
        for step in range(0, steps, LANES):
            keys = shifted(work.own_keys, first * steps + step)
            scores[slots + step] = float_tile(own, depth, keys, steps, causal[step])
        gain = layer.share / exponentiate(scores, 1.0, slots + steps)
        for column in range(0, slots + steps, LANES):
            weights[column] = fma(scores[column], gain, weights[column] if head else zeros)

    for column in range(0, width, LANES):
        past = float_tile(weights, held, shifted(memory.values, column), width, zeros)
        later = float_tile(beside(weights, slots), layer.horizon, shifted(own_values, column), apart, zeros)
        out[column] = past + later
    append_codes(out, 1.0, width, out)


@kernel
def attend(layer: Attention, query: Rows, key_value: Rows, memory: Memory, work: Scores, out: Rows) -> None:
    """Attend from one origin's decoder rows to `memory` and to themselves."""
    count, own_keys = layer.horizon, rows(work.own_keys, layer.steps)
    for step in range(0, layer.steps, LANES):
        _write_keys(count - step, layer, below(key_value, step), beside(own_keys, step))
    values, scores, weights = beside(key_value, layer.key_width), view(work.head), view(work.weights)
    _attend(
        count,
        layer,
        memory,
        work,
        values.data,
        values.stride,
        query,
        view(layer.causal),
        scores,
        weights,
        out,
    )
