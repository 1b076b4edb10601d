"""The network's building blocks, as in `tickcast.model.layers`.

Each takes `count` rows and writes `out`, quantized, so that the next block can multiply it at once.
"""

import math

from tickcast.compiled.jit import inline, kernel
from tickcast.compiled.struct import F32, I64, Struct, shifted
from tickcast.engine.activations import elu, exp, sigmoid, softplus
from tickcast.engine.products import (
    Linear,
    add_product,
    after_product,
    append_codes,
    copy_out,
    float_tile,
    quantize,
)
from tickcast.engine.rows import (
    Buffer,
    Rows,
    below,
    beside,
    filled,
    load_part,
    repeated,
    rows,
    spread,
    store_part,
    view,
)
from tickcast.engine.tiles import over_rows
from tickcast.engine.vector import LANES, Vector, fma, keep, largest, maximum, sqrt, total, within

MAX_INPUT = 1e9  # standard deviations from the mean; below it no square or sum overflows
MAX_FLOAT = 3.4028234e38
_EPSILON = 1e-5  # LayerNorm's


class Scratch(Struct):
    """Working memory that a block needs only while it runs."""

    hidden: Buffer  # inside a gated residual network
    raw: Buffer  # a product's result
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
    share: float  # 1 / width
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


@inline
def _gate_and_normalize(raw: Rows, padded: int, layer: Gate, residual: Rows) -> Vector:
    """From a gate's two halves in `raw` to its result: the first half times the gain that is returned."""
    # The mean and the variance come from one pass. Measured from one of its own numbers, a row's mean is
    # too small for their difference to lose digits.
    origin, sums, squares = spread(residual, 0), filled(raw, -0.0), filled(raw, -0.0)
    for column in range(0, padded, raw.columns):
        skipped = keep(residual[column] - origin, layer.width - column, 0.0)
        raw[column] = x = fma(raw[column], sigmoid(raw[padded + column]), skipped)
        sums, squares = sums + x, squares + x * x
    mean = total(sums) * layer.share
    variance = fma(total(squares), layer.share, fma(mean, 0.0 - mean, _EPSILON))
    deviation, weight, bias = sqrt(maximum(variance, _EPSILON)), layer.weight, layer.bias
    for column in range(0, padded, raw.columns):
        weighted = (raw[column] - mean) * repeated(weight, column, raw)
        raw[column] = fma(repeated(bias, column, raw), deviation, weighted)
    return 1.0 / deviation


@after_product(2)
def _gate(raw: Rows, padded: int, layer: Gate, residual: Rows, out: Rows) -> None:
    gain = _gate_and_normalize(raw, padded, layer, residual)
    for column in range(0, padded, raw.columns):
        out[column] = raw[column] * gain
    append_codes(raw, gain, padded, out)


@kernel
def gate(count: int, layer: Gate, x: Rows, residual: Rows, scratch: Scratch, out: Rows) -> None:
    """Gate, add and normalize. `out` may be `x` or `residual`."""
    _gate(count, layer.linear, x, rows(layer.linear.bias, 0), view(scratch.raw), layer, residual, out)


@after_product(1)
def _elu(raw: Rows, padded: int, out: Rows) -> None:
    for column in range(0, padded, raw.columns):
        raw[column] = elu(raw[column])
    append_codes(raw, 1.0, padded, out)


@kernel
def _hidden_layer(count: int, layer: GatedResidual, x: Rows, context: Rows, scratch: Scratch) -> None:
    """ELU(Linear(x) + context) into `scratch.hidden`, whose INT8 form is all that is read."""
    _elu(count, layer.linear, x, context, view(scratch.raw), view(scratch.hidden))


@inline
def gated_residual(
    count: int, layer: GatedResidual, x: Rows, context: Rows, scratch: Scratch, out: Rows
) -> None:
    """The gated residual network. `context` is already projected, and includes the first bias."""
    _hidden_layer(count, layer, x, context, scratch)
    gate(count, layer.gate, view(scratch.hidden), x, scratch, out)


@inline
def no_context(layer: GatedResidual) -> Rows:
    """The `context` of a gated residual network that has none."""
    return rows(layer.linear.bias, 0)


@inline
def exponentiate(scores: Rows, gain: Vector, width: int) -> Vector:
    """Turn `scores` into the numerators of softmax(gain * scores), and return its denominator."""
    peaks = filled(scores, -math.inf)
    for column in range(0, width, scores.columns):
        peaks = maximum(scores[column], peaks)
    peak, sums = largest(peaks), filled(scores, -0.0)
    for column in range(0, width, scores.columns):
        scores[column] = weights = exp((scores[column] - peak) * gain)
        sums = sums + weights
    return total(sums)


@after_product(2, widest=3 * LANES)
def _weigh(raw: Rows, padded: int, layer: Gate, x: Rows) -> None:
    gain = _gate_and_normalize(raw, padded, layer, x)
    last = padded - raw.columns
    raw[last] = keep(raw[last], layer.width - last, -math.inf)
    scale = float(layer.width) / exponentiate(raw, gain, padded)
    for column in range(0, padded, raw.columns):
        raw[column] = raw[column] * x[column]
    append_codes(raw, scale, padded, x)


@kernel
def select(count: int, layer: Selection, x: Rows, context: Rows, scratch: Scratch) -> None:
    """Variable selection on embedded rows. The result replaces their INT8 form only."""
    last = layer.scores.gate
    quantize(count, x, layer.inputs.padded)
    _hidden_layer(count, layer.scores, x, context, scratch)
    _weigh(count, last.linear, view(scratch.hidden), rows(last.linear.bias, 0), view(scratch.raw), last, x)


@over_rows
def _order(layer: QuantileHead, raw: Rows, out: Rows) -> None:
    """Write one target's quantiles. Its `raw` outputs become their gaps."""
    levels, width = layer.levels, layer.padded
    for column in range(0, width, LANES):
        central = repeated(layer.central, column, raw)
        raw[column] = fma(central, raw[column], (1.0 - central) * softplus(raw[column]))
    # Neighbouring levels add the same terms in the same order, but for one gap. Rounding is monotonic,
    # so they cannot cross.
    for column in range(0, width, LANES):
        sums = float_tile(raw, levels, shifted(layer.outward, column), width, filled(raw, 0.0))
        store_part(out, column, levels, sums)


@kernel
def quantiles(layer: QuantileHead, x: Rows, scratch: Scratch, out: F32) -> bool:
    """Write one origin's outputs to the caller's array, and tell whether they are finite."""
    count, raw, written = layer.horizon, view(scratch.raw), rows(out, layer.outputs)
    add_product(count, layer.linear, x, view(layer.bias), raw)
    finite = True
    for row in range(count):
        for column in range(0, layer.linear.outputs, LANES):
            finite &= within(below(raw, row)[column], MAX_FLOAT / 1024)  # so that a sum of gaps is finite too
    for _ in range(layer.targets):
        _order(count, layer, raw, written)
        raw, written = beside(raw, layer.padded), beside(written, layer.levels)
    copy_out(count, raw, layer.extras, written)
    return finite
