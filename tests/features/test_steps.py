import numpy as np
import polars as pl
import pytest

from support.features import featurizer_of, table_of
from support.market import bars_from, session_minutes
from tickcast.data.frames import UTC
from tickcast.data.options import DAY, MINUTE, SECOND, parse_time
from tickcast.errors import ConfigError
from tickcast.features.steps import parse_steps, reach


@pytest.mark.parametrize(
    ("horizon", "interval", "offsets"),
    [
        (3, MINUTE, (1, 2, 3)),
        (("3",), MINUTE, (1, 2, 3)),
        (("1", "5", "20"), DAY, (1, 5, 20)),
        (("30m",), 5 * MINUTE, (6,)),
        (("5m", "30m", "1h", "close"), MINUTE, (5, 30, 60, -1500)),
        (("100ms", "1s", "30m"), 0, (SECOND // 10, SECOND, 30 * MINUTE)),
    ],
)
def test_words_become_offsets(horizon, interval, offsets):
    assert parse_steps(horizon, interval) == offsets
    assert reach(offsets) == abs(offsets[-1])


@pytest.mark.parametrize(
    ("horizon", "interval", "message"),
    [
        (("7m",), 5 * MINUTE, "7m is not a whole number of 5m rows"),
        (("1h", "5m"), MINUTE, "nearest to the furthest"),
        (("60m", "1h"), MINUTE, "each once"),
        (("close", "5m"), MINUTE, "close last"),
        (("close",), DAY, "shorter than a day"),
        (("soon",), MINUTE, "not 'soon'"),
        (("0", "5"), MINUTE, "not '0'"),
        (("300d",), MINUTE, "reaches 432,000 rows"),
        (("close",), 0, "1ms to 30m"),
        (("1h",), 0, "1ms to 30m"),
        (10, 0, "1ms to 30m"),
    ],
)
def test_mistakes_are_named(horizon, interval, message):
    with pytest.raises(ConfigError, match=message):
        parse_steps(horizon, interval)


def closes(times, origins, zone="America/Chicago"):
    """The local time of the close from each of some origins, given bars at `times`."""
    bars = bars_from("X", times, 100 + np.sin(np.arange(len(times))))
    table = table_of(featurizer_of(bars, horizon=("1h", "close")), bars)
    close = pl.Series(table.times[table.origin.searchsorted(list(map(parse_time, origins))), 1]).cast(UTC)
    return close.dt.convert_time_zone(zone).dt.strftime("%a %H:%M").to_list()


def test_the_close_is_the_last_bar_of_the_trading_day():
    origins = "2025-03-05T23:00", "2025-03-06T21:58", "2025-03-06T21:59", "2025-03-07T21:59"
    expected = ["Thu 15:59", "Thu 15:59", "Fri 15:59", "Mon 15:59"]  # clocks change on that weekend
    assert closes(session_minutes("2025-02-24", "2025-03-15"), origins) == expected


def test_a_lunch_break_is_no_close():
    times = session_minutes("2025-01-06", "2025-01-25")
    times = times.filter(times.dt.hour().is_in([1, 2, 3, 5, 6, 7]))
    assert closes(times, ["2025-01-14T02:00"], "UTC") == ["Tue 07:59"]


def test_a_market_that_never_closes_ends_its_day_at_midnight_utc():
    times = pl.Series(parse_time("2025-01-06") + 5 * MINUTE * np.arange(5000)).cast(UTC)
    assert closes(times, ["2025-01-11T02:00", "2025-01-11T23:55"], "UTC") == ["Sat 23:55", "Sun 23:55"]
