"""The engine's threads. Results have the same bits on any number of them."""

import functools
import os
import queue
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from itertools import pairwise

from numba.core import config

from tickcast.config import check_size

MAX_THREADS = 256
CORES: int = config.NUMBA_NUM_THREADS  # those that this process may use, unless that variable says less

_count = min(CORES, MAX_THREADS)
_calls: queue.SimpleQueue[Callable[[], object]] = queue.SimpleQueue()
_helpers: list[threading.Thread] = []


def set_num_threads(count: int) -> None:
    """Let one call use up to `count` threads. The default is one per core."""
    global _count
    _count = check_size("the number of threads", count, 1, MAX_THREADS)


def get_num_threads() -> int:
    """How many threads one call may use."""
    return _count


def threads_for(work: int, least: int) -> int:
    """How many threads pay for `work`, if each needs `least` of it to be worth waking."""
    return max(1, min(_count, work // least))


def shares(count: int, threads: int) -> list[tuple[int, int]]:
    """The start and end of each thread's even share of `count` things."""
    return list(pairwise(count * i // threads for i in range(threads + 1)))


def _serve(calls: queue.SimpleQueue[Callable[[], object]]) -> None:
    while True:
        calls.get()()


def offer(calls: Sequence[Callable[[], object]]) -> None:
    """Hand `calls` to helper threads, and wait for none of them."""
    while len(_helpers) < len(calls):
        _helpers.append(threading.Thread(target=_serve, args=(_calls,), name="tickcast", daemon=True))
        _helpers[-1].start()
    for call in calls:
        _calls.put(call)


def _settle(call: Callable[[], object], outcome: Future[object]) -> None:
    if outcome.set_running_or_notify_cancel():
        try:
            outcome.set_result(call())
        except Exception as error:
            outcome.set_exception(error)


def together(calls: Sequence[Callable[[], object]]) -> None:
    """Run `calls` side by side. This thread takes the first, and any that no helper has begun."""
    outcomes: list[Future[object]] = [Future() for _ in calls[1:]]
    offer([functools.partial(_settle, *pair) for pair in zip(calls[1:], outcomes, strict=True)])
    try:
        calls[0]()
        for call, outcome in zip(calls[1:], outcomes, strict=True):
            call() if outcome.cancel() else outcome.result()
    finally:
        for outcome in outcomes:  # after an error too, nothing may go on writing
            if not outcome.cancel():
                outcome.exception()


def _forget_helpers() -> None:
    global _calls
    _calls = queue.SimpleQueue()
    _helpers.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_helpers)  # a forked process has none of the threads
