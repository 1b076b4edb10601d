from datetime import date

import databento
import databento_dbn as dbn
import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from support.dbn import ZN_IDS, as_trades, bar, fixed, header, mapping, trade, write, zn_roll
from tickcast.data.databento.files import read_dbn
from tickcast.data.options import DAY, HOUR, MINUTE, SECOND, parse_time
from tickcast.data.report import Report
from tickcast.errors import DataError

OHLCV = ["open", "high", "low", "close", "volume"]
NOON = parse_time("2025-02-24T12:00")
WEEK_END = parse_time("2025-03-01")


def read(*paths, interval=None, report=None, keep=None):
    return read_dbn(paths, interval, report or Report(), keep).frame


def first_bars(frame):
    return dict(frame.group_by("contract").agg(pl.min("time").dt.strftime("%F %R")).rows())


@pytest.mark.parametrize("version", [1, 2, 3])
@pytest.mark.parametrize("name", ["zn.dbn", "zn.dbn.zst"])
def test_zn_parent_rolls_the_day_after_volume_moves(tmp_path, version, name):
    records, report = zn_roll(), Report()
    frame = read(write(tmp_path / name, header("ohlcv-1m", ZN_IDS, version=version), *records), report=report)
    assert first_bars(frame) == {"ZNH5": "2025-02-23 23:00", "ZNM5": "2025-02-26 23:00"}
    closes = {(record.instrument_id, record.ts_event): record.pretty_close for record in records}
    keys = frame.select(pl.col("contract").replace_strict(ZN_IDS), pl.col("time").dt.epoch("ns")).rows()
    assert frame["close"].to_list() == [closes[key] for key in keys]
    assert set(frame["series"]) == {"ZN"}
    assert report.dropped == {
        "bars of spreads": len(frame),
        "bars of contracts other than the front month": len(frame),
    }


@pytest.mark.parametrize("schema", ["ohlcv-1m", "trades"])
def test_overlapping_downloads_in_any_order_count_once(tmp_path, schema):
    records = zn_roll() if schema == "ohlcv-1m" else as_trades(zn_roll())
    head, size = header(schema, ZN_IDS, end=WEEK_END), len(records)
    expected = read(write(tmp_path / "all.dbn", head, *records))
    half = next(i for i in range(size // 2, size) if records[i].ts_index > records[i - 1].ts_index)
    spans = [(half, size), (0, half + 101), (0, 44)]
    parts = [write(tmp_path / f"{i}.dbn", head, *records[a:b]) for i, (a, b) in enumerate(spans)]
    assert_frame_equal(read(*parts), expected)
    assert_frame_equal(
        read(write(tmp_path / "cat.dbn", head, *records[: half + 101], head, *records[half:])), expected
    )


def test_a_file_for_each_contract_rolls_like_the_parent(tmp_path):
    records = zn_roll()
    paths = [
        write(
            tmp_path / f"{name}.dbn",
            header("ohlcv-1m", {name: number}, "raw_symbol"),
            *(record for record in records if record.instrument_id == number),
        )
        for name, number in ZN_IDS.items()
    ]
    assert_frame_equal(read(*paths), read(write(tmp_path / "all.dbn", header("ohlcv-1m", ZN_IDS), *records)))


def test_downloads_that_disagree_need_keep(tmp_path):
    paths = [write(tmp_path / f"{p}.dbn", header("ohlcv-1m", ZN_IDS), bar(11, NOON, p)) for p in (110, 111)]
    with pytest.raises(DataError, match=r"ZNH5 has different bars for 2025-02-24 12:00:00.*--keep"):
        read(*paths)
    assert [read(*paths, keep=keep)["close"].item() for keep in ("first", "last")] == [110, 111]


def test_continuous_symbols_roll_with_the_id_and_ids_are_reused(tmp_path):
    days = [date(2025, 2, day) for day in (24, 25, 26)]
    ids = {"ZN.v.0": [(*days[:2], 7), (*days[1:], 8)], "ZF.v.0": [(*days[1:], 7)]}
    records = bar(7, NOON, 110), bar(7, NOON + DAY, 107), bar(8, NOON + DAY, 111)
    frame = read(write(tmp_path / "c.dbn", header("ohlcv-1m", ids, "continuous"), *records))
    assert frame.select("series", "contract", "close").rows() == [
        ("ZF", "7", 107),
        ("ZN", "7", 110),
        ("ZN", "8", 111),
    ]


def test_two_continuous_rules_for_one_root_are_refused(tmp_path):
    head = header("ohlcv-1m", {"ZN.c.0": 1, "ZN.v.0": 2}, "continuous")
    with pytest.raises(DataError, match="would both be ZN"):
        read(write(tmp_path / "c.dbn", head, bar(1, NOON, 1)))


def test_shares_keep_their_names_and_new_york_days(tmp_path):
    head = header("ohlcv-1m", {"ESM5": 1, "BRK-B": 2}, "raw_symbol", "XNAS.ITCH", end=WEEK_END)
    records = [bar(number, time, 5) for time in (NOON, NOON + 12 * HOUR + MINUTE) for number in (1, 2)]
    frame = read(write(tmp_path / "e.dbn", head, *records), interval=DAY)
    assert frame.select("series", "contract", "volume").rows() == [("BRK-B", None, 2), ("ESM5", None, 2)]


def test_the_sunday_stub_joins_monday(tmp_path):
    days = (("2025-02-21", 1), ("2025-02-23", 2), ("2025-02-24", 3), ("2025-03-02", 4))
    records = [bar(11, day, price, 10, dbn.RType.OHLCV_1D) for day, price in days]
    frame = read(write(tmp_path / "d.dbn", header("ohlcv-1d", ZN_IDS), *records))
    assert frame.select(pl.col("time").dt.day(), *OHLCV).rows() == [
        (21, 1, 1, 1, 1, 10),
        (24, 2, 3, 2, 3, 20),
    ]


def test_trades_give_the_bars_they_came_from(tmp_path):
    bars = read(write(tmp_path / "b.dbn", header("ohlcv-1m", ZN_IDS), *zn_roll()))
    for end, count in ((WEEK_END, len(bars)), (None, len(bars) - 1)):
        built = read(write(tmp_path / "t.dbn", header("trades", ZN_IDS, end=end), *as_trades(zn_roll())))
        assert_frame_equal(built.drop("volume", "signed_volume"), bars.drop("volume")[:count])
        assert (built["signed_volume"] == built["volume"] / 4).all()


@pytest.mark.parametrize("schema", ["mbp-1", "mbp-10", "cmbp-1", "tcbbo"])
def test_book_schemas_add_spread_and_imbalance(tmp_path, schema):
    def event(second, action, price, bid, ask):
        pair = dbn.ConsolidatedBidAskPair if "c" in schema else dbn.BidAskPair
        level, time = pair(fixed(bid), fixed(ask), 30, 10), NOON + second * SECOND
        common = 1, 11, time, fixed(price), 5, dbn.Action(action), dbn.Side.ASK
        if "c" in schema:
            return dbn.CMBP1Msg(dbn.RType.from_schema(dbn.Schema(schema)), *common, time, levels=level)
        if schema == "mbp-1":
            return dbn.MBP1Msg(*common, 0, time, levels=level)
        return dbn.MBP10Msg(*common, 0, time, levels=[level] * 10)

    records = event(1, "A", 90, 109, 112), event(2, "T", 110, 110, 111), event(3, "T", None, 1, 2)
    records += event(4, "T", 109, None, 111), event(61, "A", 90, 109, 110)
    frame = read(write(tmp_path / "m.dbn", header(schema, ZN_IDS, end=WEEK_END), *records))
    assert frame.drop("series", "time", "contract").rows() == [(110, 110, 109, 109, 10, 2, 0.5, -10)]


def test_a_sampled_quote_belongs_to_the_period_that_it_ends(tmp_path):
    level = dbn.BidAskPair(fixed(110), fixed(111), 1, 1)
    record = dbn.BBOMsg(
        dbn.RType.BBO_1M, 1, 11, NOON, fixed(90), 1, dbn.Side.BID, NOON + MINUTE, levels=level
    )
    path = write(tmp_path / "q.dbn", header("bbo-1m", ZN_IDS), record)
    assert read(path).select(pl.col("time").dt.epoch("ns"), "close").rows() == [(NOON, 110.5)]
    with pytest.raises(DataError, match=r"bbo-1m.*cannot make 30s"):
        read(path, interval=30 * SECOND)


def test_a_live_capture_with_send_times(tmp_path):
    records = [
        mapping(5, "ZN.FUT", "ZNH5"),
        trade(5, NOON, 110),
        trade(6, NOON, 9),
        trade(5, NOON + MINUTE, 1),
    ]
    padded = [bytes([bytes(r)[0] + 2]) + bytes(r)[1:] + NOON.to_bytes(8, "little") for r in records]
    report = Report()
    frame = read(write(tmp_path / "l.dbn", header(None, {}, None, ts_out=True), *padded), report=report)
    assert frame.select("series", "contract", "close").rows() == [("ZN", "ZNH5", 110)]
    assert report.dropped == {"records of instruments with no symbol": 1, "unfinished last bars": 1}


def test_schemas_are_skipped_or_refused_by_name(tmp_path):
    bars = write(tmp_path / "b.dbn", header("ohlcv-1m", ZN_IDS), bar(11, NOON, 1))
    other = write(tmp_path / "s.dbn", header("statistics", ZN_IDS))
    assert len(read(bars, other)) == 1
    with pytest.raises(DataError, match=r"\(statistics\).*download ohlcv-1m"):
        read(other)
    with pytest.raises(DataError, match=r"\(ohlcv-1m\).*\(trades\) have different schemas"):
        read(bars, write(tmp_path / "t.dbn", header("trades", ZN_IDS), trade(11, NOON, 1)))


def test_real_es_and_nq(shared_data):
    frame = read(*(shared_data / "dbn/es-nq-1m").iterdir())
    assert dict(frame["series"].value_counts().rows()) == {"ES": 265_447, "NQ": 265_467}
    assert first_bars(frame.filter(~pl.col("contract").str.ends_with("U4"))) == {
        "ESZ4": "2024-09-16 22:00", "ESH5": "2024-12-16 23:00", "ESM5": "2025-03-17 22:00",
        "NQZ4": "2024-09-16 22:00", "NQH5": "2024-12-17 23:00", "NQM5": "2025-03-18 22:00",
    }  # fmt: skip


@pytest.mark.parametrize("schema", ["trades", "mbp-1"])
def test_real_ticks_give_databentos_bars(shared_data, schema):
    built = read(*(shared_data / "dbn/ticks").glob(f"*_{schema}_*")).select("series", "time", *OHLCV)
    theirs = read(*(shared_data / "dbn/ticks").glob("*_ohlcv-1m_*"))
    assert len(built) == 4
    assert_frame_equal(
        built,
        built.select("series", "time")
        .join(theirs, ["series", "time"], maintain_order="left")
        .drop("contract"),
    )


@pytest.mark.filterwarnings("ignore")
def test_each_format_file_matches_the_library_or_names_its_schema(shared_data):
    for path in (shared_data / "dbn/format").iterdir():
        schema = path.name.split(".")[1]
        if schema in (
            "definition",
            "imbalance",
            "mbo",
            "statistics",
            "status",
            "ohlcv-1d",
            "mbp-1",
            "mbp-10",
            "cmbp-1",
        ):
            with pytest.raises(DataError, match=rf"(\(|of ){schema}.*(download|use) ohlcv-1m"):
                read(path)
            continue
        frame = read(path, interval=SECOND if schema.endswith("bbo-1s") else None)
        theirs = databento.DBNStore.from_file(path).to_df(schema="ohlcv-1m" if schema == "live" else None)
        if "open" in theirs:
            np.testing.assert_array_equal(frame.select(OHLCV), theirs[OHLCV])
        elif schema in ("trades", "tbbo"):
            assert frame.select("close", "volume").row(0) == (theirs["price"].iloc[-1], theirs["size"].sum())
        else:
            mid = (theirs["bid_px_00"] + theirs["ask_px_00"]) / 2
            np.testing.assert_array_equal(frame["close"], mid[-len(frame) :])


@pytest.mark.parametrize("place", [1, 100, 400])
def test_one_absurd_back_month_volume_does_not_roll(tmp_path, place):
    head, records = header("ohlcv-1m", ZN_IDS), zn_roll()
    clean = read(write(tmp_path / "clean.dbn", head, *records))
    place += 3  # past the first bar, which has no earlier volume to be judged by
    records[place] = bar(ZN_IDS["ZNM5"], records[place].ts_event, 110, 10**9)
    assert_frame_equal(read(write(tmp_path / "dirty.dbn", head, *records)), clean)


@pytest.mark.parametrize(
    ("back", "contracts"),
    [((1, 1, 10**9, 1, 1), "HHHHH"), ((1, 1, 150, 150, 150), "HHHMM"), ((1, 999, 999, 999, 1), "HHHMM")],
)
def test_daily_bars_roll_on_a_surge_only_if_it_lasts(tmp_path, back, contracts):
    monday = parse_time("2025-02-24")
    records = [
        bar(number, monday + day * DAY, 110, volume, dbn.RType.OHLCV_1D)
        for day, behind in enumerate(back)
        for number, volume in ((11, 100), (22, behind))
    ]
    frame = read(write(tmp_path / "d.dbn", header("ohlcv-1d", ZN_IDS), *records))
    assert "".join(name[2] for name in frame["contract"]) == contracts


def test_a_wrong_stamp_does_not_let_a_later_file_overtake(tmp_path, monkeypatch):
    monkeypatch.setattr("tickcast.data.databento.files.BLOCK_BYTES", 4096)
    head, records = header("ohlcv-1m", ZN_IDS), zn_roll()
    first = write(tmp_path / "1.dbn", head, *records[:30], bar(11, NOON + 300 * DAY, 1), *records[30:600])
    second = write(tmp_path / "2.dbn", head, *records[600:])
    assert_frame_equal(read(first, second), read(write(tmp_path / "all.dbn", head, *records)))
