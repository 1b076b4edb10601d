"""The time of the engine's one call when compiled code makes it, as a stream's step and the C library do."""

import numpy as np

from benchmarks.speed.entries import network, static_inputs
from benchmarks.speed.race import OURS, alternate, summarize, vary
from tickcast.compiled.jit import call_at, entry
from tickcast.compiled.struct import F32, addresses, shifted
from tickcast.config import TFTConfig
from tickcast.engine.advance import Engine, advance
from tickcast.engine.packing import Packer
from tickcast.engine.planning import new_state, private_engine
from tickcast.engine.workspace import State

CALLS = 256  # timed together: one is too short for the clock

_advance_at = call_at(advance)


@entry
def _repeat(
    code: int,
    engine: Engine,
    states: list[State],
    rows: int,
    origins: int,
    none: F32,
    past: F32,
    ahead: F32,
    out: F32,
) -> None:
    net = engine.network
    for i in range(CALLS):
        row = shifted(past, i * net.historical.inputs.columns)
        future = shifted(ahead, i * net.head.horizon * net.known.inputs.columns)
        _advance_at(code, (engine, states, 1, none, row, rows, future, origins, out, none))


def compiled_call(c: TFTConfig, rows: int, origins: int) -> float:
    """The median µs to take `rows` rows, 0 or 1, and forecast from `origins`, with a full memory."""
    engine = private_engine(Packer(network(c).quantize().tensors).network(c))
    state, steps = new_state(engine.network), c.prediction_horizon
    states, out = addresses([state]), np.empty((steps, c.num_outputs), np.float32)
    inputs = vary((CALLS, c.num_historical_features), (CALLS, steps, c.num_known_features), most=2)
    advance(engine.address, states, 1, static_inputs(c), inputs[0][0], CALLS, None, 0, None, None)

    def call(past: F32, ahead: F32) -> None:
        _repeat(advance.address, engine.address, states, rows, origins, None, past, ahead, out)

    return summarize(alternate({OURS: call}, inputs, 0.5, 1)[OURS], CALLS).p50
