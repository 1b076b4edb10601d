"""The engine's working memory."""

import tracemalloc
from collections.abc import Callable, Iterator
from unittest.mock import patch

import numpy as np

import tickcast as tc
from benchmarks.speed.entries import REFERENCE, network, window_shapes
from benchmarks.speed.race import vary
from benchmarks.speed.results import Figure
from tickcast.engine.memory import Arena
from tickcast.engine.packing import Packer
from tickcast.engine.planning import new_engine


def memory(_: object) -> Iterator[Figure]:
    """A thread's workspace, plus the most that a call allocates besides its result."""
    tc.set_num_threads(1)
    c, int8 = REFERENCE, network(REFERENCE).quantize()
    weights = Packer(int8.tensors).network(c)
    engine, reserved = _from_arenas(lambda: new_engine(weights))
    workspace = reserved / engine.pool.count

    calls = [(int8.forward, window_shapes(c, batch)) for batch in (1, 64, 1024)]
    static, historical, future = window_shapes(c, 4096)
    calls.append((int8.forward_sequence, [(1, *static[1:]), (1, 4096, historical[2]), (1, *future)]))
    most = max(_transient(call, vary(*shapes)[0]) for call, shapes in calls)
    work = "TFT, working memory per thread, at batches 1 to 1,024"
    yield Figure(work, round((workspace + most) / 1e6, 3), "MB")


def _from_arenas(call: Callable[[], object]) -> tuple:
    """The result of `call`, and the bytes that it took from arenas, which `tracemalloc` cannot see."""
    with patch.object(Arena, "zeros", autospec=True, side_effect=Arena.zeros) as zeros:
        result = call()
    return result, sum(arena.nbytes for arena in {used.args[0] for used in zeros.call_args_list})


def _transient(call: Callable[..., np.ndarray], arrays: tuple[np.ndarray, ...]) -> int:
    _, reserved = _from_arenas(lambda: call(*arrays))
    tracemalloc.start()
    result = call(*arrays)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return reserved + peak - result.nbytes
