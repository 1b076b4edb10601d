from datetime import date, datetime

import pytest

from tickcast.data.options import DAY, HOUR, MINUTE, ReadOptions, format_interval, parse_interval, parse_time
from tickcast.errors import ConfigError


@pytest.mark.parametrize(
    ("text", "size"), [("5m", 5 * MINUTE), ("90 mins", 90 * MINUTE), ("1D", DAY), ("5ms", 5_000_000)]
)
def test_intervals(text, size):
    assert parse_interval(text) == parse_interval(format_interval(size)) == size


def test_times():
    assert parse_time("1970-01-02") == parse_time(date(1970, 1, 2)) == parse_time(DAY) == DAY
    assert parse_time("1970-01-01T00:00-05:00") == parse_time(datetime(1970, 1, 1, 5)) == 5 * HOUR
    for bad in ("01/02/2024", "9999-01-01", True):
        with pytest.raises(ConfigError):
            parse_time(bad)


@pytest.mark.parametrize(
    "options",
    [
        *({"interval": text} for text in ("1M", "0s", "5", "999w")),
        *({"tz": zone} for zone in ("Mars/Base", "../etc", "America")),
        {"keep": "both"},
        *({name: 3} for name in ("time", "name", "dayfirst", "tz")),
        {"static": [3]},
        {"known": "a", "observed": "a"},
        {"categorical": "a"},
    ],
)
def test_bad_options_are_refused(options):
    with pytest.raises(ConfigError):
        ReadOptions(**options)
