"""The network's building blocks, as in `tickcast.model.layers`.

Each takes `count` rows and writes `out`, quantized, so that the next block can multiply it at once.
"""

import math

from tickcast.compiled.jit import inline, kernel
from tickcast.compiled.struct import F32, I64, Struct, shifted
from tickcast.engine.activations import elu, exp, sigmoid, softplus
from tickcast.engine.products import Linear, add_product, copy_out, float_product, linear, quantize
from tickcast.engine.rows import Buffer, Rows, below, beside, filled, load_part, repeated, rows, view
from tickcast.engine.tiles import over_rows
from tickcast.engine.vector import LANES, Vector, fma, keep, largest, maximum, sqrt, total, within

MAX_INPUT = 1e9  # standard deviations from the mean; below it no square or sum overflows
MAX_FLOAT = 3.4028234e38
_EPSILON = 1e-5  # LayerNorm's


class Scratch(Struct):
    """Working memory that a block needs only while it runs."""

    hidden: Buffer  # inside a gated residual network
    gates: Buffer  # a gate's two halves
    scores: Buffer  # of variable selection; the head's raw outputs
    zeros: F32  # as wide as any row


class Inputs(Struct):
    """Standardizes the real columns and appends an embedding of each categorical one."""

    columns: int  # as the caller gives them
    reals: int
    padded: int  # columns after embedding
    mean: F32
    gain: F32  # 1 / scale
    codes: I64  # [categorical columns] how many each has
    widths: I64  # [categorical columns] of their embeddings
    embeddings: F32  # each column's table in turn


class Gate(Struct):
    """LayerNorm(residual + a * sigmoid(b)), where [a, b] = Linear(x)."""

    width: int
    padded: int
    quantizes: int  # 0 if no product reads the result
    linear: Linear  # a and b, each padded
    weight: F32
    bias: F32


class GatedResidual(Struct):
    """Gate(ELU(Linear(x) + context), x)."""

    linear: Linear
    gate: Gate


class Selection(Struct):
    """x * softmax(GRN(x, context)) * width."""

    inputs: Inputs
    scores: GatedResidual


class QuantileHead(Struct):
    """For each target the central level, plus softplus gaps outward from it. Then the extra outputs."""

    targets: int
    levels: int
    padded: int  # levels, padded
    extras: int
    outputs: int  # in the caller's array, for each step
    horizon: int
    linear: Linear  # each target's levels, padded, then the extras
    bias: Buffer  # for each step
    central: F32  # [levels] 1 at the central level, else 0
    outward: F32  # [levels, levels] the sign with which each gap, or the centre, counts in each level


@kernel
def acceptable(count: int, layer: Inputs, x: F32) -> bool:
    """Whether the real columns of `count` rows are finite, and within `MAX_INPUT` once standardized."""
    good = True
    for row in range(count):
        given = rows(shifted(x, row * layer.columns), 0)
        for column in range(0, layer.reals, LANES):
            good &= within(_standardized(layer, given, column), MAX_INPUT)
    return good


@kernel
def known_codes(count: int, layer: Inputs, x: F32) -> bool:
    """Whether the categorical columns of `count` rows hold whole codes that have an embedding."""
    for column in range(layer.columns - layer.reals):
        for row in range(count):
            code = x[row * layer.columns + layer.reals + column]
            if not (0 <= code < layer.codes[column] and code == int(code)):
                return False
    return True


@inline
def _standardized(layer: Inputs, x: Rows, column: int) -> Vector:
    centered = load_part(x, column, layer.reals) - repeated(layer.mean, column, x)
    return centered * repeated(layer.gain, column, x)


@kernel
def embed(count: int, layer: Inputs, x: F32, out: Rows) -> None:
    """Read `count` rows of the caller's array. The result is not quantized yet."""
    for row in range(count):
        given, result = rows(shifted(x, row * layer.columns), 0), below(out, row)
        for column in range(0, layer.padded, LANES):
            result[column] = _standardized(layer, given, column)
        table, place = layer.embeddings, layer.reals
        for column in range(layer.columns - layer.reals):
            codes, width = layer.codes[column], layer.widths[column]
            # Checked already, but another thread may have written to the array since.
            code = min(max(int(given.data[layer.reals + column]), 0), codes - 1)
            for i in range(width):
                result.data[place + i] = table[code * width + i]
            table, place = shifted(table, codes * width), place + width


@over_rows
def _gate_and_normalize(layer: Gate, gates: Rows, residual: Rows, out: Rows) -> None:
    width, padded, share = layer.width, layer.padded, 1 / layer.width
    sums = filled(out, 0.0)
    for column in range(0, padded, LANES):
        x = fma(gates[column], sigmoid(gates[padded + column]), residual[column])
        out[column] = x
        sums = sums + x
    mean = total(sums) * share
    squares = filled(out, 0.0)
    for column in range(0, padded, LANES):
        centered = keep(out[column] - mean, width - column, 0.0)
        squares = fma(centered, centered, squares)
    gain = 1.0 / sqrt(fma(total(squares), share, _EPSILON))
    weight, bias = layer.weight, layer.bias
    for column in range(0, padded, LANES):
        normalized = (out[column] - mean) * gain
        out[column] = fma(normalized, repeated(weight, column, out), repeated(bias, column, out))


@kernel
def gate(count: int, layer: Gate, x: Rows, residual: Rows, scratch: Scratch, out: Rows) -> None:
    """Gate, add and normalize. `out` may be `x` or `residual`."""
    linear(count, layer.linear, x, view(scratch.gates))
    _gate_and_normalize(count, layer, view(scratch.gates), residual, out)
    if layer.quantizes:
        quantize(count, out, layer.padded)


@over_rows
def _elu(x: Rows, width: int) -> None:
    for column in range(0, width, LANES):
        x[column] = elu(x[column])


@kernel
def gated_residual(
    count: int, layer: GatedResidual, x: Rows, context: Rows, scratch: Scratch, out: Rows
) -> None:
    """The gated residual network. `context` is already projected, and includes the first bias."""
    hidden = view(scratch.hidden)
    add_product(count, layer.linear, x, context, hidden)
    _elu(count, hidden, layer.linear.outputs)
    quantize(count, hidden, layer.linear.outputs)
    gate(count, layer.gate, hidden, x, scratch, out)


@inline
def no_context(layer: GatedResidual) -> Rows:
    """The `context` of a gated residual network that has none."""
    return rows(layer.linear.bias, 0)


@inline
def exponentiate(scores: Rows, width: int) -> Vector:
    """Turn scores into the numerators of their softmax, and return its denominator. -Inf is masked."""
    peak = filled(scores, -math.inf)
    for column in range(0, width, LANES):
        peak = maximum(scores[column], peak)
    peak = largest(peak)
    sums = filled(scores, 0.0)
    for column in range(0, width, LANES):
        weights = exp(scores[column] - peak)
        scores[column] = weights
        sums = sums + weights
    return total(sums)


@over_rows
def _weigh(x: Rows, scores: Rows, width: int, padded: int) -> None:
    last = padded - LANES
    scores[last] = keep(scores[last], width - last, -math.inf)
    gain = float(width) / exponentiate(scores, padded)
    for column in range(0, padded, LANES):
        x[column] = x[column] * scores[column] * gain


@kernel
def select(count: int, layer: Selection, x: Rows, context: Rows, scratch: Scratch) -> None:
    """Variable selection, in place on embedded rows."""
    scores, padded = view(scratch.scores), layer.inputs.padded
    quantize(count, x, padded)
    gated_residual(count, layer.scores, x, context, scratch, scores)
    _weigh(count, x, scores, layer.scores.gate.width, padded)
    quantize(count, x, padded)


@over_rows
def _gaps(layer: QuantileHead, raw: Rows) -> None:
    for column in range(0, layer.padded, LANES):
        central = repeated(layer.central, column, raw)
        raw[column] = fma(central, raw[column], (1.0 - central) * softplus(raw[column]))


@kernel
def quantiles(layer: QuantileHead, x: Rows, scratch: Scratch, out: F32) -> bool:
    """Write one origin's outputs to the caller's array, and tell whether they are finite."""
    count, levels, width = layer.horizon, layer.levels, layer.padded
    raw, result, written = view(scratch.scores), view(scratch.gates), rows(out, layer.outputs)
    add_product(count, layer.linear, x, view(layer.bias), raw)
    finite = True
    for row in range(count):
        for column in range(0, layer.linear.outputs, LANES):
            finite &= within(below(raw, row)[column], MAX_FLOAT / 1024)  # so that a sum of gaps is finite too
    for _ in range(layer.targets):
        _gaps(count, layer, raw)
        # Neighbouring levels add the same terms in the same order, but for one gap. Rounding is monotonic,
        # so they cannot cross.
        float_product(count, width, raw, levels, layer.outward, width, rows(scratch.zeros, 0), result)
        copy_out(count, result, levels, written)
        raw, written = beside(raw, width), beside(written, levels)
    copy_out(count, raw, layer.extras, written)
    return finite
