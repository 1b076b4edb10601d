"""One LSTM layer over a block of rows, for the network and for `Int8LSTM` alike."""

from tickcast.compiled.jit import inline, kernel
from tickcast.compiled.struct import Struct
from tickcast.engine.activations import sigmoid, tanh
from tickcast.engine.cpu import cache_sizes
from tickcast.engine.products import Linear, append_codes, linear, product_tile, quantize
from tickcast.engine.rows import Rows, every, in_registers, narrower, wider
from tickcast.engine.tiles import STRIP, over_short_rows, over_strips
from tickcast.engine.vector import Vector, dealt, fma

GATES = 4


class LSTMLayer(Struct):
    """Each strip of outputs is the write, forget, candidate and output gates of 16 units."""

    width: int  # padded hidden size
    cell: int  # in a row of states, the column of the cell state; the hidden state comes first
    cached: int  # outputs whose recurrent weights outlast a step in a cache
    input: Linear
    recurrent: Linear


def cached_outputs(width: int) -> int:
    """`LSTMLayer.cached` for a padded hidden size: whole strips, in the last cache too small for all."""
    fitting = [size * 3 // 4 // (width * STRIP) * STRIP for size in cache_sizes()]
    return max((outputs for outputs in fitting if outputs < GATES * width), default=0)


@inline
def _cells(layer: LSTMLayer, column: int, before: Rows, of_inputs: Rows, after: Rows) -> Vector:
    """Step the units whose gates are the tile of `of_inputs` at `column`, and return their hidden state."""
    write, forget, candidate, output = dealt(product_tile(layer.recurrent, before, column, of_inputs), GATES)
    unit, at = column // GATES, layer.cell
    cell = fma(sigmoid(forget), before[at + unit], sigmoid(write) * tanh(candidate))
    hidden = sigmoid(output) * tanh(cell)
    after[at + unit], after[unit] = cell, hidden
    return hidden


@over_strips
def _step(done: int, layer: LSTMLayer, first: int, before: Rows, of_inputs: Rows, after: Rows) -> None:
    column, outputs = first + done, layer.recurrent.outputs
    column = column if column < outputs else column - outputs
    _cells(layer, column, narrower(before, GATES), of_inputs, narrower(after, GATES))


@over_short_rows(GATES)
def _short_step(layer: LSTMLayer, before: Rows, of_inputs: Rows, after: Rows) -> None:
    hidden = _cells(layer, 0, before, wider(of_inputs, GATES), after)
    append_codes(in_registers(hidden), 1.0, after.columns, after)


@kernel
def recur(series: int, steps: int, layer: LSTMLayer, x: Rows, state: Rows, gates: Rows, out: Rows) -> None:
    """Run `steps` rows of each series from its row of `state`, and give the state after every row.

    `x` and `out` hold all steps of the first series, then those of the next. `x` and the hidden states
    are quantized; the cell states stay in FP32. `gates` is working memory, with a row for each of `x`.
    """
    linear(series * steps, layer.input, x, gates)
    first, outputs = 0, layer.recurrent.outputs
    for step in range(steps):
        of_inputs, after = every(gates, step, steps), every(out, step, steps)
        if not _short_step(series, layer.width, layer, state, of_inputs, after):
            _step(series, outputs, layer, first, state, of_inputs, after)
            quantize(series, after, layer.width)
        state = after
        # The next step starts with the weights that the cache still holds, and goes round. Sweeping back
        # over them instead would break the stream that the CPU prefetches.
        first = first - layer.cached if first >= layer.cached else first - layer.cached + outputs
