"""The ONNX graphs that only the peers need: a bare LSTM, and many origins on one shared encoder."""

import numpy as np
import onnx
import torch

from tickcast.export.forms import State
from tickcast.export.graph import Graph, Value, concat
from tickcast.export.network import Cell, LSTMWeights, Network, lstm_layer
from tickcast.model.tft import TemporalFusionTransformer


def lstm_graph(lstm: torch.nn.LSTM, batch: int, rows: int) -> onnx.ModelProto:
    """`x[B,T,F] -> y[B,T,D]`."""
    graph = Graph("lstm")
    x = graph.input("x", (batch, rows, lstm.input_size)).transpose(1, 0, 2)
    for layer in lstm.all_weights:
        x, _ = lstm_layer(x, LSTMWeights(*(weight.detach().numpy() for weight in layer)))
    graph.output("y", x.transpose(1, 0, 2), (batch, rows, lstm.hidden_size))
    return graph.model()


def sequence_graph(tft: TemporalFusionTransformer, static: np.ndarray, rows: int) -> onnx.ModelProto:
    """`historical[T,F], future[T,H,K], *State -> quantiles[T,H,Q], *State` for one series.

    The encoder runs once over the rows, and the decoder takes all the origins as one batch.
    """
    c = tft.config
    network = Network(graph := Graph("sequence"), c, tft.tensors())
    context = network.contextualize(graph.constant(static))
    historical = graph.input("historical", (rows, c.num_historical_features)).unsqueeze(1)
    future = graph.input("future", (rows, c.prediction_horizon, c.num_known_features)).transpose(1, 0, 2)
    before = State.declare(network, 1)

    x = selected = network.select("historical", historical, context.selection)
    last, origins = [], []
    for weights, start in zip(network.lstm_weights("encoder"), before.cells(c.num_layers), strict=True):
        hidden, end = lstm_layer(x, weights, start)
        cells = _cell_states(x, hidden, weights, start, rows)
        origins.append(Cell(hidden.transpose(1, 0, 2), cells.transpose(1, 0, 2)))
        last.append(end)
        x = hidden
    memory = concat([before.memory, network.remember(context, x, selected).transpose(1, 0, 2)], 1)
    visible = before.visible.op("Pad", [0, 0, 0, rows], 1.0)
    windows = np.arange(rows)[:, None] + np.arange(1, c.lookback + 1)
    seen = (part.squeeze(0).op("Gather", windows) for part in (memory, visible))
    quantiles = network.decode(context, future, origins, *seen)
    graph.output("quantiles", quantiles, (rows, c.prediction_horizon, c.num_quantiles))
    State.join(last, memory.slice(1, rows), visible.slice(1, rows)).publish(network, 1)
    return graph.model()


def _cell_states(x: Value, hidden: Value, weights: LSTMWeights, start: Cell, rows: int) -> Value:
    """The cell state after every row. ONNX's LSTM gives only the last, but the gates follow from `hidden`."""
    needed = 3 * weights.weight_hh.shape[1]  # all but the output gate
    w_ih, w_hh, b_ih, b_hh = (part[:needed] for part in weights)
    gates = x @ w_ih.T + concat([start.hidden, hidden.slice(0, 0, -1)], 0) @ w_hh.T + (b_ih + b_hh)
    write, forget, candidate = x.graph.node("Split", [gates], outputs=3, axis=-1)
    keep, new = forget.op("Sigmoid"), write.op("Sigmoid") * candidate.op("Tanh")
    # cell[t] = keep[t] * cell[t-1] + new[t], as a prefix scan of log2(rows) passes.
    for span in (1 << i for i in range((rows - 1).bit_length())):
        shift = [span, 0, 0, 0, 0, 0]
        new = new + keep * new.slice(0, 0, -span).op("Pad", shift)
        keep = keep * keep.slice(0, 0, -span).op("Pad", shift, 1.0)
    return new + keep * start.cell
