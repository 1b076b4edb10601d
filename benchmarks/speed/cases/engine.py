"""The INT8 engine against other runtimes on the same network."""

from collections.abc import Iterator
from dataclasses import replace

from benchmarks.speed import entries
from benchmarks.speed.entries import REFERENCE
from benchmarks.speed.race import race
from benchmarks.speed.results import Figure, Race
from tickcast.engine.cpu import cpu_path

Rows = Iterator[Race | Figure]
LSTM = (60, 210, 256, 2)  # rows, inputs, hidden, layers
BRIEF = 0.15  # seconds for each contender in a sweep

LSTM_SWEEP = [  # rows, inputs, hidden, layers, batch
    (50, 100, 100, 2, 1),  # the two STAC-ML shapes
    (100, 250, 200, 3, 1),
    (60, 8, 16, 1, 1),
    (60, 8, 16, 1, 1024),
    (60, 43, 32, 2, 1),
    (60, 43, 32, 2, 256),
    (37, 19, 77, 3, 1),
    (37, 19, 77, 3, 7),
    (60, 64, 64, 4, 16),
    (1, 210, 256, 2, 1),
    (60, 210, 256, 2, 4),
    (60, 210, 512, 1, 1),
    (60, 210, 512, 4, 1),
    (60, 210, 512, 2, 16),
]
TFT_SWEEP = [  # hidden, layers, historical inputs, horizon, batch
    (16, 1, 8, 1, 1),
    (16, 1, 8, 1, 1024),
    (32, 2, 43, 10, 1),
    (32, 2, 43, 10, 256),
    (77, 3, 19, 7, 1),
    (77, 3, 19, 7, 13),
    (64, 4, 43, 48, 1),
    (128, 2, 210, 48, 1),
    (128, 2, 210, 10, 64),
    (256, 2, 210, 24, 4),
    (512, 1, 210, 10, 1),
]


def lstm(_: object) -> Rows:
    """A cold 60x210 window through a 2x256 LSTM."""
    yield race("LSTM, batch 1", entries.lstm(*LSTM), 1.7)
    yield race("LSTM, batch 1, two threads", entries.lstm(*LSTM, threads=2), 2)
    yield race("LSTM, batch 64", entries.lstm(*LSTM, batch=64), 2)


def tft(_: object) -> Rows:
    """The reference TFT: a cold window, a step, and every origin of a series."""
    yield (window := race("TFT, cold window", entries.window(REFERENCE), 3))
    yield (step := race("TFT, step; peers carry the same state", entries.step(REFERENCE), 4))
    yield replace(window, work="TFT, step; peers run a window", ours=step.ours, target=15)
    yield race("TFT, every origin of a series", entries.sequence(REFERENCE), 3)
    yield (both := race("TFT, every origin, two threads", entries.sequence(REFERENCE, threads=2), None))
    yield Figure("TFT, step: p99", step.ours.p99, "µs", under=50)
    yield Figure("TFT, every origin, two threads", round(1e6 / both.ours.p50), "forecasts/s", over=100_000)


def sweep_lstm(_: object) -> Rows:
    """LSTMs of many shapes and batch sizes."""
    for rows, width, hidden, layers, batch in LSTM_SWEEP:
        work = f"{rows}x{width} to {layers}x{hidden}, batch {batch:,}"
        yield race(work, entries.lstm(rows, width, hidden, layers, batch), 1, BRIEF)


def sweep_tft(_: object) -> Rows:
    """Cold TFT windows of many shapes and batch sizes."""
    for hidden, layers, width, horizon, batch in TFT_SWEEP:
        sizes = {"num_layers": layers, "num_historical_features": width, "prediction_horizon": horizon}
        work = f"{width} inputs to {layers}x{hidden}, horizon {horizon}, batch {batch:,}"
        yield race(work, entries.window(replace(REFERENCE, hidden_dim=hidden, **sizes), batch), 1, BRIEF)


def avx2(_: object) -> Rows:
    """The main races, with every contender held to AVX2."""
    if cpu_path() != "avx2":
        raise RuntimeError(f"the engine runs {cpu_path()}, not avx2")
    for work, entry in (
        ("LSTM, batch 1", entries.lstm(*LSTM)),
        ("LSTM, batch 64", entries.lstm(*LSTM, batch=64)),
        ("TFT, cold window", entries.window(REFERENCE)),
        ("TFT, step; peers carry the same state", entries.step(REFERENCE)),
        ("TFT, every origin of a series", entries.sequence(REFERENCE)),
    ):
        yield race(work, entry, 1, 2 * BRIEF)
