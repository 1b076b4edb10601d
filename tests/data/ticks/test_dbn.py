import zipfile
from math import nan

import databento as db
import databento_dbn as dbn
import numpy as np
import pytest

import tickcast
from support.dbn import bar, fixed, header, write
from support.ticks import assert_same, by_time, joined, mbo_records, mbp1_records, write_dbn, write_records
from tickcast.data.databento.publishers import OFF_MARKET
from tickcast.data.options import DAY, HOUR, MINUTE, SECOND, parse_time
from tickcast.data.ticks.events import Events
from tickcast.data.ticks.generate import Market, generate_events
from tickcast.data.ticks.read import read_events
from tickcast.errors import DataError

T0 = parse_time("2025-03-03T15:00")
EMPTY = [nan, nan, 0, 0]


def level(bid, ask, bid_size=1, ask_size=1, kind=dbn.BidAskPair):
    return kind(fixed(bid), fixed(ask), bid_size, ask_size)


def quote(time, *top, venue=2, trade=None, flags=dbn.F_LAST, consolidated=False):
    action = dbn.Action.TRADE if trade else dbn.Action.ADD
    fields = venue, 1, T0 + time, fixed(trade), 3, action, dbn.Side.BID
    if consolidated:
        top = level(*top, kind=dbn.ConsolidatedBidAskPair)
        return dbn.CMBP1Msg(dbn.RType.CMBP_1, *fields, ts_recv=T0 + time, flags=flags, levels=top)
    return dbn.MBP1Msg(*fields, 0, ts_recv=T0 + time, flags=flags, levels=level(*top))


def status(time, action, trading):
    return dbn.StatusMsg(2, 1, T0 + time, T0 + time, action, is_trading=trading)


def share(path, *records, schema="mbp-1"):
    return write(path, header(schema, {"XYZ": 1}, "raw_symbol", "DBEQ.BASIC"), *records)


def tops(data):
    (events,) = joined(read_events(data))
    return events.values[:, :4]


def test_mbp1_reads_back_from_files_that_overlap_in_any_order(tmp_path, events):
    cut = int(events.time.searchsorted(events.time[4000]))
    write_dbn(tmp_path / "a.dbn.zst", [events[cut:]])
    write_dbn(tmp_path / "b.dbn", [events[:15_000]])
    reader = read_events(tmp_path)
    assert_same(reader, [events])
    assert sum(reader.report.dropped.values()) == 15_000 - cut


@pytest.mark.parametrize("schema", ["mbp-1", "mbo"])
def test_exports_give_the_events_of_their_dbn(tmp_path, events, schema):
    path = write_dbn(tmp_path / "a.dbn", [events[:500]], schema)
    store, expected = db.DBNStore.from_file(path), list(read_events(path))
    store.to_csv(tmp_path / "pretty.csv")
    store.to_csv(tmp_path / "raw.csv", pretty_px=False, pretty_ts=False)
    store.to_parquet(tmp_path / "a.parquet")
    for export in (tmp_path / "pretty.csv", tmp_path / "raw.csv", tmp_path / "a.parquet", store.to_df()):
        assert_same(read_events(export), expected)


def parent_feed(make=mbp1_records):
    """ESM5 outtrades ESH5 from Tuesday afternoon, and a spread outtrades both."""
    parts = []
    for number, before, after in ((1, 10, 1), (2, 1, 30), (3, 99, 99)):
        market = Market(start="2025-03-02T23:00", hours=23, rate=0.1, moves=0.5)
        (events,) = joined(generate_events(40_000, market, number))
        events = events[: events.time.searchsorted(parse_time("2025-03-06"))]
        events.values[:, 5] *= np.where(events.time < parse_time("2025-03-04T12:00"), before, after)
        parts.append(make(events, number))
    return by_time(*parts)


def write_parent(path, records, schema="mbp-1"):
    return write_records(path, schema, {"ESH5": 1, "ESM5": 2, "ESH5-ESM5": 3}, [records], stype="parent")


@pytest.mark.parametrize(("schema", "make"), [("mbp-1", mbp1_records), ("mbo", mbo_records)])
def test_futures_roll_as_bars_do(tmp_path, schema, make):
    old, new = joined(read_events(write_parent(tmp_path / "ticks.dbn", parent_feed(make), schema)))
    bars = tickcast.read(write_parent(tmp_path / "bars.dbn", parent_feed()))
    roll = parse_time("2025-03-04T23:00")
    assert (old.contract, new.contract) == ("ESH5", "ESM5")
    assert roll - HOUR - 5 * MINUTE < old.time[-1] < roll <= new.time[0] < roll + 5 * MINUTE
    late = (bars["time"].dt.epoch("ns") >= roll).to_numpy()
    np.testing.assert_array_equal(bars["contract"], np.where(late, "ESM5", "ESH5"))


@pytest.mark.parametrize("shift", [HOUR, 3 * DAY, 9000 * DAY, -HOUR])
@pytest.mark.parametrize("number", [1, 2])
def test_one_far_off_stamp_costs_no_other_event(tmp_path, shift, number):
    records = parent_feed()
    wrong = np.flatnonzero((records["instrument_id"] == number) & (records["action"] == b"T"))[3000]
    expected = list(read_events(write_parent(tmp_path / "clean.dbn", np.delete(records, wrong))))
    records["ts_recv"][wrong] = stamp = int(records["ts_recv"][wrong]) + shift
    chunks = list(read_events(write_parent(tmp_path / "dirty.dbn", records)))
    assert all((np.diff(chunk.time) >= 0).all() for chunk in chunks)
    assert_same([chunk[:-1] if chunk.time[-1] == stamp else chunk for chunk in chunks], expected)


def test_a_far_off_stamp_does_not_upset_the_merge_of_files(tmp_path, events):
    records = mbp1_records(events)
    records["ts_recv"][np.flatnonzero(np.diff(events.time))[3000] + 1] += DAY
    write_records(tmp_path / "a.dbn", "mbp-1", {"ESH5": 1}, [records])
    write_dbn(tmp_path / "b.dbn", [Events("NQ", "NQH5", events.time, events.values)])
    assert [len(own) for own in joined(read_events(tmp_path))] == [len(events)] * 2


def test_stamps_slightly_out_of_order_or_flagged_bad_take_the_time_before(tmp_path):
    flagged = quote(-HOUR, 4, 9, flags=dbn.F_BAD_TS_RECV)
    records = quote(0, 1, 9), quote(50, 2, 9), quote(40, 3, 9), flagged, quote(-HOUR, 5, 9), quote(60, 6, 9)
    reader = read_events(share(tmp_path / "a.dbn", *records))
    (events,) = joined(reader)
    assert (events.time - T0).tolist() == [0, 50, 50, 50, 60]
    assert events.values[:, 0].tolist() == [1, 2, 3, 4, 6]
    assert (sum(reader.report.kept.values()), sum(reader.report.dropped.values())) == (2, 1)


def test_a_doubtful_or_cleared_book_gives_no_quote(tmp_path):
    doubtful = quote(1, 1, 3, flags=dbn.F_MAYBE_BAD_BOOK)
    path = share(tmp_path / "a.dbn", quote(0, 1, 2), doubtful, quote(2, 2, 2), quote(3, None, None, 0, 0))
    np.testing.assert_array_equal(tops(path), [[1, 2, 1, 1], EMPTY, [2, 2, 1, 1], EMPTY])


def test_venues_combine_into_the_best_quote(tmp_path):
    records = (
        quote(0, 10, 12, 5, 5, venue=39),
        quote(1, 10, 11, 2, 3, venue=40),
        quote(2, 9, 13, venue=41),
        quote(3, None, 14, 0, 1, venue=40),
    )
    expected = [[10, 12, 5, 5], [10, 11, 7, 3], [10, 12, 5, 5]]
    np.testing.assert_array_equal(tops(share(tmp_path / "a.dbn", *records)), expected)


@pytest.mark.parametrize("schema", ["cmbp-1", "tbbo"])
def test_quotes_that_are_not_a_venues_book_replace_each_other(tmp_path, schema):
    records = (
        quote(i, 10 - i, 11 - i, venue=39 + i, trade=10, consolidated=schema != "tbbo") for i in (0, 1)
    )
    path = share(tmp_path / "a.dbn", *records, schema=schema)
    np.testing.assert_array_equal(tops(path), [[10, 11, 1, 1], [9, 10, 1, 1]])


def test_a_halt_hides_the_book_until_trading_resumes(tmp_path):
    share(tmp_path / "a.dbn", quote(0, 1, 2), quote(20, 1, 3), quote(50, 1, 4), quote(60, 1, 5, trade=5))
    halt, resume = (dbn.StatusAction.HALT, dbn.TriState.NO), (dbn.StatusAction.TRADING, dbn.TriState.YES)
    share(tmp_path / "b.dbn", status(10, *halt), status(30, *resume), status(40, *halt), schema="status")
    expected = [[1, 2, 1, 1], EMPTY, EMPTY, [1, 3, 1, 1], EMPTY, EMPTY, [1, 5, 1, 1]]
    np.testing.assert_array_equal(tops(tmp_path), expected)


def test_a_sample_is_a_trade_only_if_its_sale_is_new(tmp_path):
    def sample(second, sold):
        fields = 2, 1, sold, fixed(5), 3, dbn.Side.ASK
        return dbn.BBOMsg(dbn.RType.BBO_1S, *fields, ts_recv=T0 + second * SECOND, levels=level(5, 6))

    records = sample(0, dbn.UNDEF_TIMESTAMP), sample(1, T0 + 9), sample(2, T0 + 9)
    (events,) = read_events(share(tmp_path / "a.dbn", *records, schema="bbo-1s"))
    np.testing.assert_array_equal(events.values[:, 4:], [[nan, 0, 0], [5, 3, -1], [nan, 0, 0]])


def test_files_with_no_quotes_are_refused_by_name_or_skipped_beside_others(tmp_path):
    path = write(tmp_path / "bars.dbn", header("ohlcv-1m", {"ESH5": 1}), bar(1, T0, 5.0))
    with pytest.raises(DataError, match=r"bars\.dbn \(ohlcv-1m\) holds no quotes"):
        read_events(path)
    share(tmp_path / "a.dbn", quote(0, 1, 2))
    assert len(tops(tmp_path)) == 1
    share(tmp_path / "b.dbn", quote(0, 1, 2, consolidated=True), schema="cmbp-1")
    with pytest.raises(DataError, match="different schemas"):
        read_events(tmp_path)


def test_a_truncated_file_is_an_error(tmp_path, events):
    path = write_dbn(tmp_path / "a.dbn", [events])
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(DataError, match="truncated"):
        list(read_events(path))


@pytest.mark.parametrize("schema", ["mbp-1", "mbp-10", "cmbp-1", "tbbo", "bbo-1s", "bbo-1m", "cbbo-1s"])
def test_the_formats_own_samples(shared_data, schema):
    for path in (shared_data / "dbn/format").glob(f"test_data.{schema}.v*"):
        frame = db.DBNStore.from_file(path).to_df()
        expected = frame[["bid_px_00", "ask_px_00", "bid_sz_00", "ask_sz_00"]]
        expected = expected.drop_duplicates() if schema == "mbp-10" else expected
        np.testing.assert_array_equal(tops(path), expected)
        np.testing.assert_array_equal(tops(frame), expected)


def test_off_market_trades_are_dropped(tmp_path):
    block = quote(1, None, None, 0, 0, venue=OFF_MARKET[0], trade=7)
    assert len(tops(share(tmp_path / "a.dbn", quote(0, 1, 2), block))) == 1


def test_a_zip_of_downloads_is_read_as_its_folder(tmp_path, events):
    with zipfile.ZipFile(tmp_path / "download.zip", "w") as archive:
        for name, part in (("a.dbn.zst", events[:9000]), ("b.dbn.zst", events[9000:])):
            archive.write(write_dbn(tmp_path / name, [part]), name)
    assert_same(read_events(tmp_path / "download.zip"), [events])
