from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import norm

from support.risk import true_forecasts, walks
from tickcast.config import DEFAULT_LEVELS
from tickcast.errors import ConfigError
from tickcast.risk.touch import touch

RUN = true_forecasts("ES", np.array([100.0]), steps=25)
DEVIATION = np.sqrt(np.arange(1, 26))
RISE = DEVIATION[None, :, None] * norm.ppf((1 + np.array(DEFAULT_LEVELS)) / 2)


def brownian_first(own, other):
    """From the eigenfunctions of the interval, which share nothing with the method of images."""
    k, width = np.arange(1, 500)[:, None] * np.pi, own + other
    return other / width - (
        2 / k * np.sin(k * own / width) * np.exp(-((k * DEVIATION / width) ** 2) / 2)
    ).sum(0)


@pytest.mark.parametrize("run", [RUN, replace(RUN, low=100 - RISE[..., ::-1], high=100 + RISE)])
@pytest.mark.parametrize(("below", "above"), [(4, 7), (2, 1), (0.1, 0.3)])
def test_brownian_motion_gets_its_known_chances(run, below, above):
    found = touch(run, below, above)
    np.testing.assert_allclose(found["p_below"][0], 2 * norm.cdf(-below / DEVIATION), atol=0.02)
    np.testing.assert_allclose(found["p_above"][0], 2 * norm.cdf(-above / DEVIATION), atol=0.02)
    np.testing.assert_allclose(found["p_below_first"][0], brownian_first(below, above), atol=0.02)
    np.testing.assert_allclose(found["p_above_first"][0], brownian_first(above, below), atol=0.02)


@pytest.mark.parametrize("tick", [0, 0.25])
def test_chances_are_coherent_whatever_the_quantiles_and_the_order_of_steps(tick):
    rng, run = np.random.default_rng(0), true_forecasts("ES", walks(500)[0], steps=6)
    noise = np.sort(np.round(4 * rng.standard_t(2, (3, *run.price.shape))) / 4) + run.last[:, None, None]
    run = replace(
        run, tick=tick, times=rng.permuted(run.times, axis=1), price=noise[0], low=noise[1], high=noise[2]
    )
    found = touch(run, rng.exponential(size=500), rng.exponential(size=500))
    values = np.take_along_axis(found.values, run.times.argsort(1)[..., None], 1)
    touched, first = values[..., :2], values[..., 2:]
    assert ((first >= 0) & (first <= touched) & (touched <= 1)).all()
    assert (first.sum(2) <= 1).all()
    assert (first.sum(2) >= touched.max(2) - 1e-12).all()
    assert (np.diff(values, axis=1) >= 0).all()


def test_a_barrier_between_ticks_is_touched_at_the_further_and_one_at_infinity_never():
    run = replace(RUN, tick=0.25)
    np.testing.assert_array_equal(touch(run, 3.8, 0.01).values, touch(run, 4, 0.25).values)
    alone = touch(run, 4, np.inf)
    np.testing.assert_allclose(alone["p_below_first"], alone["p_below"])
    assert not alone["p_above"].any()
    columns = "series origin known_at step time p_below p_above p_below_first p_above_first suspect"
    assert alone.table().columns == columns.split()


@pytest.mark.parametrize("below", [0, -4, np.nan, "4", None, [1, 2]])
def test_a_bad_distance_is_named(below):
    with pytest.raises(ConfigError, match="below must be a positive distance"):
        touch(RUN, below, 1)
