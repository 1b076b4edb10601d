import numpy as np
import polars as pl
import pytest

import tickcast as tc
from support.features import featurizer_of, table_of
from support.market import bars_from, generate, session_minutes
from tickcast.data.events import us_releases
from tickcast.data.frames import UTC, stamps_of
from tickcast.data.options import DAY, HOUR, MINUTE, parse_time

TIMES = session_minutes("2025-01-06", "2025-03-22")


def walk(jumps=(), size=0.0, times=TIMES):
    """A random walk of 1 bp a bar, which moves by `size` bp in the bars stamped at `jumps`."""
    moves = np.random.default_rng(0).normal(0, 1e-4, len(times))
    hit = np.isin(times.dt.epoch("ns"), jumps)
    moves[hit] = 1e-4 * size * (-1.0) ** np.arange(hit.sum())
    return bars_from("X", times, 100 * np.exp(moves.cumsum()))


def widening(table, *times):
    """The scale of the bars at these times, over the usual one."""
    rows = table.times[:, 0].searchsorted([parse_time(time) for time in times])
    return table.scale[rows, 0] / np.median(table.scale[:, 0])


@pytest.fixture(scope="module")
def cpi_bars():
    return walk(us_releases().filter(event="cpi")["time"].to_numpy(), 30)


def test_a_few_days_of_a_random_walk_give_a_flat_profile():
    fitted = featurizer_of(walk(times=TIMES[:2700])).kind.constants
    assert fitted.size_profile[1].astype(float).std() < 0.08


def test_each_kind_of_release_gets_its_own_variance_and_stays_out_of_the_profile(cpi_bars):
    table = table_of(featurizer_of(cpi_bars, horizon=1), cpi_bars)
    cpi, payrolls, neither, later = widening(
        table, "2025-03-12T12:30", "2025-03-07T13:30", "2025-03-19T12:30", "2025-03-12T14:40"
    )
    assert 18 < cpi < 45 and payrolls < cpi / 4
    assert neither == pytest.approx(1, abs=0.3) and later == pytest.approx(1, abs=0.3)
    without = table_of(featurizer_of(cpi_bars, horizon=1, events="none"), cpi_bars)
    cpi, neither = widening(without, "2025-03-12T12:30", "2025-03-19T12:30")
    assert cpi < 8 and neither > 1.5


def test_a_release_raises_the_expected_volume(cpi_bars):
    table = table_of(featurizer_of(cpi_bars, horizon=1, target="volume"), cpi_bars)
    cpi, neither = widening(table, "2025-03-12T12:30", "2025-03-19T12:30")
    assert cpi > 10 and neither == pytest.approx(1, abs=0.3)


def test_with_no_release_seen_yet_the_prior_holds():
    bars = walk()
    featurizer = featurizer_of(
        bars.filter(pl.col("time").dt.date() < pl.date(2025, 1, 10)), horizon=1, events="us"
    )
    assert widening(table_of(featurizer, bars), "2025-03-19T18:00")[0] == pytest.approx(251**0.5, rel=0.3)


def test_a_market_on_other_clocks_has_no_releases_unless_asked():
    bars = walk(times=TIMES.filter(TIMES.dt.hour().is_between(7, 15)))
    assert not featurizer_of(bars).kind.events.kinds
    assert len(featurizer_of(bars, events="us").kind.events.listed(1)[0]) == len(us_releases())


def test_earnings_after_the_close_widen_their_own_series_next_open(tmp_path):
    times = TIMES.filter(TIMES.dt.convert_time_zone("America/New_York").dt.hour().is_between(10, 15))
    dates = ["2025-01-16", "2025-02-06", "2025-02-27"]
    (tmp_path / "e.csv").write_text(
        "time,event,series\n" + "".join(f"{d}T21:05:00Z,earnings,X\n" for d in dates)
    )
    reported = np.searchsorted([parse_time(f"{d}T21:05") for d in dates], times.dt.epoch("ns"))
    x = walk(times=times).with_columns(pl.col("open", "high", "low", "close") * np.exp(0.01 * (reported % 2)))
    y = x.with_columns(series=pl.lit("Y"))
    featurizer = featurizer_of(pl.concat([x, y]), horizon=1, events=tmp_path / "e.csv")
    own, other = (widening(table_of(featurizer, b), "2025-02-28T15:00", "2025-02-21T15:00") for b in (x, y))
    assert 70 < own[0] < 200 and own[1] < 10
    assert other[0] == pytest.approx(other[1], rel=0.4)


def test_an_event_after_the_close_belongs_to_the_next_daily_bar(tmp_path):
    (tmp_path / "e.csv").write_text("time,event\n2025-01-30T21:30:00Z,earnings\n")
    days = np.arange("2023-01-02", "2025-03-01", dtype="datetime64[D]")
    times = pl.Series(days[np.is_busday(days)].astype("datetime64[ns]")).cast(UTC)
    bars = walk([parse_time("2025-01-31")], 10, times)
    table = table_of(featurizer_of(bars, horizon=1, events=tmp_path / "e.csv"), bars)
    before, after = widening(table, "2025-01-30", "2025-01-31")
    assert after > 2 * before


def test_past_the_calendar_likely_days_allow_for_a_release():
    bars = walk(times=session_minutes("2027-01-04", "2027-01-30"))
    table = table_of(featurizer_of(bars, horizon=1), bars)
    friday, mid_month, unlikely, minute_after = widening(
        table, "2027-01-08T13:30", "2027-01-13T13:30", "2027-01-25T13:30", "2027-01-13T13:31"
    )
    assert min(friday, mid_month) > 7 and 1.2 < unlikely < 3
    assert minute_after == pytest.approx(1, abs=0.3)


@pytest.mark.parametrize("interval", ["1m", "30m"])
def test_a_list_of_steps_has_the_scales_of_the_same_consecutive_ones(interval):
    bars = tc.read(generate(series=["ES"]), interval=interval)
    far = (5, 30, 100, 300) if interval == "1m" else (2, 35, 100)
    options = {"target": ("price", "volume", "cumulative_volume")}
    every = featurizer_of(bars, horizon=far[-1], **options)
    some = featurizer_of(bars, horizon=(*map(str, far), "close"), **options)
    bars = bars.filter(pl.col("time").dt.day().is_between(9, 13))  # payrolls, a halt and a weekend
    for target in range(3):
        expected, table = table_of(every, bars, target), table_of(some, bars, target)
        np.testing.assert_array_equal(table.times[:, :-1], expected.times[:, np.array(far) - 1])
        np.testing.assert_allclose(table.scale[:, :-1], expected.scale[:, np.array(far) - 1], rtol=1e-6)
        rows, steps = np.nonzero(expected.times == table.times[:, -1:])
        assert steps.min() == 0 and steps.max() >= 45
        np.testing.assert_allclose(table.scale[rows, -1], expected.scale[rows, steps], rtol=1e-6)
        np.testing.assert_array_equal(table.outcome[rows, -1], expected.outcome[rows, steps])


def test_bars_shorter_than_a_slot_are_summed_too():
    stamps = parse_time("2025-01-15T11:00") + 10**10 * np.arange(3 * DAY // 10**10)
    bars = walk(times=pl.Series(stamps).cast(UTC)).with_columns(pl.col("volume") * (1 + stamps // HOUR % 3))
    every, some = (featurizer_of(bars, horizon=h, target="cumulative_volume") for h in (63, ("8", "63")))
    bars = bars.filter(stamps_of(bars) < stamps[0] + 200 * MINUTE)
    np.testing.assert_allclose(table_of(some, bars).scale, table_of(every, bars).scale[:, [7, 62]], rtol=1e-6)
