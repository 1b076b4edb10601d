import pytest

from tickcast.errors import DataError


@pytest.mark.parametrize("time", ["day,hr", None])
def test_an_hour_column_holds_hours(load_case, times, time):
    found = times(load_case("hour-column.csv", ["rides"], time=time))
    assert (len(found), found[1], found[-1]) == (240, "2023-05-01 01:00:00", "2023-05-10 23:00:00")


@pytest.mark.parametrize("time", ["Year,Month", "Month,Year", None])
def test_a_year_beside_a_month(load_case, times, time):
    assert times(load_case("split-date.csv", ["sales"], time=time))[::29] == ["2020-01-01", "2022-06-01"]


@pytest.mark.parametrize(
    ("header", "cells", "stamp"),
    [
        ("year,month,day,hour,minute", "2024,3,5,9,5", "2024-03-05 09:05:00"),
        ("day,month,year", "5,Mar,2024", "2024-03-05"),
        ("Year,Month", "2024,March", "2024-03-01"),
        ("year,quarter", "2024,Q2", "2024-04-01"),
        ("year,week", "2024,2", "2024-01-08"),
        ("date,hour,minute", "2024-03-05,9,5", "2024-03-05 09:05:00"),
        ("date,hour", "45356,9.0", "2024-03-05 09:00:00"),
        ("year,month", "2024.0,3E+00", "2024-03-01"),
        ("date,HE", "2024-03-05,24", "2024-03-06"),
        ("date,time", "2024-03-05,0005", "2024-03-05 00:05:00"),
        ("date", "2024年3月5日", "2024-03-05"),
        ("date", "2024.03.05D09:05:00.000000000", "2024-03-05 09:05:00"),
    ],
)
def test_parts_make_one_stamp(load_text, times, header, cells, stamp):
    assert times(load_text(f"{header},y\n{cells},1.5\n", target=["y"], time=header)) == [stamp]


def test_parts_beside_a_whole_stamp_are_not_used(load_text, times):
    text = "date,year,month,hour,y\n2024-03-05,2024,3,9,1\n2024-03-06,2024,3,14,2\n"
    assert times(load_text(text, target=["y"])) == ["2024-03-05", "2024-03-06"]


def test_numbered_periods_of_a_day_are_not_minutes(load_text):
    with pytest.raises(DataError, match="line 3: '48' in 'slot' is not an hour"):
        load_text("date,slot,y\n2024-03-05,1,1\n2024-03-05,48,2\n", target=["y"], time="date,slot")


def test_a_row_of_totals_does_not_turn_hours_into_minutes(load_text, times):
    text = "date,hr,y\n2024-03-05,1,1\n2024-03-05,23,2\nTotal,607,3\n"
    assert times(load_text(text, target=["y"], time="date,hr")) == [
        "2024-03-05 01:00:00",
        "2024-03-05 23:00:00",
    ]
