"""A stack of LSTM layers over whole sequences, on one thread or several.

A task is one direction of one layer on a block of series. Threads take tasks in order, lower layers
first, and a task follows the one below it at a few rows' distance. So a single sequence runs a layer
per core, each with its weights in its own cache, and a thread that comes late finds less to do.
"""

from tickcast.compiled.jit import entry, kernel
from tickcast.compiled.struct import F32, I64, Struct, given
from tickcast.engine.layers import MAX_FLOAT
from tickcast.engine.products import copy, copy_in, copy_out, quantize
from tickcast.engine.recurrence import LSTMLayer, recur
from tickcast.engine.rows import Buffer, Rows, below, beside, every, rows, view
from tickcast.engine.sync import WORDS_APART, give_way, increment, read, write
from tickcast.engine.vector import LANES, within

# The words of a call's board. After these comes one for each task: the steps that it has done.
NEXT_TASK, FINISHED, REFUSED = 0, WORDS_APART, WORDS_APART + 1
PROGRESS = 2 * WORDS_APART

_SPINS = 20_000  # looks at a word, about 5 µs, between offers of the core to other threads
_LINGER = 40  # such rounds
_FOREVER = 1 << 62


class Stack(Struct):
    """The weights of an `nn.LSTM`."""

    inputs: int
    hidden: int
    depth: int
    directions: int
    batch_first: int
    layers: list[LSTMLayer]  # [depth * directions]


class Blocks(Struct):
    """Working memory for one thread."""

    inputs: Buffer
    carried: Buffer  # the states that a block starts from
    states: Buffer  # after every row
    gates: Buffer
    zeros: F32


class Call(Struct):
    """The sizes of one call."""

    batch: int
    length: int
    block_series: int
    block_steps: int


@kernel
def _wait(board: I64, word: int, least: int, rounds: int) -> None:
    for _ in range(rounds):
        for _ in range(_SPINS):
            if read(board, word) >= least:
                return
        give_way()


@kernel
def _finite(count: int, x: Rows, width: int) -> bool:
    good = True
    for row in range(count):
        for column in range(0, width, LANES):
            good &= within(x[row * x.stride + column], MAX_FLOAT)
    return good


@kernel
def _sequence(stack: Stack, call: Call, data: F32, width: int, series: int, backward: bool) -> Rows:
    """The rows of one series in a caller's array, in the order in which a direction takes them."""
    whole = rows(data, width)
    own = below(whole, series * call.length) if stack.batch_first else every(whole, series, call.batch)
    return every(own, call.length - 1, -1) if backward else own


@kernel
def _run_task(
    stack: Stack, call: Call, work: Blocks, board: I64, task: int, x: F32, out: F32, state: F32
) -> None:
    """Run from the layer's input `x` to its output `out`, and update `state[2, layers, batch, hidden]`."""
    hidden, directions, blocks = stack.hidden, stack.directions, -(-call.batch // call.block_series)
    index, block = divmod(task, blocks)
    layer, level, direction = stack.layers[index], index // directions, index % directions
    first = block * call.block_series
    series, width = min(call.block_series, call.batch - first), directions * hidden if level else stack.inputs
    inputs, carried, states = view(work.inputs), view(work.carried), view(work.states)

    hidden_state = below(rows(state, hidden), index * call.batch + first)
    cell_state = below(hidden_state, stack.depth * directions * call.batch)
    if not given(state):
        hidden_state = cell_state = rows(work.zeros, 0)
    copy_in(series, hidden_state, hidden, carried)
    copy_in(series, cell_state, hidden, beside(carried, layer.cell))
    quantize(series, carried, layer.width)

    for start in range(0, call.length, call.block_steps):
        steps = min(call.block_steps, call.length - start)
        for under in range(max(0, level - 1) * directions, level * directions):
            _wait(
                board,
                PROGRESS + under * blocks + block,
                start + steps if directions == 1 else call.length,
                _FOREVER,
            )
        for i in range(series):
            source = _sequence(stack, call, x, width, first + i, direction == 1)
            copy_in(steps, below(source, start), width, below(inputs, i * steps))
        if level == 0 and not _finite(series * steps, inputs, width):
            write(board, REFUSED, 1)
        quantize(series * steps, inputs, layer.input.inputs)
        recur(series, steps, layer, inputs, carried, view(work.gates), states)
        copy(series, every(states, steps - 1, steps), layer.cell + layer.width, carried)
        for i in range(series):
            target = _sequence(stack, call, out, directions * hidden, first + i, direction == 1)
            copy_out(
                steps, below(states, i * steps), hidden, beside(below(target, start), direction * hidden)
            )
        write(board, PROGRESS + task, start + steps)

    if given(state):
        copy_out(series, carried, hidden, hidden_state)
        copy_out(series, beside(carried, layer.cell), hidden, cell_state)


@entry
def run_stack(
    stack: Stack,
    call: Call,
    work: Blocks,
    board: I64,
    x: F32,
    out: F32,
    spare: F32,
    state: F32,
    calls: I64,
    helping: bool,
) -> bool:
    """Take tasks until none is left, wait for the other threads' too, and tell whether `x` was finite.

    Layers write `out` and `spare` in turn, ending on `out`. With one direction they may be one array.
    `calls` counts the calls that have wanted helpers; it is None for one that does not.
    """
    if given(calls) and not helping:
        increment(calls, 0)
    per_level = stack.directions * -(-call.batch // call.block_series)
    tasks = stack.depth * per_level
    task, so_far = increment(board, NEXT_TASK), 0
    while task < tasks:
        level = task // per_level
        source, target = (out, spare) if (stack.depth - level) % 2 == 0 else (spare, out)
        _run_task(stack, call, work, board, task, source if level else x, target, state)
        so_far = read(calls, 0) if helping else 0
        increment(board, FINISHED)
        task = increment(board, NEXT_TASK)
    if helping:
        # Waking a sleeping thread takes a fifth of a short call, so stay awake a while for the next.
        # Staying here also leaves the GIL to the caller.
        _wait(calls, 0, so_far + 1, _LINGER)
    else:
        _wait(board, FINISHED, tasks, _FOREVER)
    return read(board, REFUSED) == 0
