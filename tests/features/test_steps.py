import pytest

from tickcast.data.options import DAY, MINUTE, SECOND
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
