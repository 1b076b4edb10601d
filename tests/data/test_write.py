import csv
import errno
import os
import resource
from datetime import date

import polars as pl
import pytest

from tickcast.data.read import read
from tickcast.data.write import write_frames
from tickcast.errors import ConfigError, DataError


@pytest.mark.parametrize(("name", "reader"), [("t.parquet", pl.read_parquet), ("t.CSV", pl.read_csv)])
def test_chunks_join_in_order_and_a_failure_keeps_the_old_file(tmp_path, name, reader):
    def chunks(fail):
        yield from (pl.DataFrame({"x": range(start, start + 1000)}) for start in range(0, 50_000, 1000))
        if fail:
            raise DataError("bad bar")

    write_frames(chunks(False), tmp_path / name)
    with pytest.raises(DataError, match="bad bar"):
        write_frames(chunks(True), tmp_path / name)
    assert reader(tmp_path / name)["x"].to_list() == list(range(50_000))
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_names_stay_text_in_a_spreadsheet_and_read_back(tmp_path):
    names = sorted(["=1+1", "+x", "-x", "@SUM(A1)", "'=quoted", "'plain", "CL=F"])
    frame = read(pl.DataFrame({"series": names, "time": date(2024, 1, 2), "close": -1.5}))
    write_frames([frame], tmp_path / "t.csv")
    rows = list(csv.DictReader((tmp_path / "t.csv").read_text().splitlines()))
    assert not any(row["series"][0] in "=+-@" for row in rows)
    assert {row["close"] for row in rows} == {"-1.5"}
    assert read(tmp_path / "t.csv")["series"].to_list() == names


def test_an_unknown_extension_is_refused(tmp_path):
    with pytest.raises(ConfigError, match=r"\.parquet, \.csv"):
        write_frames([pl.DataFrame({"x": [1]})], tmp_path / "t.xlsx")


@pytest.mark.parametrize("name", ["t.parquet", "t.csv", "t.csv.gz"])
def test_a_disk_with_no_room_is_an_os_error(tmp_path, name):
    frame, limits = pl.select(x=pl.int_range(100_000)), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, limits[1]))
    try:
        with pytest.raises(OSError, match=name) as caught:
            write_frames([frame], tmp_path / name)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert caught.value.errno == errno.EFBIG
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("extension", ["parquet", "csv"])
def test_a_name_need_not_be_utf_8(tmp_path, extension):
    path = tmp_path / os.fsdecode(f"Zürich.{extension}".encode("latin-1"))
    write_frames([pl.DataFrame({"date": [date(2024, 1, 2)], "close": 1.5})], path)
    assert read(path).select("series", "close").rows() == [(r"Z\xfcrich", 1.5)]
