import numpy as np
import pytest
import torch

from tickcast.config import DEFAULT_LEVELS
from tickcast.engine.horizons import Horizons
from tickcast.errors import ConfigError

DECILES = tuple(i / 10 for i in range(1, 10))


def logit(level):
    return np.log(np.divide(level, np.subtract(1, level)))


@pytest.mark.parametrize("form", [np.asarray, torch.tensor])
@pytest.mark.parametrize("levels", [DECILES, DEFAULT_LEVELS])
def test_a_logistic_distribution_is_read_exactly(levels, form):
    horizons = Horizons(form(3 + logit(levels)[None, None]), levels)
    assert horizons.predictions.shape == (1, 1)
    assert horizons.predictions.item() == pytest.approx(3)
    assert horizons.at(0.33).item() == pytest.approx(3 + logit(0.33))
    assert [edge.item() for edge in horizons.confidence_intervals] == pytest.approx(3 + logit([0.05, 0.95]))
    assert horizons.uncertainty.item() == pytest.approx(2 * logit(0.75))


def test_levels_outside_the_trained_ones_are_refused():
    with pytest.raises(ConfigError, match="outside"):
        Horizons(logit(DECILES), DECILES).at(0.05)
    quartiles = (0.25, 0.5, 0.75)
    with pytest.raises(ConfigError, match="outside"):
        _ = Horizons(logit(quartiles), quartiles).confidence_intervals
