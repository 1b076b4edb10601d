"""How many of PyTorch's threads a fit trains on."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch

VARIABLE = "OMP_NUM_THREADS"
MOST_FOR_ONE_THREAD = 64 * 32  # hidden size times segments in a batch


@contextmanager
def training_threads(hidden_dim: int, batch_size: int) -> Iterator[None]:
    """Train a small network on one thread, unless the user has set `VARIABLE`.

    Its step is many short operations, and each waits for all of its threads. Beside a busy process, one of
    them is often off its core, and the step takes many times as long. The choice cannot follow the load,
    since sums round differently on different numbers of threads.
    """
    before = torch.get_num_threads()
    if before == 1 or os.environ.get(VARIABLE) or hidden_dim * batch_size > MOST_FOR_ONE_THREAD:
        yield
        return
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)
