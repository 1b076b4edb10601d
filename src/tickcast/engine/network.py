"""The INT8 Temporal Fusion Transformer, with NumPy arrays in and out."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tickcast.compiled.struct import F32
from tickcast.config import TFTConfig
from tickcast.engine.advance import advance
from tickcast.engine.checks import as_floats
from tickcast.engine.horizons import Horizons
from tickcast.engine.packing import Packer
from tickcast.engine.planning import new_engine
from tickcast.engine.stream import Runner, Stream, StreamBatch
from tickcast.engine.threads import shares, together
from tickcast.errors import InputError


class QuantizedTemporalFusionTransformer:
    """The network on the compiled INT8 engine. `TemporalFusionTransformer.quantize()` makes one.

    Inputs may be any arrays of real numbers, torch tensors too; results are float32. A forecast has the
    same bits whichever method gives it, at any batch size and thread count. Threads may share a network.
    Q is `config.num_outputs`: each target's quantiles in turn, then the extra outputs.
    """

    def __init__(self, config: TFTConfig, tensors: Mapping[str, NDArray[Any]]) -> None:
        self.config, self.tensors = config, dict(tensors)
        self._runner = Runner(config, new_engine(Packer(self.tensors).network(config)))

    def __reduce__(self) -> Any:
        return type(self), (self.config, self.tensors)

    @property
    def nbytes(self) -> int:
        """The size of the tensors, scales and biases included."""
        return sum(x.nbytes for x in self.tensors.values())

    def forward(self, static: ArrayLike, historical: ArrayLike, future: ArrayLike) -> F32:
        """Quantiles [B,H,Q] after the last row of `historical[B,T,:]`, given `future[B,H,:]`."""
        c = self.config
        static, historical = self._checked(static, historical)
        batch, steps = len(static), c.prediction_horizon
        future = as_floats("future", future, batch=batch, horizon=steps, width=c.num_known_features)
        out = np.empty((batch, steps, c.num_outputs), np.float32)
        self._windows(static, historical, future, 1, out, None)
        return out

    __call__ = forward

    def predict_horizons(self, static: ArrayLike, historical: ArrayLike, future: ArrayLike) -> Horizons:
        """`forward`, with the median, the 90% band and the interquartile range."""
        return Horizons.of(self.forward(static, historical, future), self.config)

    def forward_sequence(self, static: ArrayLike, historical: ArrayLike, future: ArrayLike) -> F32:
        """Quantiles [B,T,H,Q] after every row of `historical[B,T,:]`, given `future[B,T,H,:]`."""
        c = self.config
        static, historical = self._checked(static, historical)
        batch, length, steps = *historical.shape[:2], c.prediction_horizon
        width = c.num_known_features
        future = as_floats("future", future, batch=batch, origins=length, horizon=steps, width=width)
        out = np.empty((batch, length, steps, c.num_outputs), np.float32)
        if self._runner.threads(batch * length, batch * length) > batch:  # so threads share each series
            for i in range(batch):
                self.stream(static[i]).run(historical[i], future[i], out[i])
        else:
            self._windows(static, historical, future, length, out, None)
        return out

    def forward_historical_lstm(self, historical: ArrayLike, static: ArrayLike | None = None) -> F32:
        """The encoder LSTM's output [B,T,hidden] on the selected `historical[B,T,:]`.

        Static inputs steer the selection. By default they are at their means, and categories unknown.
        """
        static, historical = self._checked(static, historical)
        out = np.empty((*historical.shape[:2], self.config.hidden_dim), np.float32)
        self._windows(static, historical, None, 0, None, out)
        return out

    def stream(self, static: ArrayLike) -> Stream:
        """A series before its first row, with the static inputs `static[:]`."""
        return Stream(self._runner, as_floats("static", static, width=self.config.num_static_features))

    def batch(self, streams: Sequence[Stream]) -> StreamBatch:
        """Streams of this network that are due at the same instants, to be stepped together."""
        return StreamBatch(self._runner, streams)

    def _checked(self, static: ArrayLike | None, historical: ArrayLike) -> tuple[F32, F32]:
        c = self.config
        past = as_floats("historical", historical, batch=None, rows=None, width=c.num_historical_features)
        if not past.size:
            raise InputError(f"historical is empty: its shape is {list(past.shape)}")
        if static is None:
            typical = np.pad(self.tensors["static.inputs.mean"], (0, len(c.static_categories)))
            static = np.tile(typical, (len(past), 1))
        return as_floats("static", static, batch=len(past), width=c.num_static_features), past

    def _windows(
        self,
        static: F32,
        historical: F32,
        future: F32 | None,
        origins: int,
        out: F32 | None,
        lstm_out: F32 | None,
    ) -> None:
        """Run series from their beginning, a share of them on each thread."""
        batch, length = historical.shape[:2]
        engine = self._runner.engine.address
        threads = min(batch, self._runner.threads(batch * length, batch * origins))
        if threads == 1:
            advance.native(engine, None, batch, static, historical, length, future, origins, out, lstm_out)
            return

        def share(start: int, end: int) -> None:
            ahead, result, hidden = (None if x is None else x[start:] for x in (future, out, lstm_out))
            given = static[start:], historical[start:], length, ahead, origins
            advance(engine, None, end - start, *given, result, hidden)

        together([partial(share, *part) for part in shares(batch, threads)])
