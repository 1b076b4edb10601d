import numpy as np
import polars as pl
import pytest

from tickcast.data.options import parse_time
from tickcast.errors import TickcastError
from tickcast.risk.positions import read_positions


def held(positions, time="2025-01-01"):
    return {name: positions.exposure(name, np.array([parse_time(time)])).item() for name in positions.series}


def from_text(tmp_path, text, **options):
    (path := tmp_path / "book.csv").write_text(text, encoding="utf-8")
    return read_positions([str(path)], **options)


@pytest.mark.parametrize(
    "source",
    [
        {"NQ": -1, "ES": 2},
        ["ES=2", "NQ=-1"],
        "ES=+2 NQ=-1.0",
        pl.DataFrame({"symbol": ["ES", "NQ"], "qty": [2, -1]}),
    ],
)
def test_each_form_gives_the_same_book(source):
    positions = read_positions(source)
    assert (held(positions), positions.currency) == ({"ES": 100, "NQ": -20}, "USD")


def test_a_series_is_known_by_its_root():
    assert held(read_positions("ES=F=1 ZNM5=2 MCL.v.0=3")) == {"ES=F": 50, "MCL.v.0": 300, "ZNM5": 2000}


@pytest.mark.parametrize(
    "text",
    [
        "series,quantity,multiplier,currency\nES,2,,\nSPY,-1.5,1,usd\n",
        "\ufeffSymbol;Position;Point value;Currency\r\nES;2;;\r\nSPY;-1,5;1;USD\r\n;;;\r\n",
    ],
)
def test_a_file_gives_other_multipliers(tmp_path, text):
    assert held(from_text(tmp_path, text)) == {"ES": 100, "SPY": -1.5}


def test_positions_change_over_time(tmp_path):
    text = "time,series,quantity\n2025-01-07 09:30,ES,-1\n2025-01-06 09:30,ES,2\n2025-01-07 09:30,NQ,1\n"
    positions = from_text(tmp_path, text, tz="America/New_York")
    assert held(positions, "2025-01-06T14:29") == {"ES": 0, "NQ": 0}
    assert held(positions, "2025-01-06T14:30") == {"ES": 100, "NQ": 0}
    assert held(positions, "2025-01-08") == {"ES": -50, "NQ": 20}


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ({"SPY": 1}, "multiplier of SPY is unknown"),
        ({"ES": 1, "NIY": 1}, "mix currencies .ES in USD, NIY in JPY"),
        ({"ES": float("nan")}, "must be a number"),
        ({}, "from 1 to"),
        ({"portfolio": 1}, "kept for the total"),
        (["ES=two"], "written as ES=2"),
        (["ES=1", "ES=2"], "given twice"),
        (["ES"], "neither a file"),
        ("series,quantity\nES,\nNQ,1\n", "line 2.* is empty"),
        ("series,amount\nES,1\n", "needs the columns series and quantity"),
        ("series,quantity,currency\nES,1,EUR\n", "multiplier of ES in EUR is unknown"),
        ("series,quantity,multiplier\nES,1,50\nFDAX,1,25\n", "FDAX in no stated currency"),
        ("series,quantity,multiplier\nES,1,-50\n", "must be positive"),
        ("time,series,quantity\n2025-01-06,ES,1\n,NQ,1\n", "no time"),
    ],
)
def test_mistakes_are_named(tmp_path, source, cause):
    with pytest.raises(TickcastError, match=cause):
        from_text(tmp_path, source) if isinstance(source, str) else read_positions(source)
