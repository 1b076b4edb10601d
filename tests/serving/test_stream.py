import numpy as np
import polars as pl
import pytest

import tickcast as tc
from support.market import MINUTE


@pytest.fixture(scope="module")
def es(bars):
    return bars.filter(series="ES").slice(14_000, 400)


def rows_of(frame):
    names = ("series", "time_ns", "open", "high", "low", "close", "volume", "contract")
    return [
        dict(zip(names, row, strict=True)) for row in frame.with_columns(pl.col("time").dt.epoch("ns")).rows()
    ]


def same_state(first, second):
    return first.keys() == second.keys() and all(np.array_equal(first[name], second[name]) for name in first)


def test_no_number_before_warm_up(model, es):
    stream = model.stream()
    results = [stream.push(**row) for row in rows_of(es.head(61))]
    assert [result is None for result in results] == [True] * 59 + [False] * 2
    assert results[-1].shape == (10, 15)
    assert not np.shares_memory(results[-1], results[-2])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda row: {"time_ns": row["time_ns"] - MINUTE}, "duplicate"),
        (lambda row: {"time_ns": row["time_ns"] - 9 * MINUTE}, "late"),
        (lambda row: {"time_ns": row["time_ns"] - MINUTE // 2}, "30s after the last one.*1m"),
        (lambda _: {"time_ns": 2**63 - 1}, "outside the years"),
        (lambda _: {"time_ns": 2**70}, "nanoseconds"),
        (lambda _: {"close": np.nan}, "not finite"),
        (lambda _: {"high": np.inf}, "not finite"),
        (lambda _: {"low": 0}, "zero or less"),
        (lambda _: {"high": 1}, "high below its low"),
        (lambda _: {"volume": -1}, "volume"),
        (lambda _: {"open": None}, "five numbers"),
        (lambda _: {"contract": None}, "needs its contract"),
        (lambda _: {"contract": "ESH5-ESM5"}, "a spread"),
        (lambda _: {"contract": "NQH5"}, "another product"),
        (lambda _: {"time_ns": "2025-01-21"}, "in nanoseconds"),
        (lambda row: {"time_ns": row["time_ns"] + 999 * MINUTE, "close": np.nan}, "not finite"),
        (lambda _: {"series": "CL"}, "not on CL"),
        (lambda _: {"series": "NQ", "contract": "NQH5", "close": np.nan}, "not finite"),
    ],
)
def test_a_rejected_bar_changes_nothing(model, es, change, message):
    stream, row = model.stream(es.head(100)), rows_of(es)[100]
    row["time_ns"] = stream.last_time("ES") + MINUTE
    before = stream.state()
    with pytest.raises(tc.RejectedBar, match=message):
        stream.push(**row | change(row))
    assert same_state(stream.state(), before)


def test_coarser_bars_are_refused_before_any_forecast(model, es):
    stream = model.stream()
    with pytest.raises(tc.RejectedBar, match=r"5m apart.*bars of 1m"):
        for row in rows_of(es.filter(pl.col("time").dt.minute() % 5 == 0)):
            assert stream.push(**row) is None


def test_out_is_filled_and_checked(model, es):
    row, out = rows_of(es)[-1], np.zeros((10, 15))
    expected, stream = model.stream(es.head(-1)).push(**row), model.stream(es.head(-1))
    with pytest.raises(tc.InputError, match=r"shape \(10, 15\)"):
        stream.push(**row, out=np.zeros((10, 14)))
    assert stream.push(**row, out=out) is out
    np.testing.assert_array_equal(out, expected)


def test_a_restored_stream_goes_on_to_the_bit(model, es):
    whole, restored = model.stream(es.head(200)), model.stream()
    restored.restore(whole.state())
    for row in rows_of(es.slice(200)):
        np.testing.assert_array_equal(restored.push(**row), whole.push(**row))
    assert same_state(restored.state(), whole.state())


def test_a_state_of_the_wrong_shape_is_refused(model, es):
    stream = model.stream(es)
    before = stream.state()
    for name, array in before.items():
        with pytest.raises(tc.ModelError):
            stream.restore(before | {name: np.concatenate([array[..., None]] * 2, -1)})
    assert same_state(stream.state(), before)


def test_missed_counts_scheduled_bars_only(model, es):
    stream, row = model.stream(), rows_of(es)[0]
    friday = np.datetime64("2025-01-17T21:57", "ns").astype(int)
    stream.push(**row | {"time_ns": friday})
    stream.push(**row | {"time_ns": np.datetime64("2025-01-19T23:01", "ns").astype(int)})
    assert stream.missed("ES") == 3
