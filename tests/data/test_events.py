from datetime import UTC, datetime

import polars as pl
import pytest

from tickcast.data.events import read_events, us_releases
from tickcast.data.options import parse_time
from tickcast.errors import DataError, TickcastWarning

EASTERN = """BEGIN:VTIMEZONE
TZID:US-Eastern
BEGIN:STANDARD
DTSTART:20071104T020000
RRULE:FREQ=YEARLY;BYDAY=1SU;BYMONTH=11
TZOFFSETFROM:-0400
TZOFFSETTO:-0500
END:STANDARD
BEGIN:DAYLIGHT
DTSTART:20070311T020000
RRULE:FREQ=YEARLY;BYDAY=2SU;BYMONTH=3
TZOFFSETFROM:-0500
TZOFFSETTO:-0400
END:DAYLIGHT
END:VTIMEZONE
"""


def ics(folder, *entries):
    pytest.importorskip("icalendar")
    body = "".join(f"BEGIN:VEVENT\nSUMMARY:{name}\n{lines}\nEND:VEVENT\n" for name, lines in entries)
    path = folder / "calendar.ics"
    path.write_text(f"BEGIN:VCALENDAR\nVERSION:2.0\n{EASTERN}{body}END:VCALENDAR\n", newline="\r\n")
    return path


def table(folder, text):
    (folder / "events.csv").write_text(text)
    return folder / "events.csv"


def test_the_shipped_releases_keep_new_yorks_hours():
    local = pl.from_epoch("time", "ns").dt.replace_time_zone("UTC").dt.convert_time_zone("America/New_York")
    releases = us_releases().with_columns(hour=local.dt.strftime("%H:%M"))
    assert set(releases["event"]) == {"cpi", "ppi", "payrolls", "fomc"}
    assert set(releases.filter(pl.col("event") != "fomc")["hour"]) == {"08:30"}


def test_a_table_names_kinds_and_series(tmp_path):
    text = "Time,Event,Series\n2025-01-30T16:30:00-05:00, Earnings,AAPL\n2025-02-07T13:30:00Z,NFP,\n"
    assert read_events(table(tmp_path, text)).rows() == [
        (parse_time("2025-01-30T21:30"), "earnings", "AAPL"),
        (parse_time("2025-02-07T13:30"), "payrolls", None),
    ]


def test_a_frame_is_a_table():
    frame = pl.DataFrame({"time": [datetime(2025, 1, 8, 15, 30, tzinfo=UTC)], "event": "eia"})
    assert read_events(frame).rows() == [(parse_time("2025-01-08T15:30"), "eia", None)]


def test_times_with_no_zone_take_the_given_one_or_warn(tmp_path):
    path = table(tmp_path, "time,event\n2025-07-09 10:30,eia\n")
    assert read_events(path, "America/New_York")["time"][0] == parse_time("2025-07-09T14:30")
    with pytest.warns(TickcastWarning, match="name no zone"):
        assert read_events(path)["time"][0] == parse_time("2025-07-09T10:30")


def test_a_bare_date_suits_daily_bars_only(tmp_path):
    path = table(tmp_path, "time,event\n2025-01-30,earnings\n")
    assert read_events(path, "Asia/Tokyo", daily=True)["time"][0] == parse_time("2025-01-30")
    with pytest.raises(DataError, match=r"line 2.*no time of day"):
        read_events(path)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("time,what\n2025-01-08T15:30:00Z,eia\n", "event"),
        ("time,event\n2025-01-08T15:30:00Z,eia\n2025-01-15T15:30:00Z,\n", "line 3.*no kind"),
        ("time,event\n", "no rows"),
    ],
)
def test_a_bad_table_is_refused(tmp_path, text, message):
    with pytest.raises(DataError, match=message):
        read_events(table(tmp_path, text))


def test_of_the_bls_calendar_the_three_big_releases_are_kept(tmp_path):
    path = ics(
        tmp_path,
        ("Employment Situation", "DTSTART;TZID=US-Eastern:20250110T083000"),
        ("Employment Situation of Veterans", "DTSTART;TZID=US-Eastern:20250320T100000"),
        ("Consumer Price Index", "DTSTART;TZID=US-Eastern:20250715T083000"),
        ("Producer Price Index", "DTSTART:20250716T123000Z"),
        ("Producer Price Index", "DTSTART:20251016T123000Z\nSTATUS:CANCELLED"),
    )
    assert read_events(path).rows() == [
        (parse_time("2025-01-10T13:30"), "payrolls", None),
        (parse_time("2025-07-15T12:30"), "cpi", None),
        (parse_time("2025-07-16T12:30"), "ppi", None),
    ]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("DTSTART:20250108T153000Z\nRRULE:FREQ=WEEKLY", "repeats by a rule"),
        ("DTSTART:20250108T103000", "no known zone"),
        ("DTSTART;VALUE=DATE:20250108", "no events with a time of day"),
        ("DTSTART:soon", "not a valid iCalendar"),
        ("LOCATION:here", "not a valid iCalendar"),
    ],
)
def test_a_bad_calendar_is_refused(tmp_path, lines, message):
    with pytest.raises(DataError, match=message):
        read_events(ics(tmp_path, ("EIA", lines)))
