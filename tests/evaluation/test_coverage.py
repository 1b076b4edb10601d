"""Scores of forecasts with planted faults, through to the verdict."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import norm

from support.backtests import START, make_series, scored_rows, steps_ahead
from tickcast.config import DEFAULT_LEVELS
from tickcast.data.options import DAY, HOUR, MINUTE
from tickcast.evaluation.coverage import calibration
from tickcast.evaluation.score_table import MODEL, merge, record
from tickcast.evaluation.series import time_of_day
from tickcast.evaluation.significance import time_blocks
from tickcast.evaluation.skill import compare, score
from tickcast.evaluation.verdict import judge

LEVELS = np.array(DEFAULT_LEVELS)
TRUE = np.sqrt(np.arange(1, 5))[:, None] * norm.ppf(LEVELS)


def table_of(width=1.0, rival=1.0, seed=0, days=40, series="A"):
    """Of a random walk, forecast by `width` times its true quantiles. `width` may depend on the origin."""
    series = make_series(np.random.default_rng(seed).standard_normal(days * 288), share=0, name=series)
    rows = scored_rows(series)
    ours = width(series.origin[rows]) if callable(width) else np.full(len(rows), width)
    forecasts = {MODEL: ours[:, None, None] * TRUE, "fhs": np.tile(rival * TRUE, (len(rows), 1, 1))}
    return record(series, rows, LEVELS, forecasts.items())


def measure(table, target="price"):
    blocks = time_blocks(table.origins["origin"].to_numpy(), 4)
    coverage = calibration(table, LEVELS, blocks, target)
    return coverage, judge({"fhs": compare(table, "fhs", blocks)}, "fhs", coverage, target)


def failing(coverage):
    return {group.name for group in coverage.groups if group.fails}


@pytest.mark.parametrize("seed", range(5))
def test_true_quantiles_fail_in_no_group(seed):
    coverage, verdict = measure(table_of(seed=seed))
    assert not failing(coverage)
    assert coverage.groups[0].coverage == pytest.approx(0.9, abs=0.01)
    assert "No group's coverage fails" in str(verdict)


def test_a_fault_at_one_time_of_day_is_named():
    coverage, verdict = measure(table_of(lambda origin: np.where(origin % DAY // (3 * HOUR) == 4, 0.7, 1)))
    hours = {group.name for group in coverage.groups if group.fails and group.kind == "time of day"}
    assert hours == {"12:00 to 15:00 UTC"}
    assert "12:00 to 15:00 UTC" in str(verdict)
    assert not verdict.calibrated


def test_faults_that_cancel_in_the_pool_are_named_by_series():
    coverage, _ = measure(merge([table_of(0.87, series="narrow"), table_of(1.2, seed=1, series="wide")]))
    assert coverage.groups[0].coverage == pytest.approx(0.9, abs=0.01)
    assert {"narrow", "wide"} <= failing(coverage)


def test_true_quantiles_on_a_coarse_grid_do_not_fail_and_ties_touch_a_stop():
    series = make_series(np.round(np.random.default_rng(0).normal(0, 0.7, 8000)), "volume", share=0)
    rows = scored_rows(series)
    quantiles = np.tile(np.round(0.7 * norm.ppf(LEVELS)), (len(rows), 4, 1))
    table = record(series, rows, LEVELS, [(MODEL, quantiles), ("fhs", quantiles)])
    (low, _), (high, _) = measure(table, "low"), measure(table, "high")
    assert not failing(low)
    assert (
        [stop.promised for stop in low.stops] == [stop.promised for stop in high.stops] == [0.01, 0.05, 0.1]
    )
    assert low.stops[1].touched == pytest.approx((series.outcome[rows] <= -1).mean())
    assert high.stops[1].touched == pytest.approx((series.outcome[rows] >= 1).mean())


def test_overlapping_horizons_are_thinned_so_that_breaches_are_independent():
    tests = [test for test in measure(table_of())[0].breaches if test.step == 4]
    assert {test.origins for test in tests} == {(40 * 288 - 4) // 4}
    assert min(test.christoffersen.p_value for test in tests) > 0.01


@pytest.mark.parametrize(
    ("width", "rival", "standing", "words"),
    [
        (1.0, 1.4, "better", "beats every baseline"),
        (1.0, 1.001, "no better", "no better than the baseline"),
        (1.4, 1.0, "worse", "no better than the baseline: it is worse"),
        (1.0, 3.0, "better", "leak"),
    ],
)
def test_the_verdict_is_plain(width, rival, standing, words):
    _, verdict = measure(table_of(width, rival))
    assert verdict.standing == standing
    assert words in str(verdict)


def test_masked_outcomes_count_nowhere():
    series = make_series(np.random.default_rng(0).standard_normal(50), share=0)
    table = record(series, np.arange(50), LEVELS, [(MODEL, np.tile(TRUE, (50, 1, 1)))])
    error = series.outcome[..., None] - TRUE
    scores = score(table, MODEL, LEVELS)
    assert scores.pinball == pytest.approx(np.nanmean(np.maximum(LEVELS * error, (LEVELS - 1) * error)))
    known = ~np.isnan(series.outcome)
    assert scores.coverage == pytest.approx(((error[..., 1] > 0) & (error[..., -2] < 0))[known].mean())
    assert scores.sharpness == pytest.approx(np.average(TRUE[:, -2] - TRUE[:, 1], weights=known.sum(0)))


def test_a_decisive_kupiec_test_is_not_calibrated_however_few_the_blocks():
    table = table_of(lambda origin: np.where(origin // DAY % 6 == 0, 0.4, 1), days=12)
    coverage, verdict = measure(table)
    assert not any(group.fails for group in coverage.groups)
    assert verdict.calibrated is False
    assert "A at step 1 (" in verdict.coverage


def test_a_group_that_the_blocks_cannot_convict_is_not_cleared_either():
    def narrow(origin):
        return np.where((origin // DAY % 20 == 0) & (origin % DAY < 3 * HOUR), 0.15, 1)

    _, verdict = measure(table_of(narrow))
    assert verdict.calibrated is None
    assert "too little data to tell whether these misses would last: 00:00 to 03:00 UTC" in verdict.coverage


def test_a_short_test_does_not_reassure():
    _, verdict = measure(table_of(days=1))
    assert verdict.calibrated is None
    assert "too little data to tell" in verdict.coverage
    assert "No group" not in verdict.coverage


def test_a_release_shows_on_the_exchanges_clock_in_winter_and_summer():
    origin = START + 5 * MINUTE * np.arange(120 * 288)
    at_release = time_of_day(origin, "America/New_York") == 17 * HOUR // 2
    moves = np.random.default_rng(0).standard_normal(len(origin)) * np.where(at_release, 4, 1)
    series = make_series(moves, share=0, zone="America/New_York")
    ahead = steps_ahead(np.isin(origin, origin[at_release]), series.times.shape[1])
    series = replace(series, releases=np.nancumsum(ahead, 1) > 0)
    rows = scored_rows(series)
    table = record(
        series, rows, LEVELS, [(name, np.tile(TRUE, (len(rows), 1, 1))) for name in (MODEL, "fhs")]
    )
    groups = measure(table)[0].groups
    assert [g.name for g in groups if g.fails and g.kind == "half hour"] == [
        "08:30 to 09:00 America/New_York"
    ]
    assert [(g.outcomes, g.fails) for g in groups if g.name == "across releases"] == [(120 * 10, True)]


@pytest.mark.parametrize(
    ("rival", "standing", "words"), [(1.001, "tied", "and ties"), (0.8, "worse", "but loses to")]
)
def test_lightgbm_alone_does_not_make_the_model_no_better_than_the_baseline(rival, standing, words):
    usual, trees = table_of(1.0, 1.4), table_of(1.0 if rival > 1 else 1.2, max(rival, 1))
    blocks = time_blocks(usual.origins["origin"].to_numpy(), 4)
    skills = {"lightgbm": compare(trees, "fhs", blocks), "fhs": compare(usual, "fhs", blocks)}
    verdict = judge(skills, "lightgbm", measure(usual)[0], "volume")
    assert verdict.standing == standing
    assert f"beats every usual baseline, {words} LightGBM" in verdict.headline
