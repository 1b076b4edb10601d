from datetime import datetime

import pandas as pd
import polars as pl
import pytest

from tickcast.data.options import DAY, HOUR, ReadOptions
from tickcast.data.read import load, load_future
from tickcast.data.summary import summary

ZONES = [
    "Pacific/Auckland",
    "Asia/Tokyo",
    "Asia/Kolkata",
    "Europe/Berlin",
    "Europe/London",
    "America/Chicago",
]


def as_text(index, form):
    utc = index.tz_convert("UTC")
    return {"own": index.astype(str), "utc": utc.astype(str), "epoch": utc.as_unit("s").asi8}[form]


@pytest.mark.parametrize("zone", ZONES)
@pytest.mark.parametrize("form", ["own", "utc", "epoch"])
@pytest.mark.parametrize("freq", ["B", "D", "W-MON", "MS", "BMS", "QS"])
def test_a_bar_stamped_at_local_midnight_is_never_known_before_it_ends(zone, form, freq):
    starts = pd.date_range("2022-09-01", "2024-01-01", freq=freq, tz=zone)
    loaded = load(pl.DataFrame({"date": list(as_text(starts, form)), "close": 1.0}), ReadOptions())
    stamps = pd.DatetimeIndex(loaded.frame["time"].to_numpy())
    length = {"B": {"days": 1}, "D": {"days": 1}, "W-MON": {"days": 7}, "QS": {"months": 3}}.get(
        freq, {"months": 1}
    )
    if "months" in length:
        assert list(stamps.date) == list(starts.date)
    known = (stamps + pd.DateOffset(**length)).tz_localize("UTC") + pd.Timedelta(loaded.day_lag)
    ends = (starts.tz_localize(None) + pd.DateOffset(**length)).tz_localize(zone)
    assert (known >= ends).all()
    assert (known - ends <= pd.Timedelta(hours=14)).all()
    assert load(loaded.frame, ReadOptions(tz=loaded.zone)).frame.equals(loaded.frame)


def test_midnights_in_the_east(load_case, times):
    assert times(load_case("east-midnight.csv"))[-1] == "2024-04-02 15:00:00"
    assert times(load_case("east-midnight.csv", tz="Asia/Tokyo"))[::159] == ["2023-08-24", "2024-04-03"]
    for tz in (None, "Europe/Berlin"):
        loaded = load_case("east-month.csv", tz=tz)
        assert (times(loaded)[-1], loaded.zone, loaded.day_lag) == ("2024-01-01", "Europe/Berlin", 0)
    assert "1 month apart" in next(summary(loaded.frame))


def test_weekdays_stamped_at_a_western_open_are_their_own_dates(load_text, times):
    text = "date,close\n" + "".join(f"2024-01-{day:02}T14:30:00Z,1\n" for day in (4, 5, 8))
    assert times(load_text(text)) == ["2024-01-04", "2024-01-05", "2024-01-08"]


def test_the_stamps_own_zone_counts_as_tz(load_case):
    own = load_case("own-zone-days.csv", interval="1d")
    assert own.frame.equals(load_case("own-zone-days.csv", interval="1d", tz="America/New_York").frame)
    assert (len(own.frame), own.zone, own.day_lag) == (6, "America/New_York", 5 * HOUR)
    assert load_case("own-zone-season.parquet").zone == "Europe/London"
    assert load_case("own-zone-days.csv", tz="Asia/Tokyo").zone == "Asia/Tokyo"
    assert load_case("volume-minus-one.csv").zone is None


def test_dates_of_several_zones_end_with_the_last(load_text):
    loaded = load_text("symbol,date,close\nA,2024-01-04 00:00+09:00,1\nB,2024-01-04 00:00-05:00,1\n")
    assert loaded.day_lag == 5 * HOUR


def test_a_few_future_events_keep_their_times():
    events = pl.DataFrame({"time": [datetime(2024, 3, 12, 8, 30), datetime(2024, 3, 20, 14)], "event": 1})
    options = ReadOptions(known="event", tz="America/New_York")
    assert load_future(events, options, interval=HOUR // 2)["time"].dt.hour().to_list() == [12, 18]
    assert load_future(events[:1], options, interval=DAY)["time"].dt.hour().to_list() == [0]


def test_eastern_months_written_in_a_western_zone(times):
    starts = pd.date_range("2023-01-01", periods=12, freq="MS", tz="Europe/Berlin")
    frame = pd.DataFrame({"close": 1.0}, starts.tz_convert("America/New_York"))
    assert times(load(frame, ReadOptions())) == list(starts.strftime("%F"))


def test_closes_at_a_months_end_stay_in_their_month(times):
    ends = pd.date_range("2023-01-31 15:00", periods=12, freq="ME", tz="Europe/London")
    assert times(load(pd.DataFrame({"close": 1.0}, ends), ReadOptions())) == list(ends.strftime("%F"))
