from datetime import UTC, datetime

import numpy as np
import polars as pl
import pytest

from support.market import session_minutes
from tickcast.data.options import DAY, HOUR, MINUTE, WEEK, format_time, parse_time
from tickcast.data.schedule_fit import fit_schedule, infer_interval
from tickcast.errors import ConfigError, DataError
from tickcast.features.clock import admit, new_clock
from tickcast.features.rows import Rows

CME = "CME Globex Equity"


def minutes(start="2025-01-06", end="2025-01-18"):
    return session_minutes(start, end).dt.epoch("ns").to_numpy()


def dates(start, end, every):
    days = pl.date_range(datetime.fromisoformat(start), datetime.fromisoformat(end), every, eager=True)
    return days.dt.epoch("ns").to_numpy()


def fitted(stamps, **options):
    return fit_schedule([stamps], *infer_interval({"x": stamps}), **options)


def steps(schedule, origin, count=2):
    rows, clock = Rows.allocate(1, count, 1, 0), new_clock(schedule.timetable, 1, False)
    rows.time[0] = parse_time(origin)
    assert admit(clock.address, rows.address, 1) == 1
    return [format_time(time).removesuffix(":00") for time in rows.times[0]]


@pytest.mark.parametrize(
    ("origin", "expected"),
    [
        ("2025-01-22 21:58", ["2025-01-22 21:59", "2025-01-22 23:00"]),  # the daily halt
        ("2025-03-07 21:58", ["2025-03-07 21:59", "2025-03-09 22:00"]),  # a weekend that changes the clocks
        ("2025-10-31 20:58", ["2025-10-31 20:59", "2025-11-02 23:00"]),
        ("2025-05-26 16:58", ["2025-05-26 16:59", "2025-05-26 22:00"]),  # Memorial Day's early close
        ("2025-04-17 20:58", ["2025-04-17 20:59", "2025-04-20 22:00"]),  # no session on Good Friday
        ("2026-04-02 20:58", ["2026-04-02 20:59", "2026-04-02 22:00"]),  # but for payrolls
        ("2025-05-26 18:00", ["2025-05-26 18:01", "2025-05-26 18:02"]),  # a bar outranks the calendar
        ("2150-07-10 20:58", ["2150-07-10 20:59", "2150-07-12 22:00"]),  # past the calendar's end
    ],
)
def test_steps_follow_the_exchange(origin, expected):
    assert steps(fitted(minutes(), calendar=CME), origin) == expected


def test_a_calendar_fills_the_days_that_short_data_lacks():
    schedule = fitted(minutes(end="2025-01-08"), calendar=CME)
    assert steps(schedule, "2025-01-17 21:59", 1) == ["2025-01-19 23:00"]
    assert steps(schedule, "2025-01-16 12:00", 1) == ["2025-01-16 12:01"]


@pytest.mark.parametrize("end", ["2025-01-18", "2025-04-01"])
def test_without_a_calendar_the_week_follows_daylight_saving(end):
    assert steps(fitted(minutes(end=end), market=True), "2025-07-11 20:59", 1) == ["2025-07-13 22:00"]


def test_stamps_in_an_unnamed_local_time_drop_the_calendar():
    schedule = fitted(minutes() - 5 * HOUR, calendar=CME, market=True)
    assert (schedule.calendar, schedule.zone) == (None, "UTC")
    assert steps(schedule, "2025-07-10 16:59", 1) == ["2025-07-10 18:00"]


def test_minutes_that_never_trade_are_dropped():
    stamps = minutes(end="2025-01-25")
    halted = (stamps % DAY >= 21 * HOUR + 15 * MINUTE) & (stamps % DAY < 21 * HOUR + 30 * MINUTE)
    assert steps(fitted(stamps[~halted], calendar=CME), "2025-02-04 21:14", 1) == ["2025-02-04 21:30"]


def test_a_thin_market_keeps_its_interval_and_its_minutes():
    stamps = minutes()
    stamps = stamps[np.random.default_rng(0).random(len(stamps)) < 0.3]
    assert steps(fitted(stamps), "2025-01-21 12:00") == ["2025-01-21 12:01", "2025-01-21 12:02"]


def test_daily_steps_skip_weekends_and_holidays():
    days = dates("2024-01-01", "2024-06-28", "1d")
    schedule = fitted(days[(days // DAY + 3) % 7 < 5], calendar="NYSE", insist=True)
    assert steps(schedule, "2025-07-02") == ["2025-07-03", "2025-07-07"]


def test_weeks_months_and_quarters():
    assert infer_interval({"x": dates("2020-01-06", "2021-01-01", "1w")}) == (WEEK, 0)
    assert steps(fitted(dates("2015-01-01", "2023-01-01", "1mo")), "2023-12-01") == [
        "2024-01-01",
        "2024-02-01",
    ]
    ends = fitted(dates("2015-01-01", "2023-01-01", "1mo") - DAY)
    assert steps(ends, "2024-01-31", 3) == ["2024-02-29", "2024-03-31", "2024-04-30"]
    assert steps(fitted(dates("2000-01-01", "2023-01-01", "3mo")), "2023-10-01") == [
        "2024-01-01",
        "2024-04-01",
    ]
    leap = datetime(2024, 2, 29, tzinfo=UTC).timestamp() * 10**9
    assert ends.ends(np.array([int(leap)])) == parse_time("2024-03-01")


def test_mistakes_are_named():
    with pytest.raises(DataError, match="a has bars of 1m but b has bars of 5m"):
        infer_interval({"a": np.arange(9) * MINUTE, "b": np.arange(9) * 5 * MINUTE})
    with pytest.raises(DataError, match="no regular step"):
        infer_interval({"a": np.random.default_rng(0).integers(MINUTE, HOUR, 99).cumsum()})
    with pytest.raises(ConfigError, match="unknown calendar 'Nowhere'"):
        fitted(minutes(), calendar="Nowhere")
