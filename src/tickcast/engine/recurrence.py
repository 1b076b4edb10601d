"""One LSTM layer over a block of rows, for the network and for `Int8LSTM` alike."""

from tickcast.compiled.jit import kernel
from tickcast.compiled.struct import Struct
from tickcast.engine.activations import sigmoid, tanh
from tickcast.engine.products import Linear, linear, product_tile, quantize
from tickcast.engine.rows import Rows, every, narrow
from tickcast.engine.tiles import STRIP, over_strips
from tickcast.engine.vector import fma, groups

GATES = 4


class LSTMLayer(Struct):
    """Each strip of outputs is the write, forget, candidate and output gates of 16 units."""

    width: int  # padded hidden size
    cell: int  # in a row of states, the column of the cell state; the hidden state comes first
    input: Linear
    recurrent: Linear


@over_strips
def _step(done: int, layer: LSTMLayer, backward: bool, before: Rows, of_inputs: Rows, after: Rows) -> None:
    column = layer.recurrent.outputs - STRIP - done if backward else done
    write, forget, candidate, output = groups(product_tile(layer.recurrent, before, column, of_inputs))
    unit, at = column // GATES, layer.cell
    cell = fma(sigmoid(forget), narrow(before)[at + unit], sigmoid(write) * tanh(candidate))
    narrow(after)[at + unit] = cell
    narrow(after)[unit] = sigmoid(output) * tanh(cell)


@kernel
def recur(series: int, steps: int, layer: LSTMLayer, x: Rows, state: Rows, gates: Rows, out: Rows) -> None:
    """Run `steps` rows of each series from its row of `state`, and give the state after every row.

    `x` and `out` hold all steps of the first series, then those of the next. `x` and the hidden states
    are quantized; the cell states stay in FP32. `gates` is working memory, with a row for each of `x`.
    """
    linear(series * steps, layer.input, x, gates)
    for step in range(steps):
        after = every(out, step, steps)
        # Every other step starts from the last weights, which the cache still holds.
        _step(series, layer.recurrent.outputs, layer, step % 2 == 1, state, every(gates, step, steps), after)
        quantize(series, after, layer.width)
        state = after
