"""The Temporal Fusion Transformer in FP32.

Shapes: B series, T rows, O origins, H steps, L layers, D hidden, M lookback, R rows attended to, and Q
outputs: each target's quantiles in turn, then the extra outputs.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from tickcast.config import TFTConfig
from tickcast.engine.horizons import Horizons
from tickcast.errors import InputError, ModelError
from tickcast.model.checks import Array, as_input, as_origins, check_codes, check_shape
from tickcast.model.layers import Attention, Gate, GatedResidual, QuantileHead, Selection
from tickcast.model.loss import quantile_loss
from tickcast.model.lstm import StackedLSTM

if TYPE_CHECKING:
    from tickcast.engine.network import QuantizedTemporalFusionTransformer

# A long sequence runs in chunks, since attention scores every origin of a chunk against all its rows.
CHUNK = 128  # rows of one series
CHUNK_STEPS = 16_384  # decoder rows of all series


class Context(NamedTuple):
    """What the static inputs say."""

    selection: Tensor  # [B,1,D] steers variable selection
    enrichment: Tensor  # [B,1,D] enriches the LSTMs' outputs
    weights: Tensor  # [B,width] the static inputs' own selection weights


class State(NamedTuple):
    """All that the network keeps of the rows seen so far."""

    hidden: Tensor  # [L,B,D]
    cell: Tensor  # [L,B,D]
    memory: Tensor  # [B,M,(heads+1)*head_dim] keys, then values, of the last rows; oldest first
    visible: Tensor  # [B,M] 1 where `memory` holds a row, 0 before the series began


class Origins(NamedTuple):
    """What the decoder starts from at each origin."""

    hidden: Tensor  # [L,B*O,D]
    cell: Tensor  # [L,B*O,D]
    memory: Tensor  # [B,R,:] keys and values, from the first origin's oldest row to the last origin's own
    visible: Tensor  # [B,O,R] 1 where the origin attends to that row


class Encoded(NamedTuple):
    """What `encode` returns."""

    state: State  # after the last row
    origins: Origins
    weights: Tensor  # [B,T,width] selection weights
    forget: Tensor | None  # [L,B,T,D] forget gates before their sigmoid, if origins were given


class Decoded(NamedTuple):
    """What `decode` returns."""

    quantiles: Tensor  # [B,O,H,Q]
    weights: Tensor  # [B,O*H,width] selection weights
    attention: Tensor  # [B,O,H,R] weights of the encoder rows


class Weights(NamedTuple):
    """Mean weights, as `explain` returns them. Each array that is not empty sums to 1."""

    static: np.ndarray  # one per input variable
    historical: np.ndarray
    known: np.ndarray
    attention: np.ndarray  # [M] by lag: 0 is the origin's own row


class TemporalFusionTransformer(nn.Module):
    """Multi-horizon quantile forecasts from static, observed and known-future inputs.

    The encoder runs once along a series. Each origin decodes from the state at its row, and attends to
    the last `lookback` encoder rows. `contextualize`, `encode` and `decode` are those stages, and check
    nothing; the other methods check their input, and take tensors or NumPy arrays.
    """

    def __init__(self, config: TFTConfig | None = None) -> None:
        super().__init__()
        self.config = c = config or TFTConfig()
        hidden = c.hidden_dim
        self.static = Selection(c.num_static_features, c.static_categories, c, context=False)
        self.static_projection = nn.Linear(self.static.width, hidden)
        self.selection_context = GatedResidual(hidden, c)
        self.enrichment_context = GatedResidual(hidden, c)

        self.historical = Selection(c.num_historical_features, c.historical_categories, c, context=True)
        self.encoder = StackedLSTM(self.historical.width, c)
        self.encoder_residual = nn.Linear(self.historical.width, hidden)

        self.known = Selection(c.num_known_features, c.known_categories, c, context=True)
        self.decoder = StackedLSTM(self.known.width, c)
        self.decoder_residual = nn.Linear(self.known.width, hidden)

        self.lstm_gate = Gate(hidden, hidden, c.dropout)
        self.enrichment = GatedResidual(hidden, c, context=True)
        self.attention = Attention(c)
        self.attention_gate = Gate(c.head_dim, hidden, c.dropout)
        self.feed_forward = GatedResidual(hidden, c)
        self.output_gate = Gate(hidden, hidden, 0.0)
        self.head = QuantileHead(c)

    def contextualize(self, static: Tensor) -> Context:
        """The contexts of `static[B,:]`."""
        selected, weights = self.static(static)
        x = self.static_projection(selected)[:, None]
        return Context(self.selection_context(x), self.enrichment_context(x), weights)

    def initial_state(self, batch: int) -> State:
        """The state before a series' first row."""
        c, zeros = self.config, self.head.bias.new_zeros
        lstm = (c.num_layers, batch, c.hidden_dim)
        memory = zeros(batch, c.lookback, self.attention.key_value.out_features)
        return State(zeros(lstm), zeros(lstm), memory, zeros(batch, c.lookback))

    def encode(
        self, context: Context, historical: Tensor, state: State, origins: Tensor | None = None
    ) -> Encoded:
        """Go on from `state` over `historical[B,T,:]`. `origins` are row indexes; None is the last row."""
        selected, weights = self.historical(historical, context.selection)
        run = self.encoder if origins is None else self.encoder.every_row
        output, hidden, cell, forget = run(selected, state.hidden, state.cell)
        x = self.lstm_gate(output, self.encoder_residual(selected))
        x = self.enrichment(x, context.enrichment)

        lookback = self.config.lookback
        memory = torch.cat([state.memory, self.attention.key_value(x)], 1)
        visible = torch.cat([state.visible, torch.ones_like(historical[..., 0])], 1)
        recent = memory[:, -lookback:], visible[:, -lookback:]
        if origins is None:
            last = Origins(hidden, cell, recent[0], recent[1][:, None])
            return Encoded(State(hidden, cell, *recent), last, weights, forget)
        rows = torch.arange(int(origins[0]) - lookback + 1, int(origins[-1]) + 1, device=origins.device)
        lag = origins[:, None] - rows
        at_origins = Origins(
            hidden.index_select(2, origins).flatten(1, 2).to(cell.dtype),
            cell.index_select(2, origins).flatten(1, 2),
            memory.index_select(1, rows + lookback),
            visible[:, None, rows + lookback] * ((lag >= 0) & (lag < lookback)),
        )
        return Encoded(State(hidden[:, :, -1], cell[:, :, -1], *recent), at_origins, weights, forget)

    def decode(self, context: Context, future: Tensor, origins: Origins) -> Decoded:
        """Forecast from each of `origins`, given its known inputs `future[B,O,H,:]`."""
        selected, weights = self.known(future.flatten(1, 2), context.selection)  # [B,O*H,width]
        by_origin = selected.reshape(-1, future.shape[2], self.known.width)
        output = self.decoder(by_origin, origins.hidden, origins.cell).output
        residual = self.decoder_residual(selected)
        skip = self.lstm_gate(output.reshape(residual.shape), residual)
        x = self.enrichment(skip, context.enrichment).unflatten(1, future.shape[1:3])  # [B,O,H,D]
        attended, attention = self.attention(x, origins.memory, origins.visible)
        x = self.feed_forward(self.attention_gate(attended, x))
        return Decoded(self.head(self.output_gate(x, skip.reshape(x.shape))), weights, attention)

    def forward(self, static: Array, historical: Array, future: Array) -> Tensor:
        """Quantiles [B,H,Q] after the last row of `historical[B,T,:]`, given `future[B,H,:]`."""
        static, historical, future = self._checked(static, historical, future)
        context = self.contextualize(static)
        encoded = self.encode(context, historical, self.initial_state(static.shape[0]))
        return self.decode(context, future[:, None], encoded.origins).quantiles[:, 0]

    def forward_sequence(
        self, static: Array, historical: Array, future: Array, origins: Array | None = None
    ) -> Tensor:
        """Quantiles [B,O,H,Q] given `future[B,O,H,:]`. `origins` are rising row indexes, all by default."""
        stages = self._chunks(static, historical, future, origins)
        return torch.cat([decoded.quantiles for *_, decoded in stages], 1)

    def predict_horizons(self, static: Array, historical: Array, future: Array) -> Horizons:
        """`forward` without dropout or gradients, and its median, 90% band and interquartile range."""
        with evaluating(self):
            return Horizons.of(self(static, historical, future), self.config)

    def explain(
        self, static: Array, historical: Array, future: Array, origins: Array | None = None
    ) -> Weights:
        """Selection and attention weights, averaged over the forecasts of `forward_sequence`."""
        totals = []
        with evaluating(self):
            for context, at, encoded, decoded in self._chunks(static, historical, future, origins):
                rows = (at - at[0])[:, None] + torch.arange(self.config.lookback, device=at.device).flip(0)
                by_lag = decoded.attention.mean((0, 2)).gather(1, rows)
                parts = context.weights, encoded.weights[:, at], decoded.weights, by_lag
                totals.append([x.flatten(0, -2).double().sum(0) for x in parts])
        sums = (torch.stack(chunks).sum(0).cpu() for chunks in zip(*totals, strict=True))
        *columns, by_lag = (x / x.sum() for x in sums)
        selections = self.static, self.historical, self.known
        by_variable = [s.inputs.by_variable(x) for s, x in zip(selections, columns, strict=True)]
        return Weights._make([*by_variable, by_lag.numpy()])

    def compute_quantile_loss(self, forecasts: Array, targets: Array) -> Tensor:
        """The pinball loss of one target's `forecasts[...,levels]` at this network's levels."""
        return quantile_loss(forecasts, targets, self.config.levels)

    def standardize(self, static: Array, historical: Array, future: Array) -> None:
        """Set each real input's mean and scale from these samples, whose last axis is the input's."""
        self.static.inputs.standardize("static", static)
        self.historical.inputs.standardize("historical", historical)
        self.known.inputs.standardize("future", future)

    def start_at(self, quantiles: Array) -> None:
        """Make the untrained network forecast about `quantiles[H,Q]`."""
        quantiles = as_input("quantiles", quantiles, self.head.bias)
        c = self.config
        check_shape("quantiles", quantiles, horizon=c.prediction_horizon, outputs=c.num_outputs)
        self.head.start_at(quantiles)

    def tensors(self) -> dict[str, np.ndarray]:
        """A copy of every weight and buffer, by name."""
        return {name: x.cpu().float().numpy().copy() for name, x in self.state_dict().items()}

    @classmethod
    def from_tensors(cls, config: TFTConfig, tensors: Mapping[str, np.ndarray]) -> TemporalFusionTransformer:
        """The network whose `tensors()` these are, in evaluation mode."""
        with torch.random.fork_rng(devices=[]):
            network = cls(config)
        wanted = network.state_dict()
        for name in sorted(wanted.keys() ^ tensors.keys()):
            raise ModelError(f"weight {name} is {'missing' if name in wanted else 'not part of the network'}")
        for name, x in tensors.items():
            if x.shape != wanted[name].shape or x.dtype != np.float32 or not np.isfinite(x).all():
                raise ModelError(f"weight {name} must be finite float32 of shape {list(wanted[name].shape)}")
        network.load_state_dict({name: torch.tensor(x) for name, x in tensors.items()})
        return network.eval()

    def quantize(self) -> QuantizedTemporalFusionTransformer:
        """This network in INT8, on the compiled engine."""
        from tickcast.engine.network import QuantizedTemporalFusionTransformer
        from tickcast.engine.quantize import quantize

        return QuantizedTemporalFusionTransformer(self.config, quantize(self.config, self.tensors()))

    def _chunks(
        self, static: Array, historical: Array, future: Array, origins: Array | None
    ) -> Iterator[tuple[Context, Tensor, Encoded, Decoded]]:
        """For each chunk of rows that has origins: their indexes in it, and what each stage returns."""
        static, historical, future = self._checked(static, historical, future, origins=None)
        batch, rows = historical.shape[:2]
        at = as_origins(origins, rows, future.shape[1]).to(historical.device)
        context, state = self.contextualize(static), self.initial_state(batch)
        length = max(1, min(CHUNK, CHUNK_STEPS // (batch * future.shape[2])))
        done = 0
        for start in range(0, int(at[-1]) + 1, length):
            end = int(torch.searchsorted(at, start + length))
            local = at[done:end] - start if end > done else None
            encoded = self.encode(context, historical[:, start : start + length], state, local)
            if local is not None:
                yield context, local, encoded, self.decode(context, future[:, done:end], encoded.origins)
            state, done = encoded.state, end

    def _checked(
        self, static: Array, historical: Array, future: Array, **origins: int | None
    ) -> tuple[Tensor, Tensor, Tensor]:
        c, like = self.config, self.head.bias
        static, historical = as_input("static", static, like), as_input("historical", historical, like)
        future = as_input("future", future, like)
        check_shape("historical", historical, batch=None, rows=None, width=c.num_historical_features)
        batch = historical.shape[0]
        check_shape("static", static, batch=batch, width=c.num_static_features)
        steps = c.prediction_horizon
        check_shape("future", future, batch=batch, **origins, horizon=steps, width=c.num_known_features)
        if not historical.numel():
            raise InputError(f"historical is empty: its shape is {list(historical.shape)}")
        check_codes("static", static, c.static_categories)
        check_codes("historical", historical, c.historical_categories)
        check_codes("future", future, c.known_categories)
        return static, historical, future


@contextmanager
def evaluating(network: nn.Module) -> Iterator[None]:
    """Turn off dropout and gradients for a while."""
    was_training = network.training
    try:
        with torch.no_grad():
            network.eval()
            yield
    finally:
        network.train(was_training)
