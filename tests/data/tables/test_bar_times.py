import pandas as pd
import pytest

from tickcast.data.options import ReadOptions
from tickcast.data.read import load


def table(stamps):
    return "time,close,volume\n" + "".join(f"{stamp},{i + 1},1\n" for i, stamp in enumerate(stamps))


def test_closing_stamps_move_before_bars_are_merged_and_only_once(load_text, times):
    text = table(f"2024-03-05 09:{minute}" for minute in range(31, 41))
    loaded = load_text(text, stamps="close", interval="5m")
    assert times(loaded) == ["2024-03-05 09:30:00", "2024-03-05 09:35:00"]
    assert loaded.frame["close"].to_list() == [5, 10]
    assert load(loaded.frame, ReadOptions(stamps="close")).frame.equals(loaded.frame)


@pytest.mark.parametrize(
    ("closes", "opens"),
    [
        (["09:59:59.999", "10:59:59.999"], ["09:00", "10:00"]),
        ([*(f"{hour}:30" for hour in range(10, 16)), "16:00"], [f"{hour:02}:30" for hour in range(9, 16)]),
    ],
)
@pytest.mark.parametrize("target", [(), ["close"]])
def test_a_bar_opens_where_the_one_before_closed(load_text, times, closes, opens, target):
    loaded = load_text(table(f"2024-03-05 {close}" for close in closes), stamps="close", target=target)
    assert times(loaded) == [f"2024-03-05 {start}:00" for start in opens]


def test_a_date_names_its_day_whichever_end_is_stamped(load_text, times):
    assert times(load_text(table(["2024-03-05", "2024-03-06"]), stamps="close")) == [
        "2024-03-05",
        "2024-03-06",
    ]


def test_a_stray_friday_after_mondays_is_dropped_and_counted(load_case, times):
    loaded = load_case("live-last-row.csv")
    assert times(loaded)[-1] == "2023-11-13"
    assert loaded.report.dropped == {"live last rows, stamped inside a bar": 1}


@pytest.mark.parametrize(
    ("freq", "last", "is_live"),
    [
        ("MS", "2024-03-29", True),
        ("QS", "2024-02-15", True),
        ("D", "2024-03-01 15:37:12", True),
        ("B", "2024-03-04 11:02:00", True),
        ("h", "2024-03-01 00:58", True),
        ("5min", "2024-03-01 00:07:12", True),
        ("W-MON", "2024-03-05", False),
        ("ME", "2024-03-28", False),
        ("2min", "2024-03-01 00:06", False),
    ],
)
def test_only_a_last_row_off_the_grid_is_live(load_text, freq, last, is_live):
    stamps = pd.date_range(end="2024-03-01", periods=30, freq=freq)
    frame = load_text(table([*stamps, last]), tz="America/New_York").frame
    assert len(frame) == 31 - is_live
    assert frame[:30].equals(load_text(table(stamps), tz="America/New_York").frame)
