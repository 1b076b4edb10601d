import math

import numpy as np
import pytest
import torch

from tickcast.config import TFTConfig
from tickcast.errors import ConfigError, InputError
from tickcast.model.loss import forget_penalty, quantile_loss


@pytest.mark.parametrize(
    ("forecasts", "outcome", "expected"),
    [
        ([1, 2, 3], 2.5, 0.25),
        ([1, 2, 3], 3.5, 0.583333),
        ([1, 2, 3], 0.5, 0.583333),
        ([1.5, 2, 2.5, 3, 3.5], 2.5, 0.133333),
    ],
)
def test_known_values(forecasts, outcome, expected):
    levels = TFTConfig(num_quantiles=len(forecasts)).levels
    for array in (torch.tensor, np.array):
        assert quantile_loss(array([[forecasts]]), array([[outcome]]), levels) == pytest.approx(
            expected, 1e-5
        )


def test_at_level_90_too_low_costs_nine_times_too_high():
    assert quantile_loss([-1.0], 0.0, [0.9]) / quantile_loss([1.0], 0.0, [0.9]) == pytest.approx(9)


def test_gradient():
    forecasts = torch.tensor([1.0, 3.0], requires_grad=True)
    quantile_loss(forecasts, 2.0, [0.2, 0.9]).backward()
    assert forecasts.grad.tolist() == pytest.approx([-0.2 / 2, 0.1 / 2])


@pytest.mark.parametrize(
    ("forecasts", "targets", "cause"),
    [
        (np.ones((2, 4, 3)), np.ones((2, 1)), "shape"),
        (np.ones((2, 4, 5)), np.ones((2, 4)), "3 levels"),
        (np.ones((0, 4, 3)), np.ones((0, 4)), "empty"),
        (np.ones((1, 3)), [math.nan], "targets holds NaN"),
        ([["a", "b", "c"]], [1], "numbers"),
    ],
)
def test_bad_arrays_are_refused(forecasts, targets, cause):
    with pytest.raises(InputError, match=cause):
        quantile_loss(forecasts, targets, [0.1, 0.5, 0.9])


def test_bad_levels_are_refused():
    with pytest.raises(ConfigError, match="between 0 and 1"):
        quantile_loss([1.0, 2.0], 1.0, [10, 90])


def test_only_gates_that_hardly_forget_are_penalised():
    assert forget_penalty(torch.tensor([0.1, 0.979]).logit()) == 0
    assert forget_penalty(torch.tensor([0.1, 0.99]).logit()) > 0
