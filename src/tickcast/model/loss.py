"""The quantile (pinball) loss, and the penalty that keeps a carried state forgetting."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from tickcast.config import check_levels
from tickcast.errors import InputError
from tickcast.model.checks import Array, as_input

MAX_FORGET = 0.98  # a cell that keeps at most this share per row stays within 1 / (1 - 0.98) = 50


def pinball(forecasts: Tensor, targets: Tensor, levels: Tensor) -> Tensor:
    """max(τe, (τ-1)e) with e = target - forecast, averaged over the levels only. Checks nothing."""
    error = targets[..., None] - forecasts
    return (error * (levels - (error < 0).to(error.dtype))).mean(-1)


def quantile_loss(forecasts: Array, targets: Array, levels: Sequence[float] | Tensor) -> Tensor:
    """The mean of max(τe, (τ-1)e) over `forecasts[...,Q]`, with e = target - forecast.

    >>> quantile_loss(torch.tensor([1.0, 2.0, 3.0]), 2.5, [0.25, 0.5, 0.75])
    tensor(0.2500)
    """
    taus = check_levels([float(level) for level in levels])
    forecasts = as_input("forecasts", forecasts)
    targets = as_input("targets", targets, like=forecasts)
    if forecasts.shape != (*targets.shape, len(taus)) or not targets.numel():
        raise InputError(
            f"forecasts must have the shape of the targets, {list(targets.shape)}, not empty, and then "
            f"{len(taus)} levels; their shape is {list(forecasts.shape)}"
        )
    return pinball(forecasts, targets, forecasts.new_tensor(taus)).mean()


def forget_penalty(forget: Tensor) -> Tensor:
    """The mean square by which forget gates, before their sigmoid, exceed `MAX_FORGET`.

    Training sees short segments, where a cell that never forgets does no harm. Served along a whole
    series, it would drift far from anything seen in training.
    """
    return torch.relu(forget - math.log(MAX_FORGET / (1 - MAX_FORGET))).square().mean()
