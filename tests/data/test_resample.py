import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from tickcast.data.options import DAY, HOUR, MINUTE, WEEK, format_time, parse_time
from tickcast.data.report import Report
from tickcast.data.resample import ticks_to_bars, to_bars
from tickcast.errors import DataError

STAMP = pl.Datetime("ns", "UTC")


def walk(series, start, count, step=MINUTE, volume=None, **columns):
    random = np.random.default_rng(0)
    close = 100 + random.normal(size=count).cumsum() / 8
    times = pl.Series(parse_time(start) + step * np.arange(count)).cast(STAMP)
    volumes = random.integers(1, 99, count) if volume is None else np.full(count, volume)
    prices = {"open": close - 0.1, "high": close + 0.5, "low": close - 0.5, "close": close}
    return pl.DataFrame(
        {"series": series, "time": times, **prices, "volume": volumes.astype(float), **columns}
    )


def build(*frames, interval=None, zone=None):
    return to_bars(pl.concat(frames), interval, Report(), zone).frame


def fronts(frame):
    starts = frame.filter(pl.col("contract").ne_missing(pl.col("contract").shift()))
    return [
        (name, format_time(time))
        for name, time in starts.select("contract", pl.col("time").dt.epoch("ns")).rows()
    ]


def test_resampling_matches_polars_and_drops_the_unfinished_bar():
    bars, report = walk("X", "2025-01-06", 103, mood=np.arange(103.0)).sample(95, seed=0), Report()
    bars = pl.concat([bars, walk("X", "2025-01-06T01:45", 1, mood=[0.0])])
    expected = (
        bars.sort("time")
        .group_by_dynamic("time", every="5m")
        .agg(
            pl.first("open"),
            pl.max("high"),
            pl.min("low"),
            pl.last("close"),
            pl.sum("volume"),
            pl.last("mood"),
        )
    )
    assert_frame_equal(to_bars(bars, 5 * MINUTE, report).frame.select(expected.columns), expected[:-1])
    assert report.dropped == {"unfinished last bars": 1}


@pytest.mark.parametrize("interval", [MINUTE, 7 * MINUTE])
def test_bars_that_do_not_fit_are_refused(interval):
    with pytest.raises(DataError, match="5m bars, which cannot make"):
        build(walk("X", "2025-01-06", 9, 5 * MINUTE), interval=interval)


def test_futures_days_start_at_five_in_chicago_across_daylight_saving():
    days = build(walk("ES", "2025-03-05T23:00", 24 * 6, HOUR, volume=1), interval=DAY)
    assert days["time"].dt.strftime("%a %d").to_list() == ["Thu 06", "Fri 07", "Mon 10", "Tue 11"]
    assert days["volume"].to_list() == [24, 24, 71, 24]


def test_other_days_follow_the_zone():
    bars = walk("X", "2025-01-06", 48, HOUR, volume=1)
    assert build(bars, interval=DAY)["volume"].to_list() == [24, 24]
    assert build(bars, interval=DAY, zone="Asia/Tokyo")["volume"].to_list() == [15, 24]


def test_weeks_start_on_monday():
    weeks = build(walk("X", "2025-01-01", 20, DAY, volume=1), interval=WEEK)
    assert weeks.select(pl.col("time").dt.day(), "volume").rows() == [(30, 5), (6, 7), (13, 7)]


def test_the_first_day_goes_by_its_first_interval_and_the_next_by_the_day():
    old = walk("ESH5", "2025-03-11T22:00", 48, HOUR, volume=10)
    new = walk("ESM5", "2025-03-11T22:00", 48, HOUR, volume=99).with_columns(
        volume=pl.when(pl.int_range(pl.len()) == 0).then(1.0).otherwise("volume")
    )
    assert fronts(build(old, new)) == [("ESH5", "2025-03-11 22:00:00"), ("ESM5", "2025-03-12 22:00:00")]


def test_volumes_from_before_an_outage_do_not_choose_an_expired_contract():
    before = [walk(name, "2025-03-04", 9, volume=volume) for name, volume in (("ESH5", 9), ("ESM5", 1))]
    after = [walk(name, "2025-04-01", 9, volume=volume) for name, volume in (("ESU5", 1), ("ESM5", 9))]
    built = build(*before, *after)
    assert (len(built), fronts(built)) == (18, [("ESH5", "2025-03-04"), ("ESM5", "2025-04-01")])


def test_a_quiet_front_month_borrows_no_bar_until_it_has_gone():
    front = walk("ESH5", "2025-03-11", 1440 + 20, volume=10).filter(pl.int_range(pl.len()) != 1445)
    built = build(front, walk("ESM5", "2025-03-11", 1440 + 300, volume=5))
    assert built.filter(pl.col("time").dt.epoch("ns") == parse_time("2025-03-12T00:05")).is_empty()
    # 5% of the 13,200 of the day before takes 133 bars of 5.
    assert fronts(built)[1:] == [("ESM5", "2025-03-12 02:32:00")]


def test_contracts_end_to_end_lose_no_bar():
    built = build(walk("ESH5", "2025-03-11", 40, HOUR), walk("ESM5", "2025-03-12T16:00", 40, HOUR))
    assert (len(built), fronts(built)[1]) == (80, ("ESM5", "2025-03-12 16:00:00"))


def test_a_bar_never_mixes_contracts():
    bars = walk("ES", "2025-03-11", 10, volume=1, contract=["ESH5"] * 7 + ["ESM5"] * 3)
    built = build(bars, interval=5 * MINUTE)
    assert built.select("contract", "volume").rows() == [("ESH5", 5), ("ESM5", 3)]
    assert built["open"][1] == bars["open"][7]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("interval", [None, 3 * HOUR, DAY])
def test_later_rows_change_no_earlier_bar(seed, interval):
    random = np.random.default_rng(seed)
    bars = pl.concat(walk(name, "2025-03-03", 400, HOUR) for name in ("ESH5", "ESM5", "ESU5"))
    bars = bars.with_columns(volume=random.exponential(9, len(bars)).round()).sample(900, seed=seed)
    whole = build(bars, interval=interval)
    assert whole["contract"].n_unique() > 1
    for hours in random.integers(30, 400, 6):
        cut = pl.col("time").dt.epoch("ns") < parse_time("2025-03-03") + int(hours) * HOUR
        part = build(bars.filter(cut), interval=interval)
        if interval == DAY:  # the generated market does not shut in its last hour, as a real one does
            part = part[:-1]
        assert_frame_equal(part, whole[: len(part)])


def test_finished_frames_pass_through():
    bars = walk("ES", "2025-03-11", 4, contract=["ESH5", "ESM5", "ESH5", "ESM5"])
    built = to_bars(bars, MINUTE, Report())
    assert built.builder is None
    assert_frame_equal(built.frame, bars)


def test_quotes_give_mid_price_bars_in_any_chunks():
    times = pl.Series(parse_time("2025-01-06") + np.arange(5) * MINUTE // 2).cast(STAMP)
    quotes = pl.DataFrame(
        {"series": "X", "time": times, "bid": [1.0, 2, 3, 9, 5], "ask": [2.0, 4, 4, None, 6]}
    )
    for size in (1, 5):
        frame = ticks_to_bars(quotes.iter_slices(size), None, Report()).frame
        assert frame.select("open", "close", "spread").rows() == [(1.5, 3.0, 1.5), (3.5, 3.5, 1.0)]
