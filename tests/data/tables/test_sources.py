from pathlib import Path

import pandas as pd
import polars as pl
import pytest

from tickcast.data.read import read
from tickcast.data.tables import sources
from tickcast.data.tables.paths import series_name
from tickcast.errors import DataError


@pytest.mark.parametrize(
    ("path", "name"),
    [
        *(
            (f"/d/ES{rest}", "ES")
            for rest in ("_2024-01.csv", " 202402 (1).CSV.gz", "-march-2024.txt", "/2024/01.csv")
        ),
        ("/d/BTCUSDT-5m-2025-01-31.zip", "BTCUSDT-5m"),
        ("/d/DAT_ASCII_SPXUSD_M1_2018.csv", "DAT_ASCII_SPXUSD_M1"),
        ("/d/symbol=NQ/year=2024/part-0.parquet", "NQ"),
        *(
            (f"/d/{name}.csv", name)
            for name in ("BRK.B", "CL=F", "600519", "2020.HK", "MAR", "SP500", "US2000")
        ),
    ],
)
def test_a_series_is_named_after_its_file_without_the_period(path, name):
    assert series_name(Path(path)) == name


def test_folders_globs_and_lists(tmp_path):
    for name, day in (("ES_2024-01", "2024-01-31"), ("ES_2024-02", "2024-02-01"), ("NQ [x]", "2024-01-31")):
        (tmp_path / f"{name}.csv").write_text(f"date,close\n{day},1.5\n")
    for name in ("README.txt", "manifest.json", ".hidden.csv"):
        (tmp_path / name).write_text("not data")
    whole = read(tmp_path)
    assert whole["series"].to_list() == ["ES", "ES", "NQ [x]"]
    assert read(str(tmp_path / "*")).equals(whole)
    assert read([tmp_path / "NQ [x].csv", tmp_path / "ES*", tmp_path / "ES_2024-01.csv"]).equals(whole)
    assert read(tmp_path / "ES*", name="MES")["series"].to_list() == ["MES", "MES"]


def test_parquet_is_read_in_chunks_and_never_in_part(tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "CHUNK_ROWS", 4)
    path = tmp_path / "ES[1].parquet"
    pl.DataFrame({"time": range(1705309200, 1705309680, 60), "close": range(8)}).write_parquet(path)
    assert read(path)["close"].to_list() == list(range(8))
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(DataError, match="truncated or damaged"):
        read(path)


@pytest.mark.parametrize(("source", "message"), [("no/such.csv", "no file"), ([], "no data"), (3, "not int")])
def test_what_is_not_data_is_refused(source, message):
    with pytest.raises(DataError, match=message):
        read(source)


def test_pandas_frames_bring_their_index():
    index = pd.date_range("2024-01-15 09:30", periods=2, freq="min", tz="America/New_York")
    frame = read(pd.DataFrame({"Close": [1.5, 2.5], "notes": [{}, 3]}, index))
    assert frame.select("series", pl.col("time").dt.hour(), "close").rows() == [
        ("data", 14, 1.5),
        ("data", 14, 2.5),
    ]

    columns = pd.MultiIndex.from_product([["Close", "Volume"], ["AAPL", "MSFT"]])
    wide = pd.DataFrame([[1, 2, 3, 4]], index[:1], columns)
    for table in (wide, wide.swaplevel(axis=1)):
        assert read(table).select("series", "close", "volume").rows() == [("AAPL", 1, 3), ("MSFT", 2, 4)]

    months = pd.DataFrame(
        {"y": [1, 2], "shop": pd.Categorical([7, 8])}, pd.period_range("2024-01", periods=2, freq="M")
    )
    panel = read(months, target="y", observed="shop")
    assert panel.select(pl.col("time").dt.month(), "value", "shop").rows() == [(1, 1, "7"), (2, 2, "8")]
