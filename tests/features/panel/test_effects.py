import numpy as np
import pytest

from tickcast.features.columns import Category, Group, Real
from tickcast.features.panel.effects import Effects
from tickcast.features.panel.effects_fit import fit_effects

SERIES, ROWS = 30, 140
KNOWN = Group(
    tuple(Real(name, 0, 1, False, False) for name in ("offer", "noise")), (Category("sky", ("a", "b")),)
)
OFFER, NOISE, SKY_A, SKY_B = 1, 2, 4, 5


def fitted(make):
    """Offers come mostly at weekends, which are busy anyway, and each series' level drifts."""
    rng, weekday = np.random.default_rng(0), np.arange(ROWS) % 7
    offer = rng.random((SERIES, ROWS)) < np.where(weekday > 4, 0.7, 0.1)
    inputs = np.stack([offer, rng.normal(size=offer.shape), rng.integers(1, 3, offer.shape)], -1).astype(
        np.float32
    )
    base = 0.5 * (weekday > 4) + rng.normal(0, 0.02, offer.shape).cumsum(1)
    values = make(rng, base, offer, inputs[..., 2] == 2)
    return fit_effects(Effects.of(KNOWN), list(values), list(inputs), [weekday] * SERIES)


def test_a_lift_of_counts_multiplies_whatever_their_size():
    level = np.geomspace(2, 2000, SERIES)[:, None]
    found = fitted(
        lambda rng, base, offer, b: 1.0 * rng.poisson(level * np.exp(base + 0.7 * offer - 0.4 * b))
    )
    assert found.multiplies
    np.testing.assert_allclose(found.weights[:, OFFER], 0.7, atol=0.05)
    np.testing.assert_allclose(found.weights[:, SKY_B] - found.weights[:, SKY_A], -0.4, atol=0.05)
    assert np.abs(found.weights[:, NOISE]).max() < 0.01


def test_each_series_gets_its_own_effect_where_they_differ():
    lift = np.linspace(-2, 2, SERIES)
    found = fitted(lambda rng, base, offer, _: base + lift[:, None] * offer + rng.normal(0, 0.1, base.shape))
    assert not found.multiplies
    np.testing.assert_allclose(found.weights[1:, OFFER], lift, atol=0.12)
    assert found.left == pytest.approx(0.3, abs=0.15)


def test_constant_series_have_none():
    assert not fitted(lambda rng, base, *_: np.full(base.shape, 5.0)).weights.any()
