"""What training lowers, and where it starts from."""

from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from tickcast.compiled.struct import F64
from tickcast.config import FitOptions, TFTConfig
from tickcast.errors import DataError
from tickcast.features.ticks.scale import MEAN, P_DOWN, P_UP
from tickcast.model.loss import forget_penalty, pinball
from tickcast.model.tft import TemporalFusionTransformer
from tickcast.training.segments import Batch, Examples

# The weights of the extra outputs' losses, beside a pinball loss over the mean absolute target.
_DIRECTION_WEIGHT, _MEAN_WEIGHT = 0.3, 0.02
_MEAN_LIMIT = 16.0  # scales: a larger move counts for this much in the mean's loss
_TIE_SPREAD = 0.5


def _known(examples: Examples) -> list[Any]:
    """A sample of each column's targets."""
    sample = examples.targets[:: 1 + len(examples.targets) // 200_000]
    return [column[np.isfinite(column)] for column in sample.T]


def plain_outputs(examples: Examples, config: TFTConfig) -> F64:
    """The best outputs [step, output] that ignore the inputs: the baseline, and the network's start."""
    if not all(map(len, known := _known(examples))):
        raise DataError(
            f"too little history: no training row has a known outcome {config.prediction_horizon} "
            "steps on. Give more data or a shorter horizon"
        )
    quantiles = np.array([np.quantile(column, config.levels) for column in known], np.float64)
    if not config.num_extra_outputs:
        return quantiles.reshape(config.prediction_horizon, -1)
    extras = np.zeros((len(known), config.num_extra_outputs))
    for step, column in enumerate(known):
        down, still, up = (np.mean(np.sign(column) == sign) + 1e-3 for sign in (-1, 0, 1))
        extras[step, [P_DOWN, P_UP]] = np.log(down / still), np.log(up / still)
    # Ties would start most gaps at zero, where softplus has no gradient.
    return np.hstack([quantiles + _TIE_SPREAD * (np.array(config.levels) - 0.5), extras])


def quantiles_of(outputs: Any, config: TFTConfig) -> Any:
    """The quantiles `[...,H*T,Q]` among `outputs[...,H,:]`, an array or a tensor."""
    quantiles = outputs[..., : config.num_targets * config.num_quantiles]
    return quantiles.reshape(*outputs.shape[:-2], -1, config.num_quantiles)


class ExtrasLoss(nn.Module):
    """The cross-entropy of a fall, no move and a rise, plus the mean's squared error, for each step."""

    size: Tensor
    spread: Tensor

    def __init__(self, examples: Examples) -> None:
        super().__init__()
        known = _known(examples)
        sizes = [max(float(np.abs(column).mean()), 0.02) for column in known]
        spreads = [max(float(column.clip(-_MEAN_LIMIT, _MEAN_LIMIT).std()), 0.1) for column in known]
        self.register_buffer("size", torch.tensor(sizes))
        self.register_buffer("spread", torch.tensor(spreads))

    def forward(self, extras: Tensor, targets: Tensor) -> Tensor:
        down, up = extras[..., P_DOWN], extras[..., P_UP]
        entropy = (
            torch.logaddexp(down, nn.functional.softplus(up)) - down * (targets < 0) - up * (targets > 0)
        )
        error = (extras[..., MEAN] - targets.clamp(-_MEAN_LIMIT, _MEAN_LIMIT)) / self.spread
        return self.size * (_DIRECTION_WEIGHT * entropy + _MEAN_WEIGHT * error.square())


class Objective(nn.Module):
    """A batch's loss and forget penalty. It is a module so that DDP can wrap it.

    The loss is the pinball loss, plus `direction_penalty` times the distance of each forecast's middle
    from where the untrained head puts it. Like a lasso, that leaves a faint signal at zero and barely
    touches a strong one. Among several targets, only the price has that penalty.
    """

    def __init__(self, network: TemporalFusionTransformer, examples: Examples, options: FitOptions) -> None:
        super().__init__()
        config, bias, self.network = network.config, network.head.bias, network
        self.levels = bias.new_tensor(config.levels)
        self.middle = nn.functional.normalize(self.levels * (1 - self.levels), p=1, dim=0)
        self.start = quantiles_of(network.head.outputs(bias.detach()), config)
        penalized = [name == "price" for name in options.target] if config.num_targets > 1 else [True]
        self.direction_penalty = options.direction_penalty or 0.0
        self.penalized = bias.new_tensor(penalized).repeat(config.prediction_horizon)
        self.extras = ExtrasLoss(examples).to(bias.device) if config.num_extra_outputs else None

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        network, config = self.network, self.network.config
        context, state = network.contextualize(batch.static), network.initial_state(len(batch.static))
        encoded = network.encode(context, batch.historical, state, batch.origins)
        outputs = network.decode(context, batch.future, encoded.origins).quantiles
        quantiles = quantiles_of(outputs, config)
        losses = pinball(quantiles, batch.targets, self.levels)
        if self.direction_penalty:
            moved = ((quantiles - self.start) * self.middle).sum(-1).abs()
            losses = losses + self.direction_penalty * self.penalized * moved
        if self.extras:
            losses = losses + self.extras(outputs[..., -config.num_extra_outputs :], batch.targets)
        return (losses * batch.weights).sum(), forget_penalty(cast(Tensor, encoded.forget))
