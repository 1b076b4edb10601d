"""The Temporal Fusion Transformer in standard ONNX operators, layer for layer as in `model/`.

PyTorch's own exporter takes some 15 s a graph and two more packages, where this takes milliseconds.
Sequences are time-major, as ONNX's LSTM wants them. Shapes: B series, T rows, H steps, Q outputs,
D hidden, M lookback.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tickcast.config import TFTConfig
from tickcast.export.graph import Graph, Value, concat

_MASKED = -1e9  # added to an attention score to hide its row
_GATE_ORDER = [0, 3, 1, 2]  # PyTorch stores input, forget, cell, output; ONNX input, output, forget, cell


class Context(NamedTuple):
    """What the static inputs say, each [B,D]."""

    selection: Value
    enrichment: Value


class Cell(NamedTuple):
    """The state of one LSTM layer, each [1,B,D]."""

    hidden: Value
    cell: Value


class LSTMWeights(NamedTuple):
    """One layer's weights, named and laid out as in `nn.LSTM`."""

    weight_ih: np.ndarray
    weight_hh: np.ndarray
    bias_ih: np.ndarray
    bias_hh: np.ndarray


def lstm_layer(x: Value, weights: LSTMWeights, start: Cell | None = None) -> tuple[Value, Cell]:
    """The hidden states [T,B,D] over `x[T,B,:]`, and the last state. No `start` means zeros."""
    hidden = weights.weight_hh.shape[1]
    w, r, w_bias, r_bias = (a.reshape(4, hidden, -1)[_GATE_ORDER].reshape(1, 4 * hidden, -1) for a in weights)
    inputs = [x, w, r, np.concatenate([w_bias, r_bias], 1)[..., 0], *([None, *start] if start else [])]
    y, *last = x.graph.node("LSTM", inputs, outputs=3, hidden_size=hidden)
    return y.squeeze(1), Cell(*last)


@dataclass(frozen=True)
class Network:
    """Writes the stages of the network with the FP32 `tensors` into `graph`."""

    graph: Graph
    config: TFTConfig
    tensors: Mapping[str, np.ndarray]

    def contextualize(self, static: Value) -> Context:
        """The contexts of `static[B,:]`."""
        x = self.linear("static_projection", self.select("static", static))
        return Context(self.residual("selection_context", x), self.residual("enrichment_context", x))

    def encode(
        self, context: Context, historical: Value, start: Sequence[Cell] | None = None
    ) -> tuple[Value, list[Cell]]:
        """Keys and values [B,:,:] of up to M last rows of `historical[T,B,:]`, and the LSTM's last state."""
        selected = self.select("historical", historical, context.selection)
        output, cells = self.lstm("encoder", selected, start)
        recent = (x.slice(0, -self.config.lookback) for x in (output, selected))
        return self.remember(context, *recent).transpose(1, 0, 2), cells

    def remember(self, context: Context, output: Value, selected: Value) -> Value:
        """Keys and values [T,B,:] of the encoder's `output` rows, whose inputs were `selected`."""
        x = self.gate("lstm_gate", output, self.linear("encoder_residual", selected))
        return self.linear("attention.key_value", self.residual("enrichment", x, context.enrichment))

    def decode(
        self, context: Context, future: Value, start: Sequence[Cell], memory: Value, visible: Value | None
    ) -> Value:
        """Quantiles [B,H,Q] given `future[H,B,:]`. `visible[B,M]` is 0 where `memory` holds no row yet."""
        selected = self.select("known", future, context.selection)
        output, _ = self.lstm("decoder", selected, start)
        skip = self.gate("lstm_gate", output, self.linear("decoder_residual", selected))
        x = self.residual("enrichment", skip, context.enrichment)
        x = self.gate("attention_gate", self.attend(x, memory, visible), x)
        x = self.gate("output_gate", self.residual("feed_forward", x), skip)
        return self.head(x)

    def linear(self, name: str, x: Value) -> Value:
        y = x @ self.tensors[f"{name}.weight"].T
        return y + self.tensors[f"{name}.bias"] if f"{name}.bias" in self.tensors else y

    def gate(self, name: str, x: Value, residual: Value) -> Value:
        value, switch = self.graph.node("Split", [self.linear(f"{name}.linear", x)], outputs=2, axis=-1)
        norm = (self.tensors[f"{name}.norm.{part}"] for part in ("weight", "bias"))
        return (residual + value * switch.op("Sigmoid")).op("LayerNormalization", *norm, epsilon=1e-5)

    def residual(self, name: str, x: Value, context: Value | None = None) -> Value:
        hidden = self.linear(f"{name}.linear", x)
        if context is not None:
            hidden = hidden + self.linear(f"{name}.context", context)
        return self.gate(f"{name}.gate", hidden.op("Elu"), x)

    def select(self, kind: str, x: Value, context: Value | None = None) -> Value:
        x = self.embed(kind, x)
        width = self.tensors[f"{kind}.scores.linear.weight"].shape[1]
        return x * self.residual(f"{kind}.scores", x, context).op("Softmax", axis=-1) * float(width)

    def embed(self, kind: str, x: Value) -> Value:
        """Standardized real columns, then an embedding of each categorical one."""
        mean, scale = (self.tensors[f"{kind}.inputs.{part}"] for part in ("mean", "scale"))
        reals, categorical = len(mean), len(getattr(self.config, f"{kind}_categories"))
        if not reals + categorical:  # one column of zeros stands for none
            return x.op("Pad", [0] * (3 if kind == "static" else 5) + [1])
        parts = [((x.slice(-1, 0, reals) if categorical else x) - mean).op("Div", scale)] if reals else []
        for i in range(categorical):
            table = self.graph.constant(self.tensors[f"{kind}.inputs.embeddings.{i}.weight"])
            parts.append(table.op("Gather", x.op("Gather", reals + i, axis=-1).integers()))
        return concat(parts, -1)

    def lstm_weights(self, name: str) -> list[LSTMWeights]:
        return [
            LSTMWeights(*(self.tensors[f"{name}.layers.{i}.{part}_l0"] for part in LSTMWeights._fields))
            for i in range(self.config.num_layers)
        ]

    def lstm(self, name: str, x: Value, start: Sequence[Cell] | None) -> tuple[Value, list[Cell]]:
        cells = []
        for i, weights in enumerate(self.lstm_weights(name)):
            x, last = lstm_layer(x, weights, start[i] if start else None)
            cells.append(last)
        return x, cells

    def attend(self, x: Value, memory: Value, visible: Value | None) -> Value:
        """From the decoder rows `x[H,B,D]` to `memory[B,M,:]` and to themselves, causally."""
        heads, width, steps = self.config.num_heads, self.config.head_dim, self.config.prediction_horizon

        def score(rows: Value) -> tuple[Value, Value]:
            keys, values = self.graph.node("Split", [rows, [heads * width, width]], outputs=2, axis=-1)
            return queries @ keys.reshape(0, 0, heads, width).transpose(0, 2, 3, 1), values

        queries = self.linear("attention.query", x) * width**-0.5
        queries = queries.reshape(0, 0, heads, width).transpose(1, 2, 0, 3)
        past, past_values = score(memory)
        if visible is not None:
            past = past + ((visible - 1.0) * -_MASKED).reshape(0, 1, 1, -1)
        own, own_values = score(self.linear("attention.key_value", x).transpose(1, 0, 2))
        own = own + np.triu(np.full((steps, steps), _MASKED), 1)
        weights = concat([past, own], -1).op("Softmax", axis=-1).op("ReduceMean", axes=[1], keepdims=0)
        return (weights @ concat([past_values, own_values], 1)).transpose(1, 0, 2)

    def head(self, x: Value) -> Value:
        """Each target's quantiles, then the extra outputs."""
        c, levels = self.config, self.config.num_quantiles
        raw = self.linear("head.linear", x).transpose(1, 0, 2) + self.tensors["head.bias"]
        if c.num_outputs == levels:
            return self.ordered(raw)
        parts = [self.ordered(raw.slice(2, i * levels, (i + 1) * levels)) for i in range(c.num_targets)]
        return concat([*parts, raw.slice(2, c.num_targets * levels)] if c.num_extra_outputs else parts, 2)

    def ordered(self, raw: Value) -> Value:
        """The central level, plus softplus gaps outward from it."""
        center = self.config.center
        gaps, middle = raw.op("Softplus"), raw.slice(2, center, center + 1)
        parts = [middle]
        if center:
            parts.insert(0, middle - gaps.slice(2, 0, center).op("CumSum", 2, reverse=1))
        if center + 1 < self.config.num_quantiles:
            parts.append(middle + gaps.slice(2, center + 1).op("CumSum", 2))
        return concat(parts, 2)
