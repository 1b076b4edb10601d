import json
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest

from support.market import session_minutes
from tickcast.compiled.jit import entry
from tickcast.compiled.struct import I64
from tickcast.data.intervals import main_span
from tickcast.data.options import DAY, HOUR, MINUTE, WEEK, format_time, parse_time
from tickcast.data.schedule import Schedule, Timetable, next_stamp
from tickcast.data.schedule_fit import by_weekdays, fit_schedule, infer_interval
from tickcast.errors import ConfigError, DataError, ModelError, TickcastWarning

CME = "CME Globex Equity"


def minutes(start="2025-01-06", end="2025-01-18"):
    return session_minutes(start, end).dt.epoch("ns").to_numpy()


def dates(start, end, every):
    days = pl.date_range(datetime.fromisoformat(start), datetime.fromisoformat(end), every, eager=True)
    return days.dt.epoch("ns").to_numpy()


def fitted(stamps, **options):
    return fit_schedule([stamps], *infer_interval({"x": stamps}), **options)


@entry
def _walk(table: Timetable, origin: int, times: I64, count: int) -> None:
    time = steady_until = origin
    for i in range(count):
        if time + table.interval < steady_until:
            time += table.interval
        else:
            time, _, steady_until = next_stamp(table, origin, time)
        times[i] = time


def ahead(schedule, origin, count):
    """The next stamps, by a schedule that has been through a model file."""
    meta, tensors = schedule.save()
    table, times = Schedule.load(json.loads(json.dumps(meta)), tensors).timetable, np.zeros(count, np.int64)
    _walk(table.address, int(origin), times, count)
    return times


def steps(schedule, origin, count=2):
    return [format_time(time).removesuffix(":00") for time in ahead(schedule, parse_time(origin), count)]


def nanoseconds(index):
    return index.as_unit("ns").asi8


def daily(times, zone, start="2024-01-02", end="2024-12-31", days="B"):
    """Stamps at these local times of each day."""
    local = [
        day + pd.Timedelta(f"{t}:00") for day in pd.date_range(start, end, freq=days) for t in times.split()
    ]
    return nanoseconds(pd.DatetimeIndex(local).tz_localize(zone))


def assert_continues(stamps, known, **options):
    """A schedule of the first `known` stamps gives all the rest, from any origin."""
    schedule = fitted(stamps[:known], **options)
    for origin in range(known - 1, known + 8):
        assert np.array_equal(ahead(schedule, stamps[origin], len(stamps) - origin - 1), stamps[origin + 1 :])
    return schedule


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


NEW_YORK = "America/New_York"
HALF_HOURS = " ".join(f"{m // 60}:{m % 60:02}" for m in range(540, 900, 30) if m != 720)


@pytest.mark.parametrize("days", [8, 100])
@pytest.mark.parametrize(
    ("times", "zone", "interval"),
    [
        ("9:30 10:00 11:00 12:00 13:00 14:00 15:00", NEW_YORK, 60),
        ("9:30 10:00 12:00 14:00", NEW_YORK, 120),
        ("9:30 13:30", NEW_YORK, 240),
        ("10:30 11:30 12:30 13:30 14:30 15:30 16:00", NEW_YORK, 60),
        ("9:30 10:15 11:00 11:45 12:30 13:15 14:00 14:45 15:30", NEW_YORK, 45),
        ("9:30 10:30 11:30 13:00 14:00 15:00", "Asia/Hong_Kong", 60),
        ("9:30 10:00 11:00 13:00 14:00 15:00", "Asia/Hong_Kong", 60),
        ("9:30 10:30 13:00 14:00", "Asia/Shanghai", 60),
        ("9:00 10:00 11:00 12:30 13:30 14:30", "Asia/Tokyo", 60),
        ("9:15 9:30 10:00 10:30 11:00 11:30 12:00", "Asia/Kolkata", 30),
    ],
)
def test_uneven_bars_and_lunch_breaks(times, zone, interval, days):
    schedule = assert_continues(daily(times, zone), days * len(times.split()), market=True, zone=zone)
    assert schedule.interval == interval * MINUTE


def test_a_lunch_break_of_one_bar():
    assert_continues(daily(HALF_HOURS, "Asia/Singapore"), 220)


@pytest.mark.parametrize(
    ("times", "days"), [("1:30 5:30 9:30 13:30 17:30 21:30", "B"), ("16:00", "D"), ("16:00", "W-FRI")]
)
def test_long_bars_keep_their_local_time(times, days):
    stamps = daily(times, NEW_YORK, "2023-01-02", days=days)
    assert_continues(stamps, len(stamps) // 2)


def test_uneven_bars_keep_a_calendars_holidays():
    stamps = daily("9:30 10:00 11:00 12:00 13:00 14:00 15:00", NEW_YORK, "2024-02-20", "2024-03-22")
    assert steps(fitted(stamps, calendar="NYSE"), "2024-07-03 15:00", 3) == [
        "2024-07-03 16:00",
        "2024-07-05 13:30",
        "2024-07-05 14:00",
    ]


@pytest.mark.parametrize("step", [HOUR, WEEK])
def test_series_on_different_grids_each_keep_their_own(step):
    first = parse_time("2024-01-01") + np.arange(500) * step
    schedule = fit_schedule([first, first + step // 2], step, 0)
    for origin in (first[-1], first[-1] + step // 2):
        assert ahead(schedule, origin, 2).tolist() == [origin + step, origin + 2 * step]


@pytest.mark.parametrize("market", [False, True])
@pytest.mark.parametrize(
    "every", ["SMS", "SME", "SMS-16", "BME", "BMS", "BQE", "BQS", "BYE", "WOM-3FRI", "ME"]
)
def test_days_of_the_month(every, market):
    stamps = nanoseconds(pd.date_range("2001-01-01", periods=100, freq=every))
    schedule = assert_continues(stamps, 50, market=market)
    assert (schedule.ends(stamps) > stamps).all()


def test_part_of_a_month_ends_where_the_next_begins():
    stamps = nanoseconds(pd.date_range("2020-01-01", periods=50, freq="SMS"))
    schedule = fitted(stamps)
    assert np.array_equal(schedule.ends(stamps[:-1]), stamps[1:])
    assert schedule.ends(int(stamps[1])) == stamps[2]


@pytest.mark.parametrize("every", ["14D", "15D", "10D", "28D"])
def test_a_fixed_number_of_days_is_no_part_of_a_month(every):
    assert_continues(nanoseconds(pd.date_range("2020-01-01", periods=80, freq=every)), 40, market=True)


def test_fortnights_with_gaps_are_no_half_months():
    stamps = np.delete(nanoseconds(pd.date_range("2024-04-05", periods=11, freq="14D")), [3, 7])
    assert infer_interval({"x": stamps}) == (2 * WEEK, 0)


def test_first_trading_days_learn_the_holidays():
    from pandas.tseries.holiday import USFederalHolidayCalendar

    every = pd.offsets.CustomBusinessMonthBegin(calendar=USFederalHolidayCalendar())
    schedule = fitted(nanoseconds(pd.date_range("2016-01-01", "2024-08-01", freq=every)))
    assert steps(schedule, "2024-08-01", 5)[::4] == ["2024-09-03", "2025-01-02"]


@pytest.mark.parametrize(
    ("every", "last", "live", "expected"),
    [
        ("W-MON", "2023-11-13", "2023-11-17", ["2023-11-20", "2023-11-27"]),
        ("W-SUN", "2023-11-12", "2023-11-17", ["2023-11-19", "2023-11-26"]),
        ("W-FRI", "2024-03-22", "2024-03-28", ["2024-04-05", "2024-04-12"]),  # before Good Friday
        ("MS", "2023-10-01", "2023-11-17", ["2023-12-01", "2024-01-01"]),
        ("QS", "2023-10-01", "2023-11-17", ["2024-01-01", "2024-04-01"]),
        ("B", "2023-11-15", "2023-11-16 21:00", ["2023-11-17", "2023-11-20"]),
        ("h", "2023-11-16 11:00", "2023-11-16 11:47:12", ["2023-11-16 12:00", "2023-11-16 13:00"]),
    ],
)
def test_a_live_last_row_is_reported_and_moves_no_step(every, last, live, expected):
    stamps = np.r_[nanoseconds(pd.date_range(end=last, periods=30, freq=every)), parse_time(live)]
    with pytest.warns(TickcastWarning, match=f"last row, at {live}"):
        schedule = fitted(stamps)
    assert steps(schedule, live) == expected


def test_bars_that_move_with_unforeseen_daylight_saving_are_followed():
    schedule = fitted(daily("16:00", NEW_YORK, end="2024-03-01", days="D"))
    assert steps(schedule, "2024-07-09 20:00", 1) == ["2024-07-10 20:00"]


@pytest.mark.parametrize("away", [-3650, -365, -40, 40, 365, 3650])
@pytest.mark.parametrize(
    "stamps", [minutes(), minutes()[::60], nanoseconds(pd.date_range("2024-01-01", periods=90, freq="B"))]
)
def test_one_row_far_from_the_rest_changes_nothing(stamps, away):
    spoiled = np.sort(np.r_[stamps, stamps[-1 if away > 0 else 0] + away * DAY])
    clean, schedule = (fitted(times, market=True) for times in (stamps, spoiled))
    assert schedule.save()[0] == clean.save()[0]
    assert np.array_equal(schedule.windows, clean.windows)
    assert np.array_equal(spoiled[main_span(spoiled)], stamps)
    assert by_weekdays({"a": stamps, "b": spoiled}, clean.interval) == [["a", "b"]]


@pytest.mark.parametrize("every", ["28D", "MS", "W"])
def test_one_row_far_from_the_rest_keeps_a_long_interval(every):
    stamps = nanoseconds(pd.date_range("2020-01-01", periods=40, freq=every))
    assert infer_interval({"x": np.r_[stamps, stamps[-1] + 365 * DAY]}) == infer_interval({"x": stamps})


def test_a_long_outage_closes_no_hours():
    stamps = np.r_[minutes("2024-01-08", "2024-01-20"), minutes("2024-12-02", "2024-12-04")]
    assert main_span(stamps) == slice(0, len(stamps))
    assert np.array_equal(fitted(stamps, market=True).windows, fitted(minutes(), market=True).windows)


@pytest.mark.parametrize(
    "fault", [{"days": []}, {"days": [15, 1]}, {"days": [0]}, {"weekdays": 0}, {"roll": 0}]
)
def test_a_damaged_month_rule_is_refused(fault):
    meta, tensors = fitted(nanoseconds(pd.date_range("2020-01-01", periods=50, freq="SMS"))).save()
    with pytest.raises(ModelError, match="schedule"):
        Schedule.load(meta | {"monthly": meta["monthly"] | fault}, tensors)
