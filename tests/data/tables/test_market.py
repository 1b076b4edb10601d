import pytest

from tickcast.data.read import read
from tickcast.errors import DataError

PRICES = ("open", "high", "low", "close")


def test_a_split_is_not_a_crash(load_text):
    text = (
        "Date,Open,High,Low,Close,Adj Close\n2020-08-28,504,508,496,500,125\n2020-08-31,127,131,126,129,129\n"
    )
    assert load_text(text).frame.select(PRICES).rows() == [(126, 127, 124, 125), (127, 131, 126, 129)]


def test_odd_bars_are_kept_and_reported(load_text):
    text = "Date,Open,High,Low,Last,Volume\n2020-04-20,17.7,17.8,-40.3,-37.63,\n2020-04-21,1,2,0.5,3,7\n"
    frame, report, _ = load_text(text)
    assert frame.select("close", "volume").rows() == [(-37.63, 0), (3, 7)]
    assert sorted(report.kept.values()) == [1, 1]


def test_tick_volume_stands_in_for_a_volume_of_zeros(load_text):
    text = "<DATE>,<CLOSE>,<TICKVOL>,<VOL>,<SPREAD>\n2025.06.23,1.1,644,{},7\n2025.06.24,1.2,30,{},7\n"
    assert load_text(text.format(0, 0)).frame["volume"].to_list() == [644, 30]
    frame = load_text(text.format(5, 6)).frame
    assert frame["volume"].to_list() == [5, 6]
    assert "spread" not in frame.columns


def test_filler_goes_only_from_a_feed_that_has_volume(load_text):
    text = (
        "date,open,high,low,close,volume\n2003-05-30,1,3,1,2,{}\n2003-05-31,2,2,2,2,0\n2003-06-01,2,3,2,3,0\n"
    )
    text += "2003-06-02,3,4,3,4,0\n"
    assert load_text(text.format(9)).frame["time"].dt.day().to_list() == [30, 2]
    assert len(load_text(text.format(0)).frame) == 4


@pytest.mark.parametrize("order", [1, -1])
def test_quotes_become_bars_of_the_mid_price(load_text, order):
    quotes = [("00:05", 10, 12), ("00:20", 14, 16), ("00:40", 8, 10), ("00:59", 11, 13), ("01:01", 20, 22)]
    rows = [f"2024-01-15 09:{time}.5,{bid},{ask}" for time, bid, ask in quotes]
    frame = load_text("\n".join(["time,Bid,Ask", *rows[::order]])).frame
    assert frame.select(*PRICES, "spread").rows() == [(11, 15, 9, 12, 2)]


def test_trades_become_bars(load_text):
    rows = [f"{1705309200000 + 7000 * i},{100 + i},2" for i in range(6)]
    frame = load_text("\n".join(["timestamp,price,qty", *rows]), interval="15s").frame
    assert frame.select("open", "close", "volume").rows() == [(100, 102, 6), (103, 104, 4)]


def test_a_price_a_day_is_a_bar(load_text):
    frame = load_text("date,price\n2024-01-15,3\n2024-01-16,4\n").frame
    assert frame.select(*PRICES, "volume").rows() == [(3, 3, 3, 3, 0), (4, 4, 4, 4, 0)]


def test_conflicting_rows_name_their_lines(load_text):
    text = "date,close\n2024-01-15,3\n2024-01-16,4\n2024-01-15,5\n2024-01-15,5\n"
    with pytest.raises(DataError, match=r"line 2 and .*line 4: conflicting.*2024-01-15.*--keep"):
        load_text(text)
    for keep, close in (("first", 3), ("last", 5)):
        frame, report, _ = load_text(text, keep=keep)
        assert frame["close"].to_list() == [close, 4]
        assert sum(report.dropped.values()) == 2


def test_a_databento_export_survives_a_spreadsheet(load_text):
    header = "ts_event;rtype;publisher_id;instrument_id;open;high;low;close;volume;symbol\n"
    row = "2025-03-17T14:0{}:00.000000000Z; 33;1;42;19.668,25;19.686,5;19.647,5;19.674,0;1.491; NQH5\n"
    frame, report, _ = load_text(header + row.format(0) + " \n" + row.format(1) + "Total;;;;;;;;2.982;\n")
    assert frame.select("series", "open", "volume", "contract").rows() == [("NQ", 19668.25, 1491, "NQH5")] * 2
    assert sum(report.dropped.values()) == 1


@pytest.mark.parametrize("options", [{}, {"interval": "1m", "keep": "last"}])
def test_ticks_in_the_columns_of_bars_are_ticks(load_case, options):
    assert load_case("ticks-as-ohlc.csv", **options).frame["volume"].to_list() == [257, 115, 100]


def test_flat_bars_of_a_second_are_bars(load_text):
    rows = "".join(f"2024-01-15 09:30:{second:02},5,5,5,5\n" for second in (1, 2, 9))
    assert len(load_text("time,open,high,low,close\n" + rows).frame) == 3


def test_a_quote_a_day_is_a_bar(load_text):
    assert load_text("date,bid,ask\n2024-01-15,3,4\n2024-01-16,4,5\n").frame["close"].to_list() == [3.5, 4.5]


def test_a_zero_that_the_other_prices_rule_out_is_no_price(load_case, load_text):
    frame = load_case("open-zero.csv").frame
    assert (len(frame), frame["open"][0]) == (300, 11.02)
    text = "date,open,high,low,close\n2024-01-15,0,0,0,5\n2024-01-16,0,2,-1,1\n2024-01-17,4,5,3,0\n"
    assert load_text(text).frame.select(PRICES).rows() == [(5, 5, 5, 5), (0, 2, -1, 1)]


def test_only_ignores_the_faults_of_other_files(load_text, tmp_path):
    load_text("date,close\n2024-01-15,3\n", "GOOD.csv")
    (tmp_path / "BAD.csv").write_text("date,close\n2024-01-15,soon\n2024-01-16,4\n")
    assert read(tmp_path, only="GOOD")["close"].to_list() == [3]
