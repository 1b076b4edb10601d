"""tickcast and its peers, set up for each kind of work on the same weights and inputs."""

from collections.abc import Callable
from functools import cache, partial

import numpy as np
import torch
from torch import nn

import tickcast as tc
from benchmarks.speed.graphs import lstm_graph, sequence_graph
from benchmarks.speed.race import OURS, Call, Entry, vary
from benchmarks.speed.runtimes import graph_peers, torch_peers, use_threads
from tickcast.config import TFTConfig
from tickcast.export.forms import forecast_graph, initial_state, step_graph, window_graph
from tickcast.model.tft import TemporalFusionTransformer

REFERENCE = TFTConfig(num_quantiles=9)
# The sizes that `fit` gives by default.
TICK = TFTConfig(
    hidden_dim=16,
    prediction_horizon=3,
    lookback=8,
    num_historical_features=8,
    num_known_features=48,
    num_layers=1,
    num_heads=1,
    num_extra_outputs=3,
)
BAR = TFTConfig(hidden_dim=32, num_historical_features=34, num_heads=2)
SEQUENCE = 1024  # origins in one call
PEER_CHUNK = 64  # of them that a peer's graph takes at a time: the fastest of 16, 64 and 256


@cache
def network(config: TFTConfig) -> TemporalFusionTransformer:
    """Seeded random weights: speed does not depend on their values."""
    torch.manual_seed(0)
    return TemporalFusionTransformer(config).eval().requires_grad_(False)


def static_inputs(config: TFTConfig, batch: int = 1) -> np.ndarray:
    return vary((batch, config.num_static_features))[0][0]


def window_shapes(c: TFTConfig, batch: int) -> list[tuple[int, ...]]:
    """Of the static, historical and future inputs."""
    return [
        (batch, c.num_static_features),
        (batch, c.lookback, c.num_historical_features),
        (batch, c.prediction_horizon, c.num_known_features),
    ]


def lstm(rows: int, width: int, hidden: int, layers: int, batch: int = 1, threads: int = 1) -> Entry:
    """All hidden states of `batch` cold windows."""
    use_threads(threads)
    torch.manual_seed(0)
    module = nn.LSTM(width, hidden, layers, batch_first=True).eval().requires_grad_(False)
    inputs = vary((batch, rows, width))
    calls = {
        OURS: tc.Int8LSTM.from_torch(module),
        **graph_peers(lstm_graph(module, batch, rows), inputs, threads),
        **torch_peers(module, lambda m: lambda x: m(x)[0], nn.LSTM),
    }
    return Entry(calls, inputs, [calls["PyTorch FP32"](*x) for x in inputs], batch, threads)


def window(c: TFTConfig, batch: int = 1) -> Entry:
    """One forecast from each of `batch` cold windows."""
    use_threads(1)
    tft = network(c)
    inputs = vary(*window_shapes(c, batch))
    calls = {
        OURS: tft.quantize().forward,
        **graph_peers(window_graph(c, tft.tensors(), batch=batch, rows=c.lookback).model(), inputs, 1),
        **torch_peers(tft, lambda m: m, nn.LSTM),
    }
    return Entry(calls, inputs, [calls["PyTorch FP32"](*x) for x in inputs], batch)


def step(c: TFTConfig) -> Entry:
    """One new row and its forecast. Every contender carries its state, and its static contexts."""
    use_threads(1)
    tft, static = network(c), static_inputs(c)
    shapes = (c.num_historical_features,), (c.prediction_horizon, c.num_known_features)
    inputs = vary(*shapes, most=2 * c.lookback)

    def stepper(module: TemporalFusionTransformer) -> Callable[..., torch.Tensor]:
        context, state = module.contextualize(torch.from_numpy(static)), module.initial_state(1)

        def run(row: torch.Tensor, future: torch.Tensor) -> torch.Tensor:
            nonlocal state
            encoded = module.encode(context, row[None], state)
            state = encoded.state
            return module.decode(context, future[None], encoded.origins).quantiles

        return run

    def batched(call: Call) -> Call:
        return lambda row, future: call(row[None], future[None])

    graph = step_graph(c, tft.tensors(), batch=1, static=static).model()
    samples = [(row[None], future[None]) for row, future in inputs]
    peers = graph_peers(graph, samples, 1, list(initial_state(c, 1).values()))
    peers |= torch_peers(tft, stepper, nn.LSTM)
    calls = {OURS: tft.quantize().stream(static[0]).step} | {name: batched(f) for name, f in peers.items()}
    expected = tft.forward_sequence(static, *(np.stack(part)[None] for part in zip(*inputs, strict=True)))
    return Entry(calls, inputs, list(expected[0].numpy()))


def forecast(c: TFTConfig) -> Entry:
    """A forecast between rows, from a state that every contender holds already."""
    use_threads(1)
    tft, static = network(c), static_inputs(c)
    rows = vary((1, c.lookback, c.num_historical_features))[0][0]
    inputs = vary((c.prediction_horizon, c.num_known_features))
    context = tft.contextualize(torch.from_numpy(static))
    encoded = tft.encode(context, torch.from_numpy(rows), tft.initial_state(1))
    hidden, cell, memory, visible = (x.numpy() for x in encoded.state)
    state = hidden.swapaxes(0, 1), cell.swapaxes(0, 1), memory, visible

    def decoder(module: TemporalFusionTransformer) -> Callable[..., torch.Tensor]:
        return lambda future: module.decode(context, future[None, None], encoded.origins).quantiles

    def given_state(call: Call) -> Call:
        return lambda future: call(future[None], *state)

    stream = tft.quantize().stream(static[0])
    stream.run(rows[0], np.zeros((0, *inputs[0][0].shape)))
    graph = forecast_graph(c, tft.tensors(), batch=1, static=static).model()
    peers = graph_peers(graph, [(future[None], *state) for (future,) in inputs], 1)
    calls = {OURS: stream.forecast} | {name: given_state(call) for name, call in peers.items()}
    calls |= torch_peers(tft, decoder, nn.LSTM)
    return Entry(calls, inputs, [calls["PyTorch FP32"](*x) for x in inputs])


def sequence(c: TFTConfig, threads: int = 1) -> Entry:
    """A forecast at every row of a series. Every contender runs its encoder once along it."""
    use_threads(threads)
    tft, static = network(c), static_inputs(c)
    steps = c.prediction_horizon
    inputs = vary((1, SEQUENCE, c.num_historical_features), (1, SEQUENCE, steps, c.num_known_features))

    def chunks(*arrays: np.ndarray) -> list[tuple[np.ndarray, ...]]:
        return [tuple(x[0, i : i + PEER_CHUNK] for x in arrays) for i in range(0, SEQUENCE, PEER_CHUNK)]

    def chunked(call: Call) -> Call:
        def run(*arrays: np.ndarray) -> np.ndarray:
            out = np.empty((SEQUENCE // PEER_CHUNK, PEER_CHUNK, steps, c.num_quantiles), np.float32)
            for i, chunk in enumerate(chunks(*arrays)):
                out[i] = call(*chunk, restart=i == 0)
            return out

        return run

    graph = sequence_graph(tft, static, PEER_CHUNK)
    peers = graph_peers(graph, chunks(*inputs[0]), threads, list(initial_state(c, 1).values()))
    calls = {
        OURS: partial(tft.quantize().forward_sequence, static),
        **{name: chunked(call) for name, call in peers.items()},
        **torch_peers(tft, lambda m: partial(m.forward_sequence, static)),
    }
    return Entry(calls, inputs, [calls["PyTorch FP32"](*x) for x in inputs], SEQUENCE, threads)
