import numpy as np
import pytest

from support.backtests import make_series, scored_rows
from tickcast.data.options import DAY, HOUR
from tickcast.evaluation.baselines.panel import panel_baselines

LEVELS = np.array([0.1, 0.5, 0.9])
MONTHS = np.arange("2010-01", "2022-01", dtype="datetime64[M]").astype("datetime64[ns]").astype(np.int64)


@pytest.mark.parametrize(
    ("interval", "season", "fields"),
    [(HOUR, 24, {}), (DAY, 7, {}), (7 * DAY, 52, {}), (30 * DAY, 12, {"origin": MONTHS})],
)
def test_seasonal_naive_repeats_the_last_season_even_past_one_season_ahead(interval, season, fields):
    values = np.tile(np.random.default_rng(0).normal(size=season), 12)
    series = make_series(values, "column", interval, horizon=season + 3, **fields)
    rows = scored_rows(series)
    median = panel_baselines(series, LEVELS)["seasonal_naive"](rows)[..., 1]
    np.testing.assert_allclose(median, series.outcome[rows], atol=1e-12)


def test_no_baseline_sees_past_its_origin():
    values = np.random.default_rng(1).normal(size=300).cumsum()
    series = make_series(values, "column", HOUR, horizon=30)
    changed = make_series(values + 50 * (np.arange(300) > series.start), "column", HOUR, horizon=30)
    rows, others = np.array([series.start]), panel_baselines(changed, LEVELS)
    for name, baseline in panel_baselines(series, LEVELS).items():
        np.testing.assert_array_equal(baseline(rows), others[name](rows))


def test_a_constant_series_with_a_missing_start_is_forecast_exactly():
    series = make_series(np.r_[np.full(10, np.nan), np.full(90, 3.0)], "column", DAY)
    for baseline in panel_baselines(series, LEVELS).values():
        np.testing.assert_allclose(baseline(scored_rows(series)), 3)
