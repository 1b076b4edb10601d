"""A tick model, served by the library of a bar model."""

import json
import subprocess
from math import inf, nan

import numpy as np
import polars as pl
import pytest

import tickcast as tc
from benchmarks.ticks import build_driver, write_events
from tickcast.data.ticks.events import FIELDS
from tickcast.data.ticks.generate import Market, generate_frame
from tickcast.export.c.folder import export_c
from tickcast.export.c.state import dump_state

ROLL, SPIKE, COUNT = 5000, 7000, 9000


@pytest.fixture(scope="module")
def events():
    """Several short sessions, with a roll, a bad quote and a locked book."""
    frame, row = generate_frame(COUNT, Market(series="ES", hours=0.02)), pl.int_range(COUNT)
    frame = frame.with_columns(
        (pl.col("bid", "ask", "price") + 40 * (row >= ROLL)) * pl.when(row == SPIKE).then(2).otherwise(1),
        contract=pl.when(row >= ROLL).then(pl.lit("ESM5")).otherwise(pl.lit("ESH5")),
    )
    return frame.with_columns(ask=pl.when(row.is_between(3000, 3010)).then("bid").otherwise("ask"))


@pytest.fixture(scope="module")
def ticks():
    return tc.fit(
        generate_frame(40_000, Market(series="ES"), 1), interval="tick", max_steps=5, progress=False
    )


@pytest.fixture(scope="module")
def folder(library, ticks, tmp_path_factory):
    return export_c(ticks, tmp_path_factory.mktemp("ticks")).data.parent


def arguments(events):
    rolled = (pl.col("contract") != pl.col("contract").shift()).fill_null(False)
    return events.select(
        pl.col("time").cast(int), *FIELDS[:-1], pl.col("side").cast(int), rolled.cast(int)
    ).rows()


def test_the_bits_are_those_of_predict(library, ticks, folder, events):
    rows, stream, lazy = arguments(events), library.stream("ES", folder), library.stream("ES", folder)
    status, out = library.run(stream, rows, library.push_tick)
    assert status[0] == library.NOT_READY and status[SPIKE] == library.SUSPECT and status.min() == 0
    table = ticks.predict(events, since=events["time"][0])
    last_of_stamp = events["time"].is_last_distinct().to_numpy() & (status != library.NOT_READY)
    np.testing.assert_array_equal(out[last_of_stamp].ravel(), table.select("^q0.*$").to_numpy().ravel())

    extras, quantiles = np.full((COUNT, ticks.horizon, 3), nan), np.full_like(out, nan)
    for i, row in enumerate(rows):
        assert library.push_tick(lazy, *row, None) == status[i]
        assert library.probabilities(lazy, extras[i].ctypes.data) == status[i]
        assert library.forecast(lazy, quantiles[i].ctypes.data) == status[i]
    np.testing.assert_array_equal(quantiles, out)
    np.testing.assert_array_equal(
        extras[last_of_stamp].reshape(-1, 3), table.select("mean", "p_down", "p_up")
    )
    assert library.probabilities(stream, extras[0].ctypes.data) == 0
    np.testing.assert_array_equal(extras[0], extras[-1])
    times = np.zeros(ticks.horizon, np.int64)
    library.step_times(stream, times.ctypes.data)
    np.testing.assert_array_equal(times, table["time"].tail(ticks.horizon).cast(int))


def test_c_goes_on_from_a_history_warmed_in_python(library, ticks, folder, events):
    rows, stream = arguments(events), library.stream("ES", folder)
    expected = library.run(stream, rows, library.push_tick)[1][ROLL:]
    saved = dump_state(ticks, ticks.stream(events[:ROLL]), "ES")
    assert library.load(stream, saved, len(saved)) == 0
    time, out = rows[ROLL][0], np.zeros(library.out_size(stream))
    assert library.push_tick(stream, time, 1, inf, 1, 1, nan, 0, 0, 0, None) == library.NOT_FINITE
    assert library.push(stream, time, 1, 1, 1, 1, 1, 0, None) == library.WRONG_KIND
    assert library.forecast(library.stream(), out.ctypes.data) == library.WRONG_KIND
    np.testing.assert_array_equal(library.run(stream, rows[ROLL:], library.push_tick)[1], expected)


def test_ten_million_events_take_no_more_memory_than_the_first_few(folder, events, tmp_path):
    command = [
        build_driver(folder, tmp_path / "driver"),
        folder,
        "ES",
        write_events(tmp_path / "events", events),
    ]
    soak = json.loads(subprocess.check_output([*command, "soak", "10000000", "100"]))
    assert soak["forecasts"] > 95_000 and soak["late"] - soak["early"] < 0.1
