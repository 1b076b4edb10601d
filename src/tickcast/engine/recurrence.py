"""One LSTM layer over a block of rows, for the network and for `Int8LSTM` alike."""

from tickcast.compiled.jit import kernel
from tickcast.compiled.struct import Struct
from tickcast.engine.activations import sigmoid, tanh
from tickcast.engine.products import Linear, add_product, linear, quantize
from tickcast.engine.rows import Buffer, Rows, beside, every, view
from tickcast.engine.tiles import over_rows
from tickcast.engine.vector import LANES, fma

GATES = 4


class LSTMLayer(Struct):
    """Outputs are the write, forget, candidate and output gates, each padded to `width`."""

    width: int  # padded hidden size
    cell: int  # in a row of states, the column of the cell state; the hidden state comes first
    input: Linear
    recurrent: Linear


class Gates(Struct):
    """Working memory of the recurrence."""

    of_inputs: Buffer  # [rows, 4 * width] the inputs' share, for all steps
    whole: Buffer  # [series, 4 * width] of one step


@over_rows
def _cell(gates: Rows, width: int, before: Rows, cell: Rows, hidden: Rows) -> None:
    for unit in range(0, width, LANES):
        written = sigmoid(gates[unit]) * tanh(gates[2 * width + unit])
        cell[unit] = fma(sigmoid(gates[width + unit]), before[unit], written)
    # A loop of its own: each pass then waits less on itself, and more passes overlap.
    for unit in range(0, width, LANES):
        hidden[unit] = sigmoid(gates[3 * width + unit]) * tanh(cell[unit])


@kernel
def recur(series: int, steps: int, layer: LSTMLayer, x: Rows, state: Rows, gates: Gates, out: Rows) -> None:
    """Run `steps` rows of each series from its row of `state`, and give the state after every row.

    `x` and `out` hold all steps of the first series, then those of the next. `x` and the hidden states
    are quantized; the cell states stay in FP32.
    """
    of_inputs, whole = view(gates.of_inputs), view(gates.whole)
    linear(series * steps, layer.input, x, of_inputs)
    for step in range(steps):
        after = every(out, step, steps)
        add_product(series, layer.recurrent, state, every(of_inputs, step, steps), whole, step % 2 == 1)
        _cell(series, whole, layer.width, beside(state, layer.cell), beside(after, layer.cell), after)
        quantize(series, after, layer.width)
        state = after
