"""How large the blocks of work are, and the memory for them."""

import numpy as np

from tickcast.engine.advance import Engine
from tickcast.engine.attention import Memory, Scores
from tickcast.engine.layers import Scratch
from tickcast.engine.memory import Arena
from tickcast.engine.products import quantized_width
from tickcast.engine.recurrence import LSTMLayer
from tickcast.engine.rows import Buffer
from tickcast.engine.sync import WORDS_APART
from tickcast.engine.tft import Network
from tickcast.engine.threads import CORES
from tickcast.engine.vector import LANES
from tickcast.engine.workspace import CONTEXTS, Pool, State, Workspace

# A block has enough rows that loading the weights costs little, and few enough to stay in the L2 cache.
_BLOCK_ROWS = 60
_BLOCK_SERIES = 6  # also the origins that fill a product's tile at each step of the decoder
_BLOCK_FLOATS = 32_768  # most in the rows of one buffer, unless a single origin needs more
_SPARE_FLOATS = 262_144  # most in the states of a block of cold windows, unless one needs more


def _state_shapes(net: Network) -> list[tuple[int, int]]:
    attention = net.attention
    return [
        (CONTEXTS, net.width),
        (net.layers, net.width),
        (net.layers, net.width),
        (attention.key_width, attention.slots),
        (attention.lookback, attention.value_width),
    ]


def new_state(net: Network) -> State:
    """The memory of one series, all zeros."""
    shapes = _state_shapes(net)
    size = sum(height * width for height, width in shapes)
    raw = np.zeros(size + LANES, np.float32)
    floats = rest = raw[-raw.ctypes.data // raw.itemsize % LANES :][:size]
    parts = []
    for height, width in shapes:
        parts.append(rest[: height * width].reshape(height, width))
        rest = rest[height * width :]
    contexts, hidden, cell, keys, values = parts
    memory = Memory(seen=0, keys=keys, values=values)
    return State(floats=floats, size=size, contexts=contexts, hidden=hidden, cell=cell, memory=memory)


def new_lstm_states(arena: Arena, layer: LSTMLayer, rows: int) -> Buffer:
    """Rows that each hold a quantized hidden state, then a cell state."""
    return arena.buffer(rows, layer.cell + layer.width)


def _new_workspace(net: Network, rows: int, series: int) -> Workspace:
    arena, attention, lstm = Arena(), net.attention, net.encoder[0]
    inputs = max(selection.inputs.padded for selection in (net.static, net.historical, net.known))
    scores = attention.slots + attention.steps

    def activations(*widths: int) -> Buffer:
        return arena.buffer(rows, quantized_width(max(widths)))

    return Workspace(
        lock=arena.zeros((WORDS_APART,), np.int64),
        spare=[new_state(net) for _ in range(series)],
        scratch=Scratch(
            hidden=activations(net.width),
            raw=arena.buffer(rows, max(2 * net.width, 2 * inputs, net.head.linear.outputs)),
            zeros=arena.zeros((max(net.width, attention.slots),)),
        ),
        gates=arena.buffer(rows, lstm.input.outputs),
        scores=Scores(
            own_keys=arena.zeros((attention.key_width, attention.steps)),
            head=arena.buffer(attention.horizon, scores),
            weights=arena.buffer(attention.horizon, scores),
        ),
        carried=new_lstm_states(arena, lstm, series),
        encoder=[new_lstm_states(arena, lstm, rows) for _ in net.encoder],
        decoder=[new_lstm_states(arena, lstm, rows) for _ in net.decoder],
        encoded=arena.buffer(rows, attention.key_value.outputs),
        selected=activations(inputs),
        skip=activations(net.width),
        enriched=activations(net.width),
        query=arena.buffer(rows, attention.key_width),
        key_value=arena.buffer(rows, attention.key_value.outputs),
        attended=activations(attention.value_width),
    )


def new_engine(net: Network) -> Engine:
    """`net` with a workspace for each core. A thread that finds none free waits for one."""
    horizon = net.head.horizon
    affordable = max(1, _BLOCK_FLOATS // (horizon * net.width))
    origins = max(_BLOCK_ROWS // horizon, min(_BLOCK_SERIES, affordable))
    state = sum(height * width for height, width in _state_shapes(net))
    series = min(_BLOCK_SERIES, origins, max(1, _SPARE_FLOATS // state))
    rows = max(_BLOCK_ROWS, origins * horizon)
    workspaces = [_new_workspace(net, rows, series) for _ in range(max(2, CORES))]
    return Engine(
        network=net,
        block_rows=_BLOCK_ROWS,
        block_series=series,
        block_origins=origins,
        pool=Pool(shared=True, count=len(workspaces), workspaces=workspaces),
    )


def private_engine(net: Network) -> Engine:
    """`net` for one thread at a time: no lock, and memory for one origin. Engines may share `net`."""
    rows = net.head.horizon
    pool = Pool(shared=False, count=1, workspaces=[_new_workspace(net, rows, 1)])
    return Engine(network=net, block_rows=rows, block_series=1, block_origins=1, pool=pool)
