from datetime import date

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import tickcast as tc
from tickcast.data.options import ReadOptions
from tickcast.data.read import load, load_future, read
from tickcast.data.write import write_frames
from tickcast.errors import ConfigError, DataError

SALES = pl.DataFrame(
    {
        "when": [date(2024, 1, 2), date(2024, 1, 1)] * 2,
        "shop": [2, 2, 1, 1],
        "item": "tea",
        "sales": [4.0, 3, None, 1],
        "volume": [40, 30, 20, 10],
        "offer": [True, False, False, True],
    }
)


def test_each_target_of_each_group_is_a_series():
    def names(frame=SALES, **options):
        return read(frame, **options)["series"].unique(maintain_order=True).to_list()

    assert names(target="sales", series="shop") == ["1", "2"]
    assert names(target="sales", series=["shop", "item"]) == ["1/tea", "2/tea"]
    assert names(target=["sales", "volume"], series="shop") == ["1/sales", "1/volume", "2/sales", "2/volume"]
    assert names(SALES.head(2), target=["sales", "volume"]) == ["sales", "volume"]
    assert names(SALES.rename({"shop": "unique_id", "when": "ds", "sales": "y"})) == ["1", "2"]


def test_a_market_target_is_a_column_where_there_are_no_prices(bars):
    assert read(SALES, target="volume", series="shop")["value"].to_list() == [10, 20, 30, 40]
    assert "close" in read(bars, target="volume").columns
    assert read(bars, target="close")["value"].equals(bars["close"])


@pytest.mark.parametrize("targets", [["sales"], ["sales", "volume"]])
def test_a_loaded_panel_loads_unchanged(targets):
    options = ReadOptions(time="when", series="shop", static=("shop",), known=("offer",), tz="Asia/Tokyo")
    frame = load(SALES, options, targets).frame
    assert frame.columns == ["series", "time", "value", "shop", "offer"]
    assert frame["value"].is_nan().sum() == 1
    assert_frame_equal(load(frame, options, targets).frame, frame)


@pytest.mark.parametrize("name", ["bars.csv", "bars.csv.gz", "bars.parquet"])
def test_bars_survive_a_round_trip_bit_for_bit(bars, tmp_path, name):
    frame = read(bars.gather_every(7).with_columns(pl.col("close") / 3, spread=0.25))
    write_frames([frame], tmp_path / name)
    assert_frame_equal(read(tmp_path / name, tz="America/Chicago"), frame, check_exact=True)


def test_own_columns_join_the_bars(bars):
    table = bars.with_columns(signal=pl.col("close") % 1, peek=1.0)
    frame = read(table, observed="signal", interval="5m")
    assert frame.columns == [*bars.columns, "signal"]
    assert frame["signal"].equals(frame["close"] % 1)
    with pytest.raises(ConfigError, match="cannot be called 'close'"):
        read(table, observed="close")


def test_future_rows_need_only_the_known_columns():
    options = ReadOptions(time="when", series="shop", static=("item",), known=("offer",))
    assert load_future(SALES.drop("sales", "item"), options).columns == ["series", "time", "offer"]
    shared = load_future(SALES.head(2).select("offer", date="when"), options)
    assert shared.select(pl.col("time").dt.day(), "offer").rows() == [(1, 0), (2, 1)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "sale", "series": "shop"}, "no column 'sale'; its columns are 'when'"),
        ({"target": "sales"}, "row 3.*conflicting.*--series"),
        ({"target": "item", "series": "shop"}, "row 0: 'tea' in 'item' is not a number"),
        ({"target": "volume", "series": "sales"}, "row 2.*belongs to no series"),
        ({"target": "sales", "series": "shop", "interval": "1w"}, "aggregate the panel first"),
    ],
)
def test_mistakes_name_their_cause(options, message):
    with pytest.raises(DataError, match=message):
        read(SALES, **options)


EXPORTS = {  # rows; the first bar's time, close and volume
    "barchart*": (300, "2023-07-06 00:00", 4411.59, 2226039196),
    "binance*": (300, "2025-01-01 00:00", 93648.4, 341.604),
    "dukascopy_EUR*": (215, "2003-05-05 00:00", 1.12804, 1053162.797),
    "dukascopy_USA*": (27, "2023-09-03 22:00", 4516.2775, 0),
    "histdata*": (300, "2018-01-01 16:30", 2668, 0),
    "investing*": (300, "2020-11-24 00:00", 3632.75, 1_290_000),
    "mt4*": (300, "2000-01-17 10:00", 1.0123, 352),
    "mt5*": (300, "2025-06-23 00:00", 1.14721, 644),
    "ninja*": (300, "2011-03-01 09:01", 133.98, 3778),
    "topstep*": (300, "2026-02-22 23:00", 112.859375, 173),
    "tradingview*": (300, "2023-05-02 10:00", 4176.75, 0),
    "yahoo*": (300, "2019-12-02 00:00", 55.959999, 616423),
    "*AAPL*": (300, "2018-01-02 00:00", 40.3809928894043, 102223600),
    "*multirow*": (300, "2015-01-02 00:00", 1186, 138),
}


@pytest.mark.parametrize("pattern", EXPORTS)
def test_real_exports_need_no_option(shared_data, pattern):
    frame = read(shared_data / "exports" / pattern)
    first = frame.select(pl.col("time").dt.to_string("%F %R"), "close", "volume").row(0)
    assert (len(frame), first[0]) == EXPORTS[pattern][:2]
    assert first[1:] == pytest.approx(EXPORTS[pattern][2:], rel=1e-12)


def test_only_keeps_the_named_series(bars):
    assert tc.read(bars, only="NQ").equals(bars.filter(series="NQ"))
    with pytest.raises(tc.DataError, match=r"no series nq.*it has ES, NQ"):
        tc.read(bars, only="nq")
    for option in ("series", "name"):
        with pytest.raises(tc.ConfigError, match="--only NQ"):
            tc.read(bars, **{option: "NQ"})


def test_two_market_targets_are_not_read_as_columns(bars):
    assert tc.read(bars, target=["low", "high"]).equals(tc.read(bars))


def test_a_downloads_side_files_and_earlier_forecasts_are_skipped(bars, model, tmp_path):
    bars.write_parquet(tmp_path / "bars.parquet")
    model.predict(bars).write_csv(tmp_path / "forecasts.csv")
    (tmp_path / "symbology.csv").write_text("raw_symbol,instrument_id,date\nESH5,5002,2025-01-06\n")
    (tmp_path / "condition.json").write_text("[]")
    assert tc.read(tmp_path).equals(bars)
    assert tc.read(sorted(tmp_path.iterdir())).equals(bars)
