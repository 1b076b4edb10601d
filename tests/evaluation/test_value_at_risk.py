import numpy as np
import pytest

from support.backtests import risk_test
from tickcast.evaluation.value_at_risk import traffic_light


@pytest.mark.parametrize(
    ("count", "periods", "zone"),
    [
        (4, 250, "green"),
        (5, 250, "yellow"),
        (9, 250, "yellow"),
        (10, 250, "red"),
        (0, 40, "unknown"),
        (9, 40, "red"),
    ],
)
def test_the_zones_are_those_of_the_basel_table(count, periods, zone):
    assert traffic_light(np.arange(periods) < count).zone == zone


def test_true_figures_pass_on_periods_that_do_not_overlap():
    first, second = risk_test().steps
    assert (first.overall.periods, second.overall.periods, second.recent.periods) == (30_000, 15_000, 250)
    for test in (*first.rates, *second.rates):
        assert test.low < test.rate < test.high
        assert test.shortfall_ratio == pytest.approx(1, abs=0.025)
        assert min(test.kupiec.p_value, test.christoffersen.p_value) > 0.01


def test_figures_that_are_too_small_are_red():
    step = risk_test(width=0.7).steps[0]
    assert step.overall.zone == "red"
    assert step.rates[0].low > 0.01
    assert step.rates[0].shortfall_low > 1


def test_one_crash_is_one_exception():
    worst = risk_test(crash=-40).worst
    assert len(worst) == 10
    assert [breach.loss > 30 for breach in worst[:2]] == [True, False]
    assert worst[0].known_at <= "2025-01-06 01:40:00" <= worst[0].time
