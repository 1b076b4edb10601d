"""Venues, datasets and ids, in DBN and in its exports."""

from datetime import date

import databento
import databento_dbn as dbn
import orjson
import polars as pl
import pytest
from databento.common.publishers import Publisher
from polars.testing import assert_frame_equal

import tickcast as tc
from support.dbn import bar, fixed, header, trade, write
from tickcast.data.databento.files import read_dbn
from tickcast.data.databento.publishers import DATASETS, OFF_MARKET
from tickcast.data.options import DAY, HOUR, MINUTE, parse_time
from tickcast.data.report import Report
from tickcast.errors import DataError

pytestmark = pytest.mark.filterwarnings("ignore:The inplace keyword")
NOON = parse_time("2025-02-24T12:00")
OHLCV = ["open", "high", "low", "close", "volume"]


@pytest.fixture
def read(tmp_path):
    """The bars of some records, which their CSV and Parquet exports must give too."""

    def bars(head, *records, **options):
        path = write(tmp_path / "a.dbn", head, *records)
        store, expected = databento.DBNStore.from_file(path), tc.read(path, **options)
        store.to_csv(tmp_path / "a.csv")
        store.to_parquet(tmp_path / "a.parquet")
        for name in ("a.csv", "a.parquet"):
            assert_frame_equal(tc.read(tmp_path / name, **options), expected)
        return expected

    return bars


def shares(ids, dataset="DBEQ.BASIC", schema="ohlcv-1m", **options):
    return header(schema, ids, "raw_symbol", dataset, **options)


def test_publishers_are_the_clients():
    theirs = {publisher.to_int(): publisher for publisher in Publisher if publisher.to_int() <= max(DATASETS)}
    assert {number: publisher.dataset.value for number, publisher in theirs.items()} == DATASETS
    assert {number for number, publisher in theirs.items() if publisher.venue.value == "XOFF"} == {
        *OFF_MARKET
    }


def venue_bars(count=4):
    venues = ((41, (50, 54, 49, 51), 100), (39, (51, 53, 50, 52), 300), (40, (52, 52, 48, 50), 200))
    return [bar(7, NOON + i * MINUTE, *v[1:], publisher=v[0]) for i in range(count) for v in venues]


def test_venues_merge_with_the_busiest_ones_open_and_close(read):
    assert read(shares({"ZZZA": 7}), *venue_bars()).select(OHLCV).rows() == [(51, 54, 48, 52, 600)] * 4
    assert read(shares({"ZZZA": 7}), *venue_bars(), interval="2m")["volume"].to_list() == [1200] * 2


def test_a_venue_counts_once_across_downloads(tmp_path):
    head, records = shares({"ZZZA": 7}), venue_bars()
    parts = [write(tmp_path / "a.dbn", head, *records[:7]), write(tmp_path / "b.dbn", head, *records[5:])]
    assert tc.read(parts)["volume"].to_list() == [600] * 4
    parts.append(write(tmp_path / "c.dbn", head, bar(7, NOON, 50, 1, publisher=40)))
    with pytest.raises(DataError, match="different bars"):
        tc.read(parts)
    assert [tc.read(parts, keep=keep)["volume"][0] for keep in ("first", "last")] == [600, 401]


def test_the_tightest_venues_sampled_quote_stands_for_all(read):
    def quote(publisher, bid, ask):
        level = dbn.BidAskPair(fixed(bid), fixed(ask), 1, 1)
        return dbn.BBOMsg(
            dbn.RType.BBO_1M, publisher, 7, NOON, fixed(50), 1, dbn.Side.BID, NOON, levels=level
        )

    frame = read(shares({"ZZZA": 7}, schema="bbo-1m"), quote(39, 40, 70), quote(40, 50, 51))
    assert frame.select("high", "close", "spread").rows() == [(50.5, 50.5, 1)]


def test_real_case_of_several_venues(shared_data):
    frame = tc.read(shared_data / "cases/several-venues.dbn")
    assert frame["volume"].to_list() == [600] * 5
    assert frame.select("high", "low").row(0) == (51.2, 48.8)


@pytest.mark.parametrize(("schema", "make"), [("ohlcv-1m", bar), ("trades", trade)])
def test_off_market_records_are_dropped_and_counted(read, tmp_path, schema, make):
    head, report = header(schema, {"BRN FMK0025!": 7}, dataset="IFEU.IMPACT"), Report()
    kinds = ((70, 5000, 84), (75, 10, 57))
    records = [make(7, NOON + i * MINUTE, p, size, publisher=n) for i in range(3) for p, size, n in kinds]
    assert set(read(head, *records).select("series", "low", "volume").rows()) == {("BRN", 75, 10)}
    read_dbn([tmp_path / "a.dbn"], None, report)
    assert [count for cause, count in report.dropped.items() if "off-market" in cause] == [3]


def test_the_publisher_says_that_an_export_is_of_shares_or_futures(read):
    hours = [bar(7, NOON + i * HOUR, 5, 1, dbn.RType.OHLCV_1H, publisher=2) for i in (0, 12, 24, 36, 41)]
    frame = read(shares({"CL": 7}, "XNAS.ITCH", "ohlcv-1h"), *hours, interval="1d")
    assert frame["volume"].to_list() == [2, 2]
    frame = read(
        header("ohlcv-1m", {"ZZ  FMK0025!": 7}, dataset="IFUS.IMPACT"), bar(7, NOON, 5, publisher=97)
    )
    assert frame["series"].to_list() == ["ZZ"]


@pytest.mark.parametrize(("dataset", "publisher"), [("XTKS.FLEX", 143), ("XNEW.FEED", 999)])
def test_other_markets_keep_numeric_tickers_and_whole_days(read, dataset, publisher):
    midnight = parse_time("2025-02-25")  # Tokyo opens then, and New York's midnight falls in its afternoon
    records = [bar(55, midnight + i * HOUR, 5, 1, dbn.RType.OHLCV_1H, publisher) for i in (0, 6, 24, 30, 48)]
    frame = read(shares({"7203": 55}, dataset, "ohlcv-1h"), *records, interval="1d")
    assert frame.select("series", pl.col("time").dt.day(), "volume").rows() == [
        ("7203", 25, 2),
        ("7203", 26, 2),
    ]


def test_a_request_by_id_maps_the_other_way(tmp_path):
    head = header("ohlcv-1m", {"55": 7203}, "instrument_id", "XTKS.FLEX", stype_out="raw_symbol")
    assert (
        tc.read(write(tmp_path / "a.dbn", head, bar(55, NOON, 5, publisher=143)))["series"].item() == "7203"
    )


def test_shares_that_swap_ids_overnight_keep_their_bars(read):
    days = [date(2025, 2, day) for day in (24, 25, 26)]
    ids = {"ZZZA": [(*days[:2], 1), (*days[1:], 2)], "ZZZB": [(*days[:2], 2), (*days[1:], 1)]}
    records = [
        bar(n, NOON + day * DAY, (10, 20)[(n + day + 1) % 2], publisher=2) for day in (0, 1) for n in (1, 2)
    ]
    assert read(shares(ids, "XNAS.ITCH"), *records)["close"].to_list() == [10, 10, 20, 20]


@pytest.mark.parametrize("ids", [{}, {"7": 7}])
@pytest.mark.parametrize(
    ("dataset", "publisher", "names"),
    [("XNAS.ITCH", 2, ["7", "7@20250225", "7@20260224"]), ("GLBX.MDP3", 1, ["7", "7", "7@20260224"])],
)
def test_an_id_with_no_symbol_is_not_taken_for_the_same_instrument_later(
    read, ids, dataset, publisher, names
):
    records = [bar(7, NOON + day * DAY, 5, publisher=publisher) for day in (0, 1, 365)]
    assert read(header("ohlcv-1m", ids, "instrument_id", dataset), *records)["series"].to_list() == names


def test_an_export_is_screened_as_its_dbn_is(read):
    records = [bar(7, NOON + i * MINUTE, 5) for i in range(30)]
    records[10:10] = [bar(7, NOON + 20 * MINUTE, 1)]
    records[5:5] = [bar(7, NOON + 5 * MINUTE - 1, 1)]
    assert read(header("ohlcv-1m", {"ESH5": 7}), *records)["close"].to_list() == [5] * 30


def test_the_request_beside_an_export_finishes_its_last_bar(read, tmp_path):
    end = NOON + 2 * MINUTE
    (tmp_path / "metadata.json").write_bytes(orjson.dumps({"query": {"dataset": "GLBX.MDP3", "end": end}}))
    assert len(read(header("trades", {"ESH5": 7}, end=end), trade(7, NOON, 5), trade(7, end - 9, 5))) == 2


def test_every_format_file_gives_the_bars_of_its_export(shared_data, tmp_path):
    paths = [
        path
        for schema in ("ohlcv-1[smh]", "trades", "tbbo", "*bbo-1?")
        for path in (shared_data / "dbn/format").glob(f"test_data.{schema}.v3.dbn.zst")
    ]
    assert len(paths) == 8
    for path in paths:
        databento.DBNStore.from_file(path).to_csv(tmp_path / f"{path.name}.csv")
        assert_frame_equal(tc.read(tmp_path / f"{path.name}.csv"), tc.read(path))
