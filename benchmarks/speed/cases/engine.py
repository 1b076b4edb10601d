"""The INT8 engine against other runtimes on the same network."""

from collections.abc import Iterator
from dataclasses import replace

from benchmarks.speed import entries
from benchmarks.speed.bare import bare_loop, count_weights
from benchmarks.speed.compiled import compiled_call
from benchmarks.speed.entries import BAR, REFERENCE, TICK
from benchmarks.speed.race import OURS, Entry, race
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


def small(_: object) -> Rows:
    """The networks of the default tick and bar models."""
    yield race("Tick network, forecast between rows", entries.forecast(TICK))
    yield race("Bar network, step", entries.step(BAR))
    for work, config, rows, origins in (
        ("Tick network, forecast between rows", TICK, 0, 1),
        ("Tick network, encoder row", TICK, 1, 0),
        ("Bar network, step", BAR, 1, 1),
    ):
        yield Figure(f"{work}, called from compiled code: p50", compiled_call(config, rows, origins), "µs")


def lstm(_: object) -> Rows:
    """A cold 60x210 window through a 2x256 LSTM."""
    yield race("LSTM, batch 1", entries.lstm(*LSTM))
    yield race("LSTM, batch 1, two threads", entries.lstm(*LSTM, threads=2))
    yield race("LSTM, batch 64", entries.lstm(*LSTM, batch=64))


def tft(_: object) -> Rows:
    """The reference TFT: a cold window, a step, and every origin of a series."""
    yield (window := race("TFT, cold window", entries.window(REFERENCE)))
    yield (step := race("TFT, step; peers carry the same state", entries.step(REFERENCE)))
    yield replace(window, work="TFT, step; peers run a window", ours=step.ours)
    yield race("TFT, every origin of a series", entries.sequence(REFERENCE))
    yield race("TFT, every origin, two threads", entries.sequence(REFERENCE, threads=2))


def sweep_lstm(_: object) -> Rows:
    """LSTMs of many shapes and batch sizes."""
    for rows, width, hidden, layers, batch in LSTM_SWEEP:
        work = f"{rows}x{width} to {layers}x{hidden}, batch {batch:,}"
        yield race(work, entries.lstm(rows, width, hidden, layers, batch), BRIEF)


def sweep_tft(_: object) -> Rows:
    """Cold TFT windows of many shapes and batch sizes."""
    for hidden, layers, width, horizon, batch in TFT_SWEEP:
        sizes = {"num_layers": layers, "num_historical_features": width, "prediction_horizon": horizon}
        work = f"{width} inputs to {layers}x{hidden}, horizon {horizon}, batch {batch:,}"
        yield race(work, entries.window(replace(REFERENCE, hidden_dim=hidden, **sizes), batch), BRIEF)


def bare(_: object) -> Rows:
    """The main races, against the dot instructions alone that their INT8 products take."""
    c, tensors = REFERENCE, entries.network(REFERENCE).quantize().tensors
    both = "lstm_gate", "enrichment.", "attention.key_value"
    row = count_weights(tensors, "historical", "encoder", *both)
    later = "attention.query", "attention_gate", "feed_forward", "output_gate", "head"
    origin = c.prediction_horizon * count_weights(tensors, "known", "decoder", *both, *later)
    rows, width, hidden, layers = LSTM
    sequence = rows * 4 * hidden * (width + (2 * layers - 1) * hidden)

    def against_loop(work: str, entry: Entry, multiply_adds: int) -> Race:
        alone = replace(entry, calls={OURS: entry.calls[OURS]})
        return race(work, alone, unchecked=bare_loop(entry.forecasts * multiply_adds))

    yield against_loop("LSTM, batch 1", entries.lstm(*LSTM), sequence)
    yield against_loop("LSTM, batch 64", entries.lstm(*LSTM, batch=64), sequence)
    yield (window := against_loop("TFT, cold window", entries.window(c), c.lookback * row + origin))
    yield (step := against_loop("TFT, step", entries.step(c), row + origin))
    yield replace(window, work="TFT, step; the loop does a window", ours=step.ours)
    yield against_loop("TFT, every origin of a series", entries.sequence(c), row + origin)


def avx2(sources: object) -> Rows:
    """`bare`, held to AVX2."""
    if cpu_path() != "avx2":
        raise RuntimeError(f"the engine runs {cpu_path()}, not avx2")
    yield from bare(sources)
