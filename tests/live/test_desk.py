"""Stops and risk in streams, against the batch's figures."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from support.live import json_lines, parsed, pumped, pushes, stream_of
from tickcast.data.options import parse_time
from tickcast.errors import ConfigError, DataError
from tickcast.forecaster import risk
from tickcast.risk.distribution import Distribution
from tickcast.risk.measures import NAMES

BOOK = {"ES": 3, "NQ": -2}


@pytest.fixture(scope="module")
def day(bars):
    """Some hours in order of time, in which NQ lacks a bar."""
    rows = bars.filter(pl.col("time").dt.day() == 22, pl.len().over("time") == 2).sort("time", "series")[:800]
    return pl.concat([rows[:701], rows[702:]])


def ordered(frame):
    return frame.sort("series", "time")


def figures(table):
    rows = table.with_columns(pl.col("origin").dt.epoch("ns")).group_by("series", "origin").agg(NAMES)
    return {row[:2]: list(row[2:]) for row in rows.rows()}


def written(lines):
    return {
        (x["series"], parse_time(x["origin"])): [x[name] for name in NAMES] for x in lines if NAMES[0] in x
    }


@pytest.mark.parametrize("source", ["history", "push", "snapshot"])
def test_touches_and_the_distribution_are_of_the_last_forecast(model, day, tmp_path, source):
    es = day.filter(series="ES")
    stream = model.stream(es if source == "history" else es[:-1])
    if source != "history":
        stream.push(*pushes(es[-1])[0])
    if source == "snapshot":
        stream.save(tmp_path / "state")
        stream = model.stream(state=tmp_path / "state")
    assert_frame_equal(stream.touch("ES", 2.0, 3.0), risk.touch(model, es, 2.0, 3.0), check_exact=True)
    expected, price = Distribution.from_table(model.predict(es), model.tick("ES")), es["close"][-1] + 1
    np.testing.assert_array_equal(stream.distribution("ES").cdf(price), expected.cdf(price))


def test_there_are_no_figures_without_a_forecast_or_positions(model, day):
    stream = stream_of(model, ordered(day[:6]), positions=BOOK)
    with pytest.raises(DataError, match="no forecast from the last row of ES"):
        stream.touch("ES", 1, 1)
    with pytest.raises(DataError, match="no position has had a forecast"):
        stream.risk()
    with pytest.raises(ConfigError, match="needs positions"):
        model.stream().risk()
    with pytest.raises(DataError, match="not on CL"):
        stream_of(model, positions={"CL": 1})


def test_pushes_give_the_batchs_risk_across_a_restart(model, day, tmp_path):
    stream = stream_of(model, ordered(day[:600]), positions=BOOK)
    assert_frame_equal(stream.risk(), risk.risk(model, ordered(day[:600]), BOOK), check_exact=True)
    for bar in pushes(day[600:651]):
        stream.push(*bar)
    stream.save(tmp_path / "state")
    resumed = stream_of(model, state=tmp_path / "state", positions=BOOK)
    assert_frame_equal(resumed.risk(), stream.risk())
    for bar in pushes(day[651:]):
        resumed.push(*bar)
    assert_frame_equal(resumed.risk(), risk.risk(model, ordered(day), BOOK), check_exact=True)


def test_new_positions_learn_from_the_snapshots_rows(model, day, tmp_path):
    stream_of(model, ordered(day), positions={"ES": 1}).save(tmp_path / "state")
    stream = stream_of(model, state=tmp_path / "state", positions=BOOK)
    assert_frame_equal(stream.risk(), risk.risk(model, ordered(day), BOOK), check_exact=True)


def test_a_wrong_stamp_leaves_no_trace_in_the_risk(model, day):
    stream = stream_of(model, ordered(day[:600]), positions=BOOK)
    pumped(stream, *json_lines(day[600].with_columns(pl.col("time").dt.offset_by("1y"))))
    expected = risk.risk(model, ordered(day), BOOK, since=day["time"][600])
    assert written(pumped(stream, *json_lines(day[600:]))) == figures(expected)


def test_the_command_writes_each_position_and_the_portfolio(start, model, day):
    lines = parsed(start("--positions", "ES=3", "NQ=-2").communicate(b"".join(json_lines(day)))[0])
    assert written(lines) == figures(risk.risk(model, ordered(day), BOOK, since="2000-01-01"))
    assert [line["series"] for line in lines[-3:]] in (["ES", "NQ", "portfolio"], ["NQ", "ES", "portfolio"])
