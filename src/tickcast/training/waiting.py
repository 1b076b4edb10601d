"""Keeps PyTorch's idle threads from spinning on a core that another process needs."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Barrier, Event, Thread

import torch

_GRAIN = 1 << 15  # PyTorch gives a thread no fewer elements than this


@contextmanager
def passive_waiting() -> Iterator[None]:
    """Make OpenMP's threads sleep while they wait for each other. The arithmetic stays the same.

    They spin for milliseconds by default. Beside a busy process, each of a step's many small operations then
    waits out a time slice for the thread that lost its core. `OMP_WAIT_POLICY` is read only as PyTorch loads,
    which may be before tickcast does. But libgomp also stops spinning while it has more threads than there
    are CPUs (see GOMP_SPINCOUNT in its manual), so this parks enough idle teams.
    """
    threads = torch.get_num_threads()
    if threads == 1 or "OMP_WAIT_POLICY" in os.environ:
        yield
        return
    count = -(-(os.cpu_count() or 1) // (threads - 1))
    ready, done = Barrier(count + 1), Event()

    def park() -> None:
        try:
            torch.ones(2 * _GRAIN).neg_()  # starts this thread's team, which lasts as long as the thread
        finally:
            ready.wait()
        done.wait()

    parked = [Thread(target=park, daemon=True) for _ in range(count)]
    try:
        for thread in parked:
            thread.start()
        ready.wait()
        yield
    finally:
        done.set()
    for thread in parked:
        thread.join()
