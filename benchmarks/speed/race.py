"""Check that contenders give the right numbers, then time them in turns."""

import gc
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle
from typing import Any

import numpy as np

from benchmarks.speed.results import Race, Timing
from tickcast.forecaster.bench import Latency, time_calls

OURS = "tickcast"
TOLERANCE = 0.1  # of the largest output: loose enough that no peer is excluded for rounding alone
SETTLE = 0.05  # seconds for the previous contender's idle threads to stop spinning

Call = Callable[..., Any]
Inputs = Sequence[tuple[np.ndarray, ...]]


def vary(*shapes: tuple[int, ...], most: int = 16) -> Inputs:
    """Seeded standard normal arguments for successive calls: fewer sets when they are large."""
    rng = np.random.default_rng(0)
    count = min(most, max(2, 1_000_000 // sum(int(np.prod(shape)) for shape in shapes)))
    return [tuple(rng.standard_normal(shape, dtype=np.float32) for shape in shapes) for _ in range(count)]


def error(call: Call, inputs: Inputs, expected: Sequence[np.ndarray]) -> float:
    """The largest error over `inputs`, taken in order, as a share of the largest expected output."""
    gaps = [
        np.abs(np.reshape(call(*arguments), right.shape) - right).max()
        for arguments, right in zip(inputs, expected, strict=True)
    ]
    return float(np.max(gaps) / max(np.abs(right).max() for right in expected))


def alternate(
    calls: dict[str, Call], inputs: Inputs, seconds: float, threads: int, rounds: int = 5
) -> dict[str, list[int]]:
    """Call times in nanoseconds, from rounds that give each contender `seconds` in all.

    A turn is a block of calls, not one, so that each runs with its own weights in the cache as it
    would in service. The first tenth of a turn, which loads them, is not counted.
    """
    spent: dict[str, list[int]] = {name: [] for name in calls}
    feed = cycle(inputs)
    gc.disable()
    try:
        for _ in range(rounds):
            for name, call in calls.items():
                if threads > 1:
                    time.sleep(SETTLE)
                turn = time_calls(call, feed, seconds / rounds)
                spent[name] += turn[min(len(turn) // 10 + 1, len(turn) - 1) :]
    finally:
        gc.enable()
    return spent


def summarize(nanoseconds: list[int], forecasts: int = 1, error: float | None = None) -> Timing:
    """Percentiles per forecast, of calls that each made `forecasts` of them."""
    latency = Latency.of(nanoseconds)
    p50, p99 = round(latency.p50 / forecasts, 3), round(latency.p99 / forecasts, 3)
    return Timing(p50, p99, None if error is None else round(error, 5))


@dataclass(frozen=True)
class Entry:
    """The contenders for one piece of work, ready to race."""

    calls: dict[str, Call]  # by name; `OURS` is among them
    inputs: Inputs
    expected: Sequence[np.ndarray] | None  # FP32 PyTorch's output for each input; None if networks differ
    forecasts: int = 1  # per call
    threads: int = 1


def race(work: str, entry: Entry, seconds: float = 0.5, unchecked: Mapping[str, Call] = {}) -> Race:
    """Leave out the peers whose numbers are wrong, and time the rest and `unchecked` for `seconds` each."""
    calls, errors = entry.calls, {}
    if entry.expected:
        errors = {name: error(call, entry.inputs, entry.expected) for name, call in calls.items()}
    wrong = {name: round(gap, 3) for name, gap in errors.items() if not gap < TOLERANCE}
    if OURS in wrong:
        raise RuntimeError(f"{work}: tickcast is off by {wrong[OURS]:.1%} of the largest output")
    right = {name: call for name, call in calls.items() if name not in wrong} | dict(unchecked)
    spent = alternate(right, entry.inputs, seconds, entry.threads)
    timings = {name: summarize(spent[name], entry.forecasts, errors.get(name)) for name in right}
    return Race(work, timings.pop(OURS), timings, wrong)
