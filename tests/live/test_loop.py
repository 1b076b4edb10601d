from compression import zstd

import numpy as np
import orjson
import polars as pl
import pytest

import tickcast as tc
from support.dbn import as_trades, encode, header, write
from support.live import from_lines, from_predict, json_lines, pumped
from tickcast.errors import DataError

TINY = {"hidden": 8, "lookback": 8, "horizon": 3, "max_steps": 2, "progress": False}


@pytest.fixture(scope="module")
def day(bars):
    return bars.filter(pl.col("time").dt.day() == 22)


def test_overlapping_streams_in_a_row_give_the_bits_of_predict(model, parent):
    parts = parent.records[:9000], parent.records[8000:]
    data = b"".join(zstd.compress(encode(parent.header, *part)) for part in parts)
    stream = model.stream()
    lines = pumped(stream, data[:1], data[1:777], data[777:])
    assert from_lines(lines) == from_predict(model, parent.path)
    assert list(lines[0]) == [
        "series",
        "contract",
        "origin",
        "known_at",
        "status",
        "times",
        "levels",
        "quantiles",
        "suspect",
        "model",
    ]
    assert (len(lines), stream.tally.rejected) == (len(tc.read(parent.path)), 0)


@pytest.mark.parametrize("schema", ["ohlcv-1m", "trades"])
def test_a_model_of_coarser_bars_builds_them_live(parent, tmp_path, schema):
    records = parent.records if schema == "ohlcv-1m" else as_trades(parent.records)
    head = header(schema, parent.ids, end=records[-1].ts_index + 10**12)
    path = write(tmp_path / "all.dbn", head, *records)
    model = tc.fit(path, interval="5m", calendar="none", **TINY)
    stream = model.stream(write(tmp_path / "history.dbn", header(schema, parent.ids), *records[:5003]))
    assert stream.intake.schema() == schema
    lines = from_lines(pumped(stream, path.read_bytes()))
    assert lines.items() <= from_predict(model, path).items()
    assert len(lines) == len(model.read(path)) - len(model.read(tmp_path / "history.dbn"))


def test_a_cut_stream_keeps_its_snapshot_and_says_so(model, parent, tmp_path):
    with pytest.raises(DataError, match="truncated"):
        pumped(model.stream(), encode(parent.header, *parent.records[:99])[:-9], state=tmp_path / "state")
    assert model.stream(state=tmp_path / "state").last_time("ES") is not None


def test_bars_of_another_size_are_refused(model, parent):
    hourly = bytearray(bytes(parent.records[0]))
    hourly[1] += 1
    with pytest.raises(DataError, match="1h bars, which cannot make 1m bars"):
        pumped(model.stream(), encode(header("ohlcv-1h", parent.ids), hourly))


@pytest.mark.parametrize("unit", [None, "s", "ms", "ns"])
def test_json_lines_give_the_bits_of_predict(model, day, unit):
    lines = json_lines(day.with_columns(pl.col("time").dt.epoch(unit)) if unit else day)
    assert from_lines(pumped(model.stream(), b"".join(lines).rstrip())) == from_predict(model, day)


def test_bad_lines_are_logged_and_change_nothing(model, day, caplog):
    lines = json_lines(day)
    fields = orjson.loads(lines[200])
    changes = [{"close": None}, {"close": "9"}, {"close": True}, {"low": -1}, {"time": "x"}, {"time": 1e300},
               {"series": ["ES"]}, {"series": "CL"}, {"contract": 5}, {"contract": None}]  # fmt: skip
    bad = [orjson.dumps(fields | change) + b"\n" for change in changes]
    bad += [
        lines[199],
        lines[3],
        b"[1]\n",
        b'{"close": NaN}\n',
        b"\xff\n",
        b"{}\n",
        b" " * (3 << 20) + b"x\n",
    ]
    stream = model.stream()
    assert from_lines(pumped(stream, *lines[:200], *bad, b"\n", *lines[200:])) == from_predict(model, day)
    assert stream.tally.rejected == len(bad) == len(caplog.records)
    assert "line 201: its close is None" in caplog.text


def test_replayed_lines_are_counted_and_missed_ones_flagged(model, day, tmp_path):
    lines = json_lines(day.filter(series="ES"))
    pumped(model.stream(), *lines[:100], state=tmp_path / "state")
    stream = model.stream(state=tmp_path / "state")
    statuses = [line["status"] for line in pumped(stream, *lines[70:100], *lines[103:105])]
    assert (statuses, stream.tally.replayed, stream.tally.rejected) == (["missed:3", "ok"], 30, 0)


def test_a_panel_with_an_observed_column():
    random = np.random.default_rng(0)
    times = pl.datetime_range(pl.datetime(2025, 1, 1), pl.datetime(2025, 1, 31), "1h", eager=True)
    panel = pl.concat(
        pl.DataFrame({"series": name, "time": times, "value": values + 5, "heat": values + random.normal()})
        for name, values in zip("ab", random.normal(size=(2, len(times))), strict=True)
    )
    panel[100, "value"] = None
    model = tc.fit(panel, target="value", observed="heat", until="2025-01-25", **TINY)
    assert from_lines(pumped(model.stream(), *json_lines(panel))) == from_predict(model, panel)
