"""The forms of an exported network: a cold window, one step with explicit state, and its decoder alone."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from tickcast.config import TFTConfig
from tickcast.export.graph import Graph, Value, concat
from tickcast.export.network import Cell, Context, Network

Finish = Callable[[Value], Value]  # the last change to the quantiles [B,H,Q], such as calibration


class State(NamedTuple):
    """All that the network keeps of a series. It starts as zeros."""

    hidden: Value
    cell: Value
    memory: Value  # keys and values of the last rows, oldest first
    visible: Value  # 1 where `memory` holds a row

    @staticmethod
    def shapes(config: TFTConfig, batch: int | str) -> dict[str, tuple[Any, ...]]:
        lstm = (batch, config.num_layers, config.hidden_dim)
        memory = (batch, config.lookback, (config.num_heads + 1) * config.head_dim)
        return dict(zip(State._fields, (lstm, lstm, memory, memory[:2]), strict=True))

    @classmethod
    def declare(cls, network: Network, batch: int | str) -> State:
        """Add a state to the graph's inputs."""
        return cls(*(network.graph.input(*entry) for entry in cls.shapes(network.config, batch).items()))

    @classmethod
    def join(cls, cells: list[Cell], memory: Value, visible: Value) -> State:
        hidden, cell = (concat(part, 0).transpose(1, 0, 2) for part in zip(*cells, strict=True))
        return cls(hidden, cell, memory, visible)

    def cells(self, layers: int) -> list[Cell]:
        hidden, cell = self.hidden.transpose(1, 0, 2), self.cell.transpose(1, 0, 2)
        return [Cell(hidden.slice(0, i, i + 1), cell.slice(0, i, i + 1)) for i in range(layers)]

    def publish(self, network: Network, batch: int | str) -> None:
        """Add this state to the graph's outputs."""
        for value, (name, shape) in zip(self, self.shapes(network.config, batch).items(), strict=True):
            network.graph.output(f"next_{name}", value, shape)


def initial_state(config: TFTConfig, batch: int) -> dict[str, np.ndarray]:
    """The state inputs of a step graph before the first row."""
    return {name: np.zeros(shape, np.float32) for name, shape in State.shapes(config, batch).items()}


def window_graph(
    config: TFTConfig,
    tensors: Mapping[str, np.ndarray],
    finish: Finish = lambda z: z,
    batch: int | str = "batch",
    rows: int | str = "rows",
) -> Graph:
    """`static, historical, future -> quantiles`, the forecast after the last row."""
    network = Network(Graph("window"), config, tensors)
    context = _context(network, batch, None)
    historical = network.graph.input("historical", (batch, rows, config.num_historical_features))
    future = _future(network, batch)
    memory, cells = network.encode(context, historical.transpose(1, 0, 2))
    _publish(network, finish(network.decode(context, future, cells, memory, None)), batch)
    return network.graph


def step_graph(
    config: TFTConfig,
    tensors: Mapping[str, np.ndarray],
    finish: Finish = lambda z: z,
    batch: int | str = "batch",
    static: np.ndarray | None = None,
) -> Graph:
    """`static, historical, future, *State -> quantiles, *State`, for one new row of each series.

    A `static` array replaces that input, so that a runtime works out the contexts only once.
    """
    network = Network(Graph("step"), config, tensors)
    context = _context(network, batch, static)
    row = network.graph.input("historical", (batch, config.num_historical_features))
    future = _future(network, batch)
    before = State.declare(network, batch)
    newest, cells = network.encode(context, row.unsqueeze(0), before.cells(config.num_layers))
    memory = concat([before.memory.slice(1, 1), newest], 1)
    visible = before.visible.op("Pad", [0, 0, 0, 1], 1.0).slice(1, 1)
    _publish(network, finish(network.decode(context, future, cells, memory, visible)), batch)
    State.join(cells, memory, visible).publish(network, batch)
    return network.graph


def forecast_graph(
    config: TFTConfig,
    tensors: Mapping[str, np.ndarray],
    finish: Finish = lambda z: z,
    batch: int | str = "batch",
    static: np.ndarray | None = None,
) -> Graph:
    """`static, future, *State -> quantiles`: a forecast from a step graph's state, with no new row."""
    network = Network(Graph("forecast"), config, tensors)
    context, future = _context(network, batch, static), _future(network, batch)
    state = State.declare(network, batch)
    quantiles = network.decode(context, future, state.cells(config.num_layers), state.memory, state.visible)
    _publish(network, finish(quantiles), batch)
    return network.graph


def _context(network: Network, batch: int | str, static: np.ndarray | None) -> Context:
    graph, shape = network.graph, (batch, network.config.num_static_features)
    return network.contextualize(graph.input("static", shape) if static is None else graph.constant(static))


def _future(network: Network, batch: int | str) -> Value:
    shape = (batch, network.config.prediction_horizon, network.config.num_known_features)
    return network.graph.input("future", shape).transpose(1, 0, 2)


def _publish(network: Network, quantiles: Value, batch: int | str) -> None:
    config = network.config
    network.graph.output("quantiles", quantiles, (batch, config.prediction_horizon, config.num_outputs))
