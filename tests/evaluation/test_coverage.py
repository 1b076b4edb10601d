"""Ledgers of forecasts with planted faults, through to the verdict."""

import numpy as np
import pytest
from scipy.stats import norm

from support.tapes import make_tape, scored_rows
from tickcast.config import DEFAULT_LEVELS
from tickcast.data.options import DAY, HOUR, MINUTE
from tickcast.evaluation.coverage import calibration
from tickcast.evaluation.ledger import MODEL, merge, record
from tickcast.evaluation.significance import time_blocks
from tickcast.evaluation.skill import compare, score
from tickcast.evaluation.verdict import judge

LEVELS = np.array(DEFAULT_LEVELS)
TRUE = np.sqrt(np.arange(1, 5))[:, None] * norm.ppf(LEVELS)


def ledger_of(width=1.0, rival=1.0, seed=0, days=40, series="A"):
    """Of a random walk, forecast by `width` times its true quantiles. `width` may depend on the origin."""
    tape = make_tape(np.random.default_rng(seed).standard_normal(days * 288), share=0, series=series)
    rows = scored_rows(tape)
    ours = width(tape.origin[rows]) if callable(width) else np.full(len(rows), width)
    forecasts = {MODEL: ours[:, None, None] * TRUE, "fhs": np.tile(rival * TRUE, (len(rows), 1, 1))}
    return record(tape, rows, LEVELS, forecasts.items())


def measure(ledger, target="price"):
    blocks = time_blocks(ledger.origins["origin"].to_numpy(), 4)
    coverage = calibration(ledger, LEVELS, blocks, target, 5 * MINUTE)
    return coverage, judge({"fhs": compare(ledger, "fhs", blocks)}, "fhs", coverage, target)


def failing(coverage):
    return {group.name for group in coverage.groups if group.fails}


@pytest.mark.parametrize("seed", range(5))
def test_true_quantiles_fail_in_no_group(seed):
    coverage, verdict = measure(ledger_of(seed=seed))
    assert not failing(coverage)
    assert coverage.groups[0].coverage == pytest.approx(0.9, abs=0.01)
    assert "No group's coverage fails" in str(verdict)


def test_a_fault_at_one_time_of_day_is_named():
    coverage, verdict = measure(ledger_of(lambda origin: np.where(origin % DAY // (3 * HOUR) == 4, 0.7, 1)))
    hours = {group.name for group in coverage.groups if group.fails and group.kind == "time of day"}
    assert hours == {"12:00 to 15:00 UTC"}
    assert "12:00 to 15:00 UTC" in str(verdict)
    assert not verdict.calibrated


def test_faults_that_cancel_in_the_pool_are_named_by_series():
    coverage, _ = measure(merge([ledger_of(0.87, series="narrow"), ledger_of(1.2, seed=1, series="wide")]))
    assert coverage.groups[0].coverage == pytest.approx(0.9, abs=0.01)
    assert {"narrow", "wide"} <= failing(coverage)


def test_true_quantiles_on_a_coarse_grid_do_not_fail_and_ties_touch_a_stop():
    tape = make_tape(np.round(np.random.default_rng(0).normal(0, 0.7, 8000)), "volume", share=0)
    rows = scored_rows(tape)
    quantiles = np.tile(np.round(0.7 * norm.ppf(LEVELS)), (len(rows), 4, 1))
    ledger = record(tape, rows, LEVELS, [(MODEL, quantiles), ("fhs", quantiles)])
    (low, _), (high, _) = measure(ledger, "low"), measure(ledger, "high")
    assert not failing(low)
    assert (
        [stop.promised for stop in low.stops] == [stop.promised for stop in high.stops] == [0.01, 0.05, 0.1]
    )
    assert low.stops[1].touched == pytest.approx((tape.outcome[rows] <= -1).mean())
    assert high.stops[1].touched == pytest.approx((tape.outcome[rows] >= 1).mean())


def test_overlapping_horizons_are_thinned_so_that_breaches_are_independent():
    tests = [test for test in measure(ledger_of())[0].breaches if test.step == 4]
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
    _, verdict = measure(ledger_of(width, rival))
    assert verdict.standing == standing
    assert words in str(verdict)


def test_masked_outcomes_count_nowhere():
    tape = make_tape(np.random.default_rng(0).standard_normal(50), share=0)
    ledger = record(tape, np.arange(50), LEVELS, [(MODEL, np.tile(TRUE, (50, 1, 1)))])
    error = tape.outcome[..., None] - TRUE
    scores = score(ledger, MODEL, LEVELS)
    assert scores.pinball == pytest.approx(np.nanmean(np.maximum(LEVELS * error, (LEVELS - 1) * error)))
    known = ~np.isnan(tape.outcome)
    assert scores.coverage == pytest.approx(((error[..., 1] > 0) & (error[..., -2] < 0))[known].mean())
    assert scores.sharpness == pytest.approx(np.average(TRUE[:, -2] - TRUE[:, 1], weights=known.sum(0)))
