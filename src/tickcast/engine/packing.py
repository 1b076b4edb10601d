"""From a model file's INT8 tensors, which are untrusted, to the layout that this CPU's kernels read."""

from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tickcast.config import TFTConfig, embedding_dim
from tickcast.engine.attention import Attention
from tickcast.engine.dot import QUAD, coding, fit_weights
from tickcast.engine.layers import Gate, GatedResidual, Inputs, QuantileHead, Selection
from tickcast.engine.memory import Arena
from tickcast.engine.products import MAX_CODE, Linear, quantized_width
from tickcast.engine.recurrence import GATES, LSTMLayer, cached_outputs
from tickcast.engine.rows import Buffer
from tickcast.engine.tft import Network
from tickcast.engine.tiles import STRIP
from tickcast.engine.vector import LANES, padded
from tickcast.errors import ModelError
from tickcast.files import checked

Array = NDArray[Any]


def _side_by_side(*parts: int) -> Array:
    """The output in each lane, where each of these parts of a layer is padded. Padding is -1."""
    lanes = [np.arange(padded(size)) for size in parts]
    starts = accumulate(parts, initial=0)
    return np.concatenate(
        [np.where(at < size, start + at, -1) for at, size, start in zip(lanes, parts, starts, strict=False)]
    )


def _arranged(x: Array, order: Array) -> Array:
    """The rows of `x` in this order, with zeros for padding."""
    out = x[order]
    out[order < 0] = 0
    return out


class Packer:
    """Builds layers from named tensors, and checks each one's name, type, shape and values."""

    def __init__(self, tensors: Mapping[str, Array]) -> None:
        self._tensors = tensors
        self._unread = set(tensors)
        self.arena = Arena(sum(np.asarray(x).nbytes for x in tensors.values()))

    def floats(self, name: str, *shape: int) -> Array:
        """A float32 tensor."""
        self._unread.discard(name)
        return checked(self._tensors, name, np.float32, shape)

    def codes(self, name: str, channels: int, inputs: int) -> tuple[Array, Array]:
        """An INT8 matrix and its scales."""
        self._unread.discard(name)
        codes = checked(self._tensors, name, np.int8, (channels, inputs))
        scales = self.floats(f"{name}.scales", channels)
        if codes.min() < -MAX_CODE or scales.min() < 0:
            raise ModelError(f"the tensor {name} has a code below -{MAX_CODE} or a negative scale")
        return codes, scales

    def matrix(self, weight: str, bias: str | None, inputs: int, order: Array, gain: float = 1.0) -> Linear:
        """A product whose outputs are laid out in this order, and multiplied by `gain`."""
        channels = int(order.max()) + 1
        codes, scales = (_arranged(x, order) for x in self.codes(weight, channels, inputs))
        outputs, quads = len(codes), padded(inputs, QUAD) // QUAD
        codes, scales = fit_weights(np.pad(codes, [(0, 0), (0, quads * QUAD - inputs)]), scales)
        strips = [codes[at : at + STRIP].view(np.int32).T.ravel() for at in range(0, outputs, STRIP)]
        added = _arranged(self.floats(bias, channels), order) if bias else np.zeros(0)
        limit, zero_point = coding(inputs)
        return Linear(
            inputs=padded(inputs),
            outputs=outputs,
            quads=quads,
            weights=self.arena.keep(np.concatenate(strips), np.int32),
            offsets=self.arena.keep(-zero_point * codes.sum(1, np.int32), np.int32),
            scales=self.arena.keep(scales * (gain / limit)),
            bias=self.arena.keep(added * gain),
        )

    def linear(self, name: str, inputs: int, *parts: int, gain: float = 1.0) -> Linear:
        """An `nn.Linear`."""
        return self.matrix(f"{name}.weight", f"{name}.bias", inputs, _side_by_side(*parts), gain)

    def lstm(self, pattern: str, inputs: int, hidden: int) -> LSTMLayer:
        """An LSTM layer, whose tensors are `pattern` filled with weight_ih, weight_hh and bias."""
        gates = _side_by_side(*[hidden] * GATES).reshape(GATES, -1, LANES).swapaxes(0, 1).ravel()
        return LSTMLayer(
            width=padded(hidden),
            cell=quantized_width(hidden),
            cached=cached_outputs(padded(hidden)),
            input=self.matrix(pattern.format("weight_ih"), pattern.format("bias"), inputs, gates),
            recurrent=self.matrix(pattern.format("weight_hh"), None, hidden, gates),
        )

    def gate(self, name: str, inputs: int, width: int) -> Gate:
        """A `Gate`."""
        return Gate(
            width=width,
            share=1 / width,
            linear=self.linear(f"{name}.linear", inputs, width, width),
            weight=self.arena.keep_padded(self.floats(f"{name}.norm.weight", width)),
            bias=self.arena.keep_padded(self.floats(f"{name}.norm.bias", width)),
        )

    def gated_residual(self, name: str, width: int, hidden: int) -> GatedResidual:
        """A `GatedResidual`, but for its context's projection."""
        first = self.linear(f"{name}.linear", width, hidden)
        return GatedResidual(linear=first, gate=self.gate(f"{name}.gate", hidden, width))

    def selection(self, name: str, columns: int, categories: Sequence[int], hidden: int) -> Selection:
        """A `Selection`."""
        reals, widths = columns - len(categories), [embedding_dim(size) for size in categories]
        width = max(1, reals + sum(widths))
        mean, scale = (self.floats(f"{name}.inputs.{part}", reals) for part in ("mean", "scale"))
        if (scale < np.finfo(np.float32).tiny).any():
            raise ModelError(f"the tensor {name}.inputs.scale must be positive")
        tables = [np.zeros(0, np.float32)]
        for i, shape in enumerate(zip(widths, categories, strict=True)):
            codes, scales = self.codes(f"{name}.inputs.embeddings.{i}.weight", *shape)
            with np.errstate(over="ignore"):  # a forecast that overflows is refused
                tables.append((codes.T * scales).ravel())
        inputs = Inputs(
            columns=columns,
            reals=reals,
            padded=padded(width),
            mean=self.arena.keep(np.pad(mean, (0, padded(width) - reals))),
            gain=self.arena.keep(np.pad(1 / scale, (0, padded(width) - reals))),
            codes=np.array(categories, np.int64),
            widths=np.array(widths, np.int64),
            embeddings=np.concatenate(tables),
        )
        return Selection(inputs=inputs, scores=self.gated_residual(f"{name}.scores", width, hidden))

    def buffer(self, values: Array, fill: float = 0.0) -> Buffer:
        """A constant matrix."""
        data = self.arena.keep_padded(values, fill)
        return Buffer(data=data, stride=data.shape[1])

    def attention(self, c: TFTConfig) -> Attention:
        """The `Attention`."""
        keys, steps = c.num_heads * c.head_dim, c.prediction_horizon
        return Attention(
            heads=c.num_heads,
            share=1 / c.num_heads,
            head_dim=c.head_dim,
            lookback=c.lookback,
            horizon=steps,
            slots=padded(c.lookback),
            steps=padded(steps),
            key_width=padded(keys),
            value_width=padded(c.head_dim),
            query=self.linear("attention.query", c.hidden_dim, keys, gain=c.head_dim**-0.5),
            key_value=self.linear("attention.key_value", c.hidden_dim, keys, c.head_dim),
            causal=self.buffer(np.triu(np.full((steps, steps), -np.inf), 1), -np.inf),
        )

    def head(self, c: TFTConfig) -> QuantileHead:
        """The `QuantileHead`."""
        term, level = np.indices((c.num_quantiles, c.num_quantiles))
        above, under = (c.center < term) & (term <= level), (level <= term) & (term < c.center)
        order = _side_by_side(*[c.num_quantiles] * c.num_targets, c.num_extra_outputs)
        return QuantileHead(
            targets=c.num_targets,
            levels=c.num_quantiles,
            padded=padded(c.num_quantiles),
            extras=c.num_extra_outputs,
            outputs=c.num_outputs,
            horizon=c.prediction_horizon,
            linear=self.matrix("head.linear.weight", None, c.hidden_dim, order),
            bias=self.buffer(
                _arranged(self.floats("head.bias", c.prediction_horizon, c.num_outputs).T, order).T
            ),
            central=self.arena.keep_padded(level[0] == c.center),
            outward=self.arena.keep_padded(1.0 * (above | (term == c.center)) - under),
        )

    def network(self, c: TFTConfig) -> Network:
        """The whole network. Every tensor must be part of it."""
        hidden = c.hidden_dim
        static = self.selection("static", c.num_static_features, c.static_categories, hidden)
        historical = self.selection("historical", c.num_historical_features, c.historical_categories, hidden)
        known = self.selection("known", c.num_known_features, c.known_categories, hidden)

        def stack(name: str, selection: Selection) -> list[LSTMLayer]:
            widths = [selection.scores.gate.width] + [hidden] * (c.num_layers - 1)
            return [self.lstm(f"{name}.layers.{i}.{{}}_l0", width, hidden) for i, width in enumerate(widths)]

        network = Network(
            hidden=hidden,
            width=padded(hidden),
            layers=c.num_layers,
            historical=historical,
            encoder=stack("encoder", historical),
            encoder_residual=self.linear("encoder_residual", historical.scores.gate.width, hidden),
            known=known,
            decoder=stack("decoder", known),
            decoder_residual=self.linear("decoder_residual", known.scores.gate.width, hidden),
            lstm_gate=self.gate("lstm_gate", hidden, hidden),
            enrichment=self.gated_residual("enrichment", hidden, hidden),
            attention=self.attention(c),
            attention_gate=self.gate("attention_gate", c.head_dim, hidden),
            feed_forward=self.gated_residual("feed_forward", hidden, hidden),
            output_gate=self.gate("output_gate", hidden, hidden),
            head=self.head(c),
            # A step does not read the rest, so it goes last, out of the others' way in the cache.
            static=static,
            static_projection=self.linear("static_projection", static.scores.gate.width, hidden),
            selection_context=self.gated_residual("selection_context", hidden, hidden),
            enrichment_context=self.gated_residual("enrichment_context", hidden, hidden),
            contexts=[
                self.matrix(f"{name}.context.weight", f"{name}.linear.bias", hidden, _side_by_side(hidden))
                for name in ("historical.scores", "known.scores", "enrichment")
            ],
        )
        if self._unread:
            raise ModelError(f"the tensor {min(self._unread)} is not part of the network")
        return network
