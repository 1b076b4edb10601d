from datetime import datetime

import polars as pl
import pytest

import tickcast as tc
from tickcast.data.options import format_time
from tickcast.data.read import read
from tickcast.errors import DataError

NEW_YORK = "America/New_York"


@pytest.fixture
def stamps(load_text):
    def stamps(*cells, header="time", **options):
        rows = (f"{cell};{i}.5" for i, cell in enumerate(cells))
        frame = load_text("\n".join([f"{header};close", *rows]), **options).frame
        return [format_time(time) for time in frame.sort("close")["time"].dt.epoch("ns")]

    return stamps


@pytest.mark.parametrize(
    "cell",
    [
        *(
            "2024-01-31 14:30",
            "2024-01-31T14:30:00.000000000Z",
            "2024-01-31T09:30:00-05:00",
            "2024/1/31 14:30",
        ),
        *("20240131 143000", "20240131T143000", "20240131143000", "202401311430", "20240131 143000000"),
        *(
            "31.01.2024 17:30:00.000 GMT+0300",
            "31/01/2024 14:30",
            "1/31/2024 2:30 PM",
            "1/31/24 2:30\u202fpm",
        ),
        *("31 Jan 2024 14:30", "31-Jan-24 14:30", "January 31, 2024 14:30", "Wed, 31 Jan 2024 14:30:00 GMT"),
        *("20240131 09:30:00 US/Eastern", "2024-01-31 20:00 +0530", "2024-01-31 14:30:00 UTC"),
        *("1706711400", "1706711400.0", "1706711400000", "1706711400000000", "1706711400000000000"),
        *("45322.6041666667", "45322,6041666667"),
    ],
)
def test_one_instant_in_many_spellings(stamps, cell):
    assert stamps(cell) == ["2024-01-31 14:30:00"]


@pytest.mark.parametrize("cell", ["2024-04", "Apr 2024", "2024Q2", "20240401", "01.04.2024", "45383"])
def test_dates_in_many_spellings(stamps, cell):
    assert stamps(cell, tz="Asia/Tokyo") == ["2024-04-01"]


@pytest.mark.parametrize(
    "clocks", [("0:05", "9:30"), ("5", "930"), ("500", "93000"), ("12:05 AM", "9:30 AM")]
)
def test_separate_date_and_time(stamps, clocks):
    found = stamps(*(f"20240131;{clock}" for clock in clocks), header="Date;Time")
    assert found == ["2024-01-31 00:05:00", "2024-01-31 09:30:00"]


def test_an_epoch_may_change_its_unit_or_precede_1970(stamps):
    assert stamps(1735689540000, 1735689600000000) == ["2024-12-31 23:59:00", "2025-01-01"]
    assert stamps(-86400000, 1735689600000) == ["1969-12-31", "2025-01-01"]


def test_day_or_month_first(stamps):
    assert stamps("01/02/2024", "13/02/2024") == ["2024-02-01", "2024-02-13"]
    assert stamps("01/02/2024", "01/13/2024", dayfirst=True) == ["2024-01-02", "2024-01-13"]
    with pytest.raises(DataError, match=r"line 3: '01/02/2024'.*--dayfirst"):
        stamps("01/01/2024", "01/02/2024")
    assert stamps("01/02/2024", dayfirst=True) == ["2024-02-01"]
    assert stamps("01/02/2024", dayfirst=False) == ["2024-01-02"]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (("13/02/2024", "02/14/2024"), "line 3.*not a date"),
        (("2024-01-30", "2024-02-30"), "line 3.*not a date"),
        (("2024-01-30", "soon", "2024-02-01"), "line 3.*not a date"),
        (("2024-01-30", "9999-12-31"), "line 3.*not a date"),
        (("2024-01-30 09:00", "2024-01-30 25:00"), "line 3.*not a date"),
        (("24-01-13", "24-01-14", "24-01-15"), "start with its year"),
        (("2024-01-30 09:30 CST", "2024-01-30 09:31 CST"), "line 2.*--tz"),
        (("2024-01-30 09:30Z", "2024-01-30 09:31"), "line 3.*--tz"),
        (("1.73569E+12", "1.73569E+12"), "lost its last digits"),
    ],
)
def test_bad_stamps_name_their_line(stamps, cells, message):
    with pytest.raises(DataError, match=message):
        stamps(*cells)


def test_a_zone_moves_naive_stamps_only(stamps):
    assert stamps("2024-07-01 09:30", tz=NEW_YORK) == ["2024-07-01 13:30:00"]
    assert stamps("2024-07-01 09:30 EDT", tz=NEW_YORK) == ["2024-07-01 13:30:00"]
    assert (
        stamps("2024-07-01T09:30:00Z", tz=NEW_YORK)
        == stamps(1719826200, tz=NEW_YORK)
        == ["2024-07-01 09:30:00"]
    )


def test_daily_stamps_are_dates_in_any_zone(stamps):
    days = ["2003-10-25", "2003-10-26", "2003-10-27"]
    assert stamps(*(f"{day} 00:00:00+09:00" for day in days)) == days
    assert stamps(*(f"{day} 16:00" for day in days), tz="Pacific/Honolulu") == days
    assert stamps("2003-10-25T04:00Z", "2003-10-26T04:00Z", "2003-10-27T05:00Z") == days
    assert (
        stamps("25.10.2003 00:00 GMT+0300", "25.10.2003 23:00 GMT+0200", "27.10.2003 00:00 GMT+0200") == days
    )
    tokyo = pl.Series([datetime.fromisoformat(day) for day in days]).dt.replace_time_zone("Asia/Tokyo")
    frame = read(pl.DataFrame({"time": tokyo, "close": 1.0}))
    assert frame["time"].dt.to_string("%F %R").to_list() == [f"{day} 00:00" for day in days]


def test_a_repeated_hour_is_settled_by_order_or_by_the_option(stamps):
    both = [f"2024-11-03 {time}" for time in ("00:30", "01:00", "01:30", "01:00", "01:30", "02:00")]
    utc = [f"2024-11-03 {time}:00" for time in ("04:30", "05:00", "05:30", "06:00", "06:30", "07:00")]
    assert stamps(*both, tz=NEW_YORK) == utc
    assert stamps(*both[::-1], tz=NEW_YORK) == utc[::-1]
    assert stamps(*both[1::2][:2], tz=NEW_YORK) == utc[1::2][:2]
    with pytest.raises(DataError, match=r"line 3: '2024-11-03 01:00'.*--repeated-hour"):
        stamps(*both[:3], tz=NEW_YORK)
    assert stamps(*both[:3], tz=NEW_YORK, repeated_hour="first") == utc[:3]
    assert stamps(*both[1:3], tz=NEW_YORK, repeated_hour="last") == utc[3:5]


def test_a_skipped_hour_means_the_wrong_zone(stamps):
    with pytest.raises(DataError, match=r"line 3.*skip.*--tz"):
        stamps("2024-03-10 01:30", "2024-03-10 02:30", tz=NEW_YORK)


def test_numbered_bars_count_days(stamps):
    assert stamps(1, 2, header="time_idx") == ["1970-01-02", "1970-01-03"]


def test_a_year_and_month_in_one_number(stamps):
    assert stamps(201712, 201801) == ["2017-12-01", "2018-01-01"]


@pytest.mark.parametrize("first", [0, 45_000, 250_000])
def test_a_panel_keeps_its_step_numbers(load_text, first):
    frame = load_text(f"time_idx,y\n{first},5\n{first + 1},6\n", target=["y"]).frame
    assert frame["time"].to_list() == [first, first + 1]
    assert tc.read(frame).equals(frame)
