"""One optimiser step, and all the tensors that the next one depends on."""

import copy
import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

from tickcast.config import FitOptions, TFTConfig
from tickcast.errors import ConfigError
from tickcast.files import Tensors, checked
from tickcast.model.tft import TemporalFusionTransformer
from tickcast.training.distributed import Rank, seeded
from tickcast.training.objective import Objective
from tickcast.training.segments import Batch, Examples, Segments

WARMUP_STEPS = 10
MAX_GRADIENT_NORM = 1.0
FORGET_WEIGHT = 1.0
MAX_AVERAGE_DECAY = 0.999
MAX_STEP_BYTES = 32 << 30  # of one rank's activations


class Learner:
    """AdamW on a copy of `network`, and the running average of its weights."""

    def __init__(
        self, network: TemporalFusionTransformer, examples: Examples, options: FitOptions, rank: Rank
    ):
        self.options, self.rank, self.part = options, rank, rank.part(options.batch_size)
        self.segments = segments_of(examples, network.config, rank)
        _check_memory(self.segments, self.part.stop - self.part.start)
        self.network = copy.deepcopy(network).to(rank.device).train().requires_grad_()
        self.objective = rank.parallel(Objective(self.network, examples, options))
        self.bf16 = rank.uses_bf16(network.config.hidden_dim)
        self.weights = dict(self.network.named_parameters())
        self.average = {name: x.detach().clone() for name, x in self.weights.items()}
        matrices = {name for name, x in self.weights.items() if x.ndim > 1 and not name.endswith("bias")}
        groups: list[dict[str, Any]] = [
            {"params": [x for name, x in self.weights.items() if name in matrices]},
            {"params": [x for name, x in self.weights.items() if name not in matrices], "weight_decay": 0.0},
        ]
        self.optimizer = torch.optim.AdamW(
            groups, betas=(0.9, 0.99), weight_decay=options.weight_decay, fused=True
        )
        # AdamW would make these at its first step. A checkpoint is read into them before that.
        for x in self.weights.values():
            moments = {"exp_avg": torch.zeros_like(x), "exp_avg_sq": torch.zeros_like(x)}
            self.optimizer.state[x] = {"step": x.new_zeros(()), **moments}

    def gradients(self, step: int, segments: Segments | None = None) -> float:
        """Compute the gradients of batch number `step`, and return this rank's share of its loss.

        The batch and its dropout follow from the seed and `step` alone, so resuming needs no random state.
        """
        options, rank = self.options, self.rank
        rng = np.random.default_rng([options.seed, step])
        drawn = (segments or self.segments).draw(rng, options.batch_size, self.part)
        batch = Batch(*(x.to(rank.device) for x in drawn))
        self.optimizer.zero_grad()
        with seeded(int(rng.integers(1 << 31)) + rank.index, rank.device), torch.enable_grad():
            with torch.autocast(rank.device.type, torch.bfloat16, enabled=self.bf16):
                loss, penalty = self.objective(batch)
            share = len(batch.static) / options.batch_size
            # DDP averages over the ranks, whose losses are parts of one sum.
            ((loss + FORGET_WEIGHT * share * penalty) * rank.count).backward()
        return loss.item()

    def update(self, step: int, learning_rate: float) -> bool:
        """Apply the gradients as step number `step`, from 1. If they are not finite, return False instead."""
        if not math.isfinite(
            nn.utils.clip_grad_norm_(self.weights.values(), MAX_GRADIENT_NORM, foreach=True)
        ):
            return False
        for group in self.optimizer.param_groups:
            group["lr"] = learning_rate * min(1.0, step / WARMUP_STEPS)
        self.optimizer.step()
        # The average reaches back over about the last fifth of the run, however long that is.
        decay = min(MAX_AVERAGE_DECAY, (step - 1) / (step + 3))
        get_ema_multi_avg_fn(decay)(list(self.average.values()), list(self.weights.values()), None)
        return True

    def averaged(self) -> Tensors:
        """A copy of the weights' running average."""
        return {name: x.cpu().numpy().copy() for name, x in self.average.items()}

    @torch.no_grad()
    def rewind(self, weights: Tensors) -> None:
        """Go back to earlier weights. AdamW keeps the gradients' sizes, and forgets their direction."""
        for name, x in self.weights.items():
            self.average[name].copy_(x.copy_(torch.tensor(weights[name])))
            self.optimizer.state[x]["exp_avg"].zero_()

    def state(self) -> Tensors:
        """The weights, their average and AdamW's moments."""
        return {name: x.detach().cpu().numpy() for name, x in self._state().items()}

    @torch.no_grad()
    def restore(self, state: Tensors) -> None:
        """Go on from an untrusted `state()`."""
        for name, x in self._state().items():
            x.copy_(torch.tensor(checked(state, name, np.float32, tuple(x.shape))))

    def _state(self) -> dict[str, Tensor]:
        return {
            f"{kind}/{name}": tensor
            for name, x in self.weights.items()
            for kind, tensor in {
                "weight": x,
                "average": self.average[name],
                **self.optimizer.state[x],
            }.items()
        }


def segments_of(examples: Examples, config: TFTConfig, rank: Rank) -> Segments:
    """The examples as a source of batches, on the rank's GPU if they fit there."""
    return Segments(examples, config, rank.home(sum(x.nbytes for x in examples.arrays)))


def _check_memory(segments: Segments, count: int) -> None:
    """Refuse a batch whose activations, roughly counted, are over the limit."""
    c = segments.config
    encoded, decoded = int(segments.origins[-1]) + 1, segments.count * c.prediction_horizon
    layers = (encoded + decoded) * c.hidden_dim * (20 + 15 * c.num_layers)
    selection = 10 * (encoded * c.num_historical_features + decoded * c.num_known_features)
    attention = 3 * c.num_heads * decoded * (encoded + c.prediction_horizon)
    if (needed := 4 * count * (layers + selection + attention)) > MAX_STEP_BYTES:
        raise ConfigError(
            f"a training step would take about {needed >> 30:,} GiB, and the limit is "
            f"{MAX_STEP_BYTES >> 30}: use a smaller batch_size, hidden or lookback"
        )
