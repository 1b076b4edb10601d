import logging
from dataclasses import replace
from http.client import HTTPConnection

import numpy as np
import polars as pl
import pytest
from prometheus_client.parser import text_string_to_metric_families

from support.live import json_lines, pumped, pushes
from tickcast.data.frames import STAMP
from tickcast.errors import ConfigError
from tickcast.live.metrics import serve_metrics


@pytest.fixture(scope="module")
def es(model, bars):
    """The last rows in sample, and those after them."""
    own = bars.filter(series="ES")
    return own.filter(model.until > STAMP).tail(2000), own.filter(model.until <= STAMP)


def missing(rows):
    """How many minutes have no bar, the daily halt aside."""
    gaps = rows["time"].diff().dt.total_minutes() - 1
    return (gaps % 60).sum()


def widened(model, factor):
    own = model.correction
    correction = replace(own, temperature=own.temperature * factor, shift=own.shift * factor)
    return replace(model, pipeline=replace(model.pipeline, correction=correction))


def test_the_rates_are_those_of_the_forecasts_that_were_served(model, es):
    stream, rows = model.stream(es[0]), es[1][:900]
    first = np.array([stream.push(*bar)[0] for bar in pushes(rows)])[:-1]
    outcome, health = rows["close"].to_numpy()[1:], stream.health()
    low, high = (first[:, model.levels.index(level)] for level in (0.05, 0.95))
    own = health["ES"]
    assert (own.outcomes, own.rows, own.doubted, own.missed, own.alarm) == (899, 900, 0, missing(rows), None)
    assert own.coverage == np.mean((low <= outcome) & (outcome <= high))
    assert (own.below, own.above) == (np.mean(outcome < first[:, 0]), np.mean(outcome > first[:, -1]))
    assert (own.promised_coverage, own.promised_below, own.promised_above) == (0.9, 0.01, 0.01)
    assert own.loss_ratio == pytest.approx(1, abs=0.05)
    assert 0 < health.latency_p50 <= health.latency_p99
    assert health.ok and health.table()["coverage"].to_list() == [own.coverage]
    assert f"90% band held {own.coverage:.1%} of 899" in repr(health)
    assert model.checksum[:12] in repr(stream)


def test_a_history_and_a_restart_give_the_scores_of_pushes(model, es, tmp_path):
    pushed = model.stream(es[0])
    for bar in pushes(es[1][:1500]):
        pushed.push(*bar)
    model.stream(pl.concat([es[0], es[1][:700]])).save(tmp_path / "state")
    resumed = model.stream(state=tmp_path / "state")
    pumped(resumed, *json_lines(es[1][700:1500]))
    assert resumed.health()["ES"] == replace(pushed.health()["ES"], rows=800, missed=missing(es[1][699:1500]))


@pytest.mark.parametrize(("factor", "failure"), [(0.5, "too narrow"), (4, "too wide")])
def test_wrong_bands_raise_the_alarm_within_500_bars(model, es, caplog, factor, failure):
    stream = widened(model, factor).stream(es[0])
    for bar in pushes(es[1][:500]):
        if stream.push(*bar) is not None and caplog.records:
            break
    assert [record.levelno for record in caplog.records] == [logging.WARNING]
    assert "ES: calibration alarm" in caplog.text and f"the bands of price are {failure}" in caplog.text
    health = stream.health()
    assert (health.ok, health["ES"].alarm, health["ES"].alarms) == (False, failure, 1)
    assert "ALARM" in repr(stream)


def test_sound_bands_raise_none(model, bars, caplog):
    stream = model.stream(bars.filter(model.until > STAMP))
    for bar in pushes(bars.filter(model.until <= STAMP)):
        stream.push(*bar)
    assert [own.alarms for own in stream.health().series] == [0, 0]
    assert not caplog.records


def test_doubted_and_missed_rows_are_counted_but_not_the_gap_of_a_wrong_stamp(model, es):
    stream, rows = model.stream(es[0]), es[1][100:]
    stream.warm(es[1][:100])
    wrong_stamp = rows[20].with_columns(pl.col("time").dt.offset_by("1y"))
    wrong_price = rows[30].with_columns(pl.col("open", "high", "low", "close") * 2)
    for part in (rows[:10], rows[13:20], wrong_stamp, rows[20:30], wrong_price, rows[31:40]):
        pumped(stream, *json_lines(part))
    assert (stream.health()["ES"].doubted, stream.health()["ES"].missed) == (2, 3)


def test_metrics_are_served_on_loopback(model, es, caplog):
    stream = model.stream(es[0])
    pumped(stream, *json_lines(es[1][:200]), b"not a bar\n")
    with caplog.at_level(logging.INFO), serve_metrics("0", stream.health) as port:
        connection = HTTPConnection("127.0.0.1", port)
        connection.request("GET", "/metrics")
        families = text_string_to_metric_families(connection.getresponse().read().decode())
        connection.close()
        with (
            pytest.raises(ConfigError, match="cannot serve metrics"),
            serve_metrics(str(port), stream.health),
        ):
            pass
    samples = {sample.name: sample for family in families for sample in family.samples}
    assert f"127.0.0.1:{port}" in caplog.text
    assert samples["tickcast_coverage"][1:3] == (
        {"series": "ES", "target": "price"},
        stream.health()["ES"].coverage,
    )
    assert samples["tickcast_model_info"].labels == {"model": model.checksum}
    counts = [samples[f"tickcast_{name}"].value for name in ("served_total", "rejected_total", "alarm")]
    assert counts == [200, 1, 0]
    with pytest.raises(ConfigError, match="PORT or HOST:PORT"), serve_metrics("http", stream.health):
        pass
