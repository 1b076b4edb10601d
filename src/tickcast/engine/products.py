"""Matrix products: INT8 for weights, FP32 for attention, which has none.

A row of activations is its floats, padded with zeros to whole groups of lanes. `quantize` appends the
row's INT8 form: its largest magnitude, then a code for each float. The scale is the row's own, so that
a result never depends on the other rows of a batch.
"""

from collections.abc import Callable
from typing import Any

from tickcast.compiled.jit import inline, kernel
from tickcast.compiled.struct import F32, I32, Struct
from tickcast.engine.activations import ROUNDER
from tickcast.engine.dot import QUAD, coding, dot
from tickcast.engine.rows import (
    Rows,
    beside,
    filled,
    first_group,
    in_registers,
    load_part,
    narrower,
    repeated,
    rows,
    spread,
    store_bytes,
    store_part,
    wider,
)
from tickcast.engine.tiles import over_rows, over_short_rows, over_tiles
from tickcast.engine.vector import LANES, Vector, absolute, fma, largest, maximum, padded, to_float

MAX_CODE = 127  # of a weight
_CODES = LANES  # floats from the end of a row's own to its first code; the largest magnitude fills them
_LEAST_PEAK = 1e-20  # keeps a row of zeros from dividing by zero
_coding = inline(coding)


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


@inline
def append_codes(x: Rows, scale: Vector, width: int, out: Rows) -> None:
    """Write the INT8 form of `scale * x` after the floats of `out`. Both have the padded `width`.

    The codes do not depend on a row's positive `scale`, so they need not wait for it.
    """
    peak = filled(x, _LEAST_PEAK)
    for column in range(0, width, x.columns):
        peak = maximum(absolute(x[column]), peak)
    largest_of_row = largest(peak)
    first_group(out)[width] = largest_of_row * scale
    limit, zero_point = _coding(width)
    gain = float(limit) / largest_of_row
    for column in range(0, width, x.columns):
        store_bytes(out, width + _CODES + column // QUAD, fma(x[column], gain, ROUNDER + zero_point))


@over_rows
def quantize(x: Rows, width: int) -> None:
    """Append their INT8 form to rows of the padded `width`."""
    append_codes(x, 1.0, width, x)


@inline
def product_tile(layer: Linear, x: Rows, column: int, addend: Rows) -> Vector:
    """The tile at `column` of addend + x @ weights.T, where `x` is quantized."""
    first, codes = repeated(layer.offsets, column, addend), beside(x, layer.inputs + _CODES)
    sums = dot(first, codes, layer.weights, layer.quads, layer.outputs, column)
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


def after_product(parts: int, widest: int = 2 * LANES) -> Callable[..., Callable[..., None]]:
    """Turn `body(raw, width, *arguments)` into `kernel(count, layer, x, addend, raw, *arguments)`.

    The kernel sets raw = addend + x @ weights.T, which is `parts` rows of the padded `width` side by side,
    and runs `body` on it. Rows up to `widest` stay in registers throughout, and `raw` is not touched.
    """

    def decorate(body: Callable[..., None]) -> Callable[..., None]:
        inlined, long_rows = inline(body), over_rows(body)

        def short(layer: Linear, x: Rows, addend: Rows, arguments: Any) -> None:
            raw = in_registers(product_tile(layer, x, 0, wider(addend, parts)))
            inlined(narrower(raw, parts), x.columns, *arguments)

        short.__name__ = short.__qualname__ = f"{body.__name__}_short"
        short_rows = over_short_rows(parts, widest)(short)

        def both(count: int, layer: Linear, x: Rows, addend: Rows, raw: Rows, *arguments: Any) -> None:
            width = layer.outputs // parts
            if not short_rows(count, width, layer, x, addend, arguments):
                add_product(count, layer, x, addend, raw)
                long_rows(count, raw, width, *arguments)

        return inline(both)

    return decorate


@inline
def float_tile(x: Rows, depth: int, y: F32, stride: int, addend: Vector) -> Vector:
    """addend + x[:, :depth] @ y in FP32, where the rows of `y` are `stride` apart.

    The even terms are summed in order, and so are the odd ones: two sums take half as long to wait for.
    """
    even, odd, k = addend, filled(x, 0.0), 0
    while k + 1 < depth:
        even = fma(spread(x, k), repeated(y, k * stride, x), even)
        odd = fma(spread(x, k + 1), repeated(y, (k + 1) * stride, x), odd)
        k += 2
    if k < depth:
        even = fma(spread(x, k), repeated(y, k * stride, x), even)
    return even + odd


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
