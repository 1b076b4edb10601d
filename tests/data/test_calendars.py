import numpy as np
import pandas as pd
import pytest

from tickcast.data import calendars
from tickcast.data.calendars import calendar_of
from tickcast.data.symbols import CALENDARS, ROOTS


@pytest.fixture(scope="module")
def load():
    """Calendars of a few years only, which are quick to build."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(calendars, "_YEARS", ("2021-01-01", "2027-12-31"))
        yield {name: calendars.load_calendar.__wrapped__(name) for name in set(CALENDARS.values())}.get


def closure(calendar, moment):
    """The holiday that holds a local time, in local time."""
    minute = pd.Timestamp(moment, tz=calendar.zone).timestamp() // 60
    spans = calendar.holidays[(calendar.holidays[:, 0] <= minute) & (minute < calendar.holidays[:, 1])]
    times = pd.to_datetime(spans.ravel(), unit="m", utc=True).tz_convert(calendar.zone)
    return " to ".join(times.strftime("%m-%d %H:%M"))


@pytest.mark.parametrize(
    ("root", "moment", "expected"),
    [
        ("ZC", "2024-06-19 10:00", "06-18 13:20 to 06-19 19:00"),
        ("ZO", "2027-06-18 10:00", "06-17 13:20 to 06-20 19:00"),
        ("ZC", "2021-06-18 10:00", ""),  # before Juneteenth was kept
        ("ZS", "2024-11-28 20:00", "11-27 13:20 to 11-29 08:30"),
        ("ZS", "2024-11-29 12:30", "11-29 12:05 to 12-01 19:00"),
        ("ZW", "2024-12-25 20:00", "12-24 12:05 to 12-26 08:30"),
        ("ZW", "2025-01-01 20:00", "12-31 13:20 to 01-02 08:30"),
        ("ZW", "2025-01-20 10:00", "01-17 13:20 to 01-20 19:00"),
        ("LE", "2024-06-19 10:00", "06-18 13:05 to 06-20 08:30"),
        ("HE", "2024-11-29 12:30", "11-29 12:05 to 12-02 08:30"),
        ("MNG", "2024-12-24 14:00", "12-24 12:45 to 12-25 17:00"),
        ("BTC", "2025-04-18 09:00", "04-17 16:00 to 04-20 17:00"),
        ("KC", "2025-01-20 09:00", "01-17 13:20 to 01-21 02:30"),
        ("FESX", "2025-04-21 09:00", "04-17 22:00 to 04-22 01:00"),
    ],
)
def test_holidays(load, root, moment, expected):
    assert closure(load(calendar_of(root)), moment) == expected


def test_every_known_root_has_a_calendar_that_closes_at_christmas(load):
    for root in ROOTS:
        calendar = load(calendar_of(root))
        assert closure(calendar, "2025-12-25 10:00")
        assert (np.diff(calendar.sessions.ravel()) >= 0).all()
