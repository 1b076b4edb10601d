"""The promises for bars with known columns, on a calendar with a holiday, for every target."""

import numpy as np
import polars as pl
import pytest

import tickcast as tc
from support.market import session_minutes
from tickcast.config import MARKET_TARGETS
from tickcast.data.frames import STAMP

ROW, SINCE = pl.int_range(pl.len()), "2000-01-01"
SIGNAL = (STAMP // 60_000_000_000).cast(pl.Float64).sin()


@pytest.fixture(scope="module")
def future():
    return pl.DataFrame({"time": session_minutes("2025-01-06", "2025-01-29")}).with_columns(auction=SIGNAL)


@pytest.fixture(scope="module")
def data(bars):
    return bars.filter(series="ES").with_columns(auction=SIGNAL)


@pytest.fixture(scope="module")
def known(data):
    options = {"hidden": 8, "lookback": 20, "horizon": 4, "max_steps": 5, "progress": False}
    return tc.fit(data, until="2025-01-17", target=MARKET_TARGETS, known="auction", **options)


def around_the_holiday(data, seed):
    start = data["time"].search_sorted(data["time"][0].replace(day=20, hour=12))
    return data.slice(start + int(np.random.default_rng(seed).integers(200)), 700)


@pytest.mark.filterwarnings("ignore:some origins")
@pytest.mark.parametrize("seed", range(3))
def test_deleting_a_later_bar_changes_no_earlier_forecast(known, data, future, seed):
    bars, cut = around_the_holiday(data, seed), 300 + 100 * seed
    earlier = pl.col("origin") < bars["time"][cut]
    whole, holed = (
        known.predict(d, SINCE, future=future).filter(earlier) for d in (bars, bars.filter(cut != ROW))
    )
    assert whole.equals(holed)
    # With no table, the origins that would need the missing bar's inputs get no forecast.
    whole, holed = (known.predict(d, SINCE).filter(earlier) for d in (bars, bars.filter(cut != ROW)))
    assert 0 < len(holed) < len(whole) and holed.equals(whole.head(len(holed)))


@pytest.mark.parametrize("seed", range(3))
def test_a_stream_gives_the_bits_of_predict_and_calibration_keeps_the_order(known, data, future, seed):
    bars, live = around_the_holiday(data, seed), []
    stream = known.stream(bars[:100], future=future)
    for *bar, auction in bars[100:].with_columns(STAMP).rows():
        live.append(stream.push(*bar, inputs={"auction": auction}))
        assert (np.diff(stream.series._run.standardized) >= 0).all()  # before any running maximum
    table = known.predict(bars, bars["time"][100], future=future).select(r"^q0\..*$")
    np.testing.assert_array_equal(table.to_numpy().reshape(np.shape(live)), live)


def test_a_column_of_values_is_not_taken_for_one(known, data, future):
    stream, (*bar, _) = known.stream(data[:100], future=future), data.with_columns(STAMP).row(100)
    with pytest.raises(tc.RejectedBar, match="auction must hold one number"):
        stream.push(*bar, inputs={"auction": data["auction"]})


def test_a_few_intraday_times_hold_until_the_next(known, data):
    bars = data[:300]
    times = [bars["time"][0], bars["time"][200], data["time"][400]]
    table = known.features(bars, future=pl.DataFrame({"time": times, "auction": [0.0, 1.0, 0.0]}))["ES"]
    np.testing.assert_array_equal(table.future[..., -1] > 0.5, table.times >= table.origin[200])
