from math import nan

import numpy as np
import polars as pl
import pytest

from support.ticks import assert_same, joined
from tickcast.data.options import SECOND, ReadOptions, parse_time
from tickcast.data.tables import sources
from tickcast.data.ticks.events import CHUNK_EVENTS, Events
from tickcast.data.ticks.generate import Market, generate_events, generate_frame
from tickcast.data.ticks.read import read_events
from tickcast.errors import DataError, TickcastWarning

T0 = parse_time("2025-03-03T15:00")


def read_text(tmp_path, text, name="XYZ.csv", **options):
    (tmp_path / name).write_text(text)
    (events,) = joined(read_events(tmp_path / name, ReadOptions(**options)))
    return events


@pytest.mark.parametrize("form", ["parquet", "csv", "pandas", "newest first", "overlapping files"])
def test_a_table_reads_back(tmp_path, events, form):
    frame, data = events.to_frame(), tmp_path
    if form == "pandas":
        data = frame.to_pandas().set_index("time")
    elif form == "newest first":
        data = frame.reverse()
    elif form == "overlapping files":
        frame[int(events.time.searchsorted(events.time[5000])) :].write_parquet(tmp_path / "a.parquet")
        frame[:15_000].write_parquet(tmp_path / "b.parquet")
    else:
        getattr(frame, f"write_{form}")(tmp_path / f"ticks.{form}")
    assert_same(read_events(data), [events])


def test_chunks_are_bounded_contiguous_and_end_between_stamps(tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "CHUNK_ROWS", 50_000)
    parts = [joined(generate_events(150_000, Market(series=name), seed))[0] for seed, name in enumerate("AB")]
    parts = [Events(e.series, None, e.time // SECOND * SECOND, e.values) for e in parts]
    frame = pl.concat(e.to_frame() for e in parts).sort("time", maintain_order=True)
    frame.write_parquet(tmp_path / "both.parquet")
    chunks, last = list(read_events(tmp_path)), {}
    for chunk in chunks:
        assert 0 < len(chunk) < 1.1 * CHUNK_EVENTS
        assert chunk.time.flags.c_contiguous
        assert chunk.values.flags.c_contiguous
        assert chunk.time[0] > last.get(chunk.series, 0)
        last[chunk.series] = chunk.time[-1]
    assert_same(chunks, parts)


def test_empty_cells_leave_the_quote_in_force_and_a_size_of_zero_empties_a_side(tmp_path):
    events = read_text(
        tmp_path,
        "time,bid,ask,bid_size,ask_size,price,size,side\n"
        "2025-03-03 09:00:00.1,10,11,5,6,,,\n"
        "2025-03-03 09:00:00.2,,,,,11,2,Buy\n"
        "2025-03-03 09:00:00.3,,12,,3,11,0,\n"
        "2025-03-03 09:00:00.4,0,12,0,3,10,5,S\n"
        "2025-03-03 09:00:00.5,13,12,1,3,,,\n",
        tz="America/Chicago",
    )
    assert events.time[0] == T0 + SECOND // 10
    expected = [
        [10, 11, 5, 6, nan, 0, 0],
        [10, 11, 5, 6, 11, 2, 1],
        [10, 12, 5, 3, nan, 0, 0],
        [nan, 12, 0, 3, 10, 5, -1],
        [13, 12, 1, 3, nan, 0, 0],
    ]
    np.testing.assert_array_equal(events.values, expected)


def test_quotes_may_have_no_sizes_and_other_names(tmp_path):
    lines = (f"EUR/USD,20250303 15:00:0{i}.123,1.0{i}51,1.0{i}62\n" for i in range(5))
    events = read_text(tmp_path, "pair,time,b,a\n" + "".join(lines), columns=("bid=b", "ask=a"))
    assert (events.series, events.time[1]) == ("EUR/USD", T0 + 1_123_000_000)
    np.testing.assert_array_equal(events.values[1], [1.0151, 1.0162, 0, 0, nan, 0, 0])


def test_a_table_of_trades_joins_its_quotes(tmp_path):
    quotes = pl.DataFrame({"time": [T0 + 1, T0 + 5], "symbol": "X", "bid": [1.0, 2.0], "ask": 3.0})
    trades = pl.DataFrame({"time": [T0 + 5], "symbol": "X", "price": 3.0, "size": 7})
    (events,) = joined(read_events([quotes, trades]))
    np.testing.assert_array_equal(events.values[:, [0, 4, 5]], [[1, nan, 0], [1, 3, 7], [2, nan, 0]])
    with pytest.raises(DataError, match="holds trades, with no bid and ask"):
        read_events(trades)


def test_bars_are_refused_by_name(tmp_path):
    with pytest.raises(DataError, match=r"XYZ\.csv holds bars"):
        read_text(tmp_path, "time,open,high,low,close\n2025-03-03 09:00,1,1,1,1\n")


def test_names_and_only(tmp_path):
    frame = generate_frame(100).drop("series", "contract")
    frame.write_parquet(tmp_path / "AAA_2025-03.parquet")
    reader = read_events(tmp_path, ReadOptions(only=("ZZZ",)))
    assert reader.unnamed == {"AAA"} == {events.series for events in reader}
    reader = read_events(tmp_path, ReadOptions(name="B"))
    assert (reader.unnamed, next(reader).series) == (set(), "B")
    frame.write_parquet(tmp_path / "CCC_2025-03.parquet")
    with pytest.warns(TickcastWarning, match="no series ZZZ"):
        assert [e.series for e in read_events(tmp_path, ReadOptions(only=("CCC", "ZZZ")))] == ["CCC"]
    with pytest.raises(DataError, match="it has AAA"):
        list(read_events(tmp_path, ReadOptions(only=("ZZZ",))))


def test_a_rolled_table_keeps_its_contracts(events):
    cut = int(events.time.searchsorted(events.time[9000]))
    parts = [events[:cut], Events("ES", "ESM5", events.time[cut:], events.values[cut:])]
    assert_same(read_events(pl.concat(part.to_frame() for part in parts)), parts)


def test_a_long_file_out_of_order_is_refused(tmp_path, events, monkeypatch):
    monkeypatch.setattr(sources, "CHUNK_ROWS", 5000)
    pl.concat([events[10_000:].to_frame(), events[:10_000].to_frame()]).write_parquet(tmp_path / "a.parquet")
    with pytest.raises(DataError, match=r"a\.parquet is not in time order"):
        list(read_events(tmp_path))


def test_real_quotes_keep_every_row(shared_data):
    (path,) = (shared_data / "ticks/AMZN").iterdir()
    (events,), frame = joined(read_events(path.parent)), pl.read_parquet(path)
    np.testing.assert_array_equal(events.time, frame["time"].dt.epoch("ns"))
    np.testing.assert_array_equal(events.values[:, :5], frame["bid", "ask", "bid_size", "ask_size", "price"])
    assert (events.values[:, -1] == 1).sum() == (frame["side"] == "B").sum()
