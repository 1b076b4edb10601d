import re
import zipfile
from datetime import date, time
from pathlib import Path

import pandas as pd
import polars as pl
import pytest
import xlsxwriter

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
        ("/d/BTCUSDT-5m-2025-01-31.zip", "BTCUSDT"),
        *(
            (f"/d/CL{rest}.csv", "CL")
            for rest in ("_1min_20260120", "-5-Minute", " 1H", "_2024_daily", ".1d")
        ),
        *((f"/d/{name}.csv", name) for name in ("daily", "3M", "UST_3M", "ES_H4")),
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


def test_files_that_only_a_size_tells_apart_keep_it(tmp_path):
    for name in ("SOFR_1m", "SOFR_3m", "CL_1d"):
        (tmp_path / f"{name}.csv").write_text("date,close\n2024-01-31,1.5\n")
    assert read(tmp_path)["series"].to_list() == ["CL", "SOFR_1m", "SOFR_3m"]


def test_parquet_of_repeated_rows_is_refused_unread(tmp_path):
    pl.select(time=pl.repeat(1705309200, 2_000_000), close=1.5).write_parquet(tmp_path / "ES.parquet")
    with pytest.raises(DataError, match=r"2,000,000 rows.*limit"):
        read(tmp_path / "ES.parquet")


def test_a_zip_is_read_as_its_folder(tmp_path):
    def zipped(**files):
        with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
            for name, close in files.items():
                archive.writestr(f"../{name}.csv", f"date,close\n2024-01-30,1\n2024-01-31,{close}\n")
        return tmp_path / "all.zip"

    assert read(zipped(ES=2, NQ=3))["close"].to_list() == [1, 2, 1, 3]
    with pytest.raises(DataError, match=re.escape(f"{tmp_path}/all.zip/NQ.csv, line 3")):
        read(zipped(ES=2, NQ="soon"))


def test_a_workbook_keeps_its_digits_and_loses_its_titles(tmp_path):
    def save(sheets):
        with xlsxwriter.Workbook(tmp_path / "PEPE.xlsx") as book:
            book.add_worksheet("Notes").write(0, 0, "Exported in 2024")
            day, clock = (book.add_format({"num_format": form}) for form in ("dd/mm/yyyy", "hh:mm"))
            for sheet in map(book.add_worksheet, sheets):
                sheet.write(1, 1, "Prices")
                sheet.write_row(3, 1, ["Date", "Time", "Close"])
                for i in range(3):
                    sheet.write_datetime(4 + i, 1, date(2024, 2, 1), day)
                    sheet.write_datetime(4 + i, 2, time(9, 30 + i), clock)
                    sheet.write(4 + i, 3, 1.23456789012e-5)
                sheet.write(8, 1, "Total")

    save(["A"])
    rows = read(tmp_path).select("series", pl.col("time").dt.to_string("%F %R"), "close").rows()
    assert rows == [("PEPE", f"2024-02-01 09:3{i}", 1.23456789012e-5) for i in range(3)]
    save(["A", "B"])
    with pytest.raises(DataError, match="sheets A, B"):
        read(tmp_path)
    with zipfile.ZipFile(tmp_path / "PEPE.xlsx", "w") as archive:
        archive.writestr("other", "")
    with pytest.raises(DataError, match="not a workbook"):
        read(tmp_path)
