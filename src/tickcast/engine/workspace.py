"""What a series keeps between rows, and the working memory of a call. All is allocated beforehand."""

from tickcast.compiled.jit import kernel
from tickcast.compiled.struct import F32, I64, Struct
from tickcast.engine.attention import Memory, Scores
from tickcast.engine.layers import Scratch
from tickcast.engine.rows import Buffer
from tickcast.engine.sync import give_way, increment, read, thread_id, write

# The rows of `State.contexts`: the static context, as each gated residual network adds it.
HISTORICAL, KNOWN, ENRICHMENT = range(3)
CONTEXTS = 3

_USERS, _LAST_THREAD = range(2)  # the words of `Workspace.lock`


class State(Struct):
    """All that the network keeps of a series."""

    floats: F32  # one block, which holds every array here and in `memory`
    size: int  # of `floats`
    contexts: F32  # [3, width]
    hidden: F32  # [layers, width]
    cell: F32  # [layers, width]
    memory: Memory


class Workspace(Struct):
    """Working memory for one thread. Most buffers have a row for each row of a block."""

    lock: I64
    spare: list[State]  # for cold windows
    scratch: Scratch
    gates: Buffer  # of the LSTMs
    scores: Scores
    carried: Buffer  # the LSTM states that a block starts from
    encoder: list[Buffer]  # each layer's states after every row
    decoder: list[Buffer]
    encoded: Buffer  # keys and values of the encoder's rows
    selected: Buffer
    skip: Buffer
    enriched: Buffer
    query: Buffer
    key_value: Buffer
    attended: Buffer


class Pool(Struct):
    """The workspaces of an engine."""

    shared: int  # 0 if only one thread at a time runs the engine, which then needs no lock
    count: int
    workspaces: list[Workspace]


@kernel
def claim(pool: Pool) -> Workspace:
    """Take a free workspace: if possible the one that this thread had last, which its cache holds."""
    if not pool.shared:
        return pool.workspaces[0]
    thread, choosy = thread_id(), True
    while True:
        for i in range(pool.count):
            lock = pool.workspaces[i].lock
            if choosy and lock[_LAST_THREAD] != thread:
                continue
            if read(lock, _USERS) == 0 and increment(lock, _USERS) == 0:
                lock[_LAST_THREAD] = thread
                return pool.workspaces[i]
        if not choosy:
            give_way()
        choosy = False


@kernel
def release(work: Workspace) -> None:
    """Give back what `claim` took."""
    write(work.lock, _USERS, 0)
