"""Matrix products: INT8 for weights, FP32 for attention, which has none.

A row of activations is its floats, padded with zeros to whole groups of lanes. `quantize` appends the
row's INT8 form: its largest magnitude, then a code for each float. The scale is the row's own, so that
a result never depends on the other rows of a batch.
"""

from tickcast.compiled.jit import inline, kernel
from tickcast.compiled.struct import F32, I32, Struct, shifted
from tickcast.engine.activations import ROUNDER
from tickcast.engine.dot import QUAD, ZERO_POINT, dot
from tickcast.engine.rows import (
    Rows,
    beside,
    filled,
    load_part,
    repeated,
    rows,
    spread,
    store_bytes,
    store_part,
)
from tickcast.engine.tiles import STRIP, over_rows, over_tiles
from tickcast.engine.vector import (
    LANES,
    Vector,
    absolute,
    add_integers,
    fma,
    largest,
    maximum,
    padded,
    to_float,
)

MAX_CODE = 127
_CODES = LANES  # floats from the end of a row's own to its first code; the largest magnitude fills them
_LEAST_PEAK = 1e-20  # keeps a row of zeros from dividing by zero


def quantized_width(width: int) -> int:
    """The floats that a row of `width` activations takes with its INT8 form."""
    return padded(padded(width) + _CODES + padded(width) // QUAD)


class Linear(Struct):
    """An INT8 weight matrix, in strips of `STRIP` outputs that are each read straight through."""

    inputs: int  # padded
    outputs: int  # padded
    quads: int  # of inputs
    weights: I32  # [strips, quads, outputs of the strip], four codes in each
    offsets: I32  # [outputs] the sums' first value, which undoes the zero point
    scales: F32  # [outputs] from a sum to a float, for a row whose largest magnitude is 1
    bias: F32  # [outputs], or empty if the caller always has something else to add


@over_rows
def quantize(x: Rows, width: int) -> None:
    """Append their INT8 form to rows of the padded `width`."""
    peak = filled(x, _LEAST_PEAK)
    for column in range(0, width, LANES):
        peak = maximum(absolute(x[column]), peak)
    peak = largest(peak)
    x[width] = peak
    gain = float(MAX_CODE) / peak
    for column in range(0, width, LANES):
        store_bytes(x, width + _CODES + column // QUAD, fma(x[column], gain, ROUNDER + ZERO_POINT))


@inline
def product_tile(layer: Linear, x: Rows, column: int, addend: Rows) -> Vector:
    """The tile at `column` of addend + x @ weights.T, where `x` is quantized."""
    quads, codes = layer.quads, beside(x, layer.inputs + _CODES)
    strip = column - column % STRIP
    weights = shifted(layer.weights, strip * quads + column - strip)
    apart = min(STRIP, layer.outputs - strip)
    sums, quad = repeated(layer.offsets, column, addend), 0
    if x.height == 1:  # one row has too few sums to keep the multipliers busy, so it takes two sets
        others = filled(addend, 0.0)
        while quad + 1 < quads:
            sums = dot(sums, codes, quad, shifted(weights, quad * apart))
            others = dot(others, codes, quad + 1, shifted(weights, (quad + 1) * apart))
            quad += 2
        sums = add_integers(sums, others)
    while quad < quads:
        sums = dot(sums, codes, quad, shifted(weights, quad * apart))
        quad += 1
    # One scale at a time: their product would be a second tile, for which there are no registers.
    return fma(
        to_float(sums) * repeated(layer.scales, column, addend), spread(x, layer.inputs), addend[column]
    )


@over_tiles
def _product(column: int, layer: Linear, x: Rows, addend: Rows, out: Rows) -> None:
    out[column] = product_tile(layer, x, column, addend)


@inline
def add_product(count: int, layer: Linear, x: Rows, addend: Rows, out: Rows) -> None:
    """out = addend + x @ weights.T, on `count` quantized rows."""
    _product(count, layer.outputs, layer, x, addend, out)


@inline
def linear(count: int, layer: Linear, x: Rows, out: Rows) -> None:
    """out = bias + x @ weights.T, on `count` quantized rows."""
    add_product(count, layer, x, rows(layer.bias, 0), out)


@over_tiles
def float_product(column: int, x: Rows, depth: int, y: F32, stride: int, addend: Rows, out: Rows) -> None:
    """out = addend + x[:, :depth] @ y, where the rows of `y` are `stride` apart. Sums run in order."""
    sums = addend[column]
    for k in range(depth):
        sums = fma(spread(x, k), repeated(y, k * stride + column, out), sums)
    out[column] = sums


@kernel
def copy(count: int, x: Rows, width: int, out: Rows) -> None:
    """Copy `count` rows of the padded `width`."""
    for row in range(count):
        for column in range(0, width, LANES):
            out[row * out.stride + column] = x[row * x.stride + column]


@kernel
def copy_in(count: int, x: Rows, width: int, out: Rows) -> None:
    """Copy `count` rows of a caller's array, which has no padding, into padded ones."""
    for row in range(count):
        for column in range(0, width, LANES):
            out[row * out.stride + column] = load_part(beside(x, row * x.stride), column, width)


@kernel
def copy_out(count: int, x: Rows, width: int, out: Rows) -> None:
    """Copy `count` padded rows into a caller's array, which has no padding."""
    for row in range(count):
        for column in range(0, width, LANES):
            store_part(beside(out, row * out.stride), column, width, x[row * x.stride + column])
