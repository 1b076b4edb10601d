import numpy as np

from tickcast.evaluation.baselines.shape import step_quantiles


def test_step_quantiles_are_numpys():
    rng, levels = np.random.default_rng(0), np.array([0.01, 0.3, 0.5, 0.99])
    values = np.where(rng.random((200, 3)) < [0, 0.3, 0.9], np.nan, rng.normal(size=(200, 3)))
    expected = np.nanquantile(values, levels, axis=0, method="median_unbiased").T
    np.testing.assert_allclose(step_quantiles(values, levels), expected)
