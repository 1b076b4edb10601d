"""Held-out forecasts, made as they will be served: in INT8, with the state carried."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass

import numpy as np
import torch

from tickcast.compiled.struct import F32
from tickcast.config import TFTConfig
from tickcast.engine.horizons import interpolate
from tickcast.engine.network import QuantizedTemporalFusionTransformer
from tickcast.errors import DataError
from tickcast.training.examples import WARM_UPS
from tickcast.training.objective import ExtrasLoss, quantiles_of
from tickcast.training.segments import Examples

_STRETCH = 1024  # origins in a row


@dataclass(frozen=True)
class _Stretch:
    series: int
    warm_up: int  # rows, as the next two
    first: int
    end: int


class HeldOut:
    """Up to about `most` held-out origins, in stretches spread evenly over the span and the series."""

    def __init__(self, examples: Examples, lookback: int, most: int) -> None:
        self.examples, self.stretches = examples, []
        scored = np.isfinite(examples.targets).any(1)
        for series, (start, end) in enumerate(zip(examples.offsets[:-1], examples.offsets[1:], strict=True)):
            rows = start + np.flatnonzero(scored[start:end])
            for first in range(rows[0], rows[-1] + 1, _STRETCH) if len(rows) else ():
                warm_up = max(start, first - WARM_UPS * lookback)
                if len(own := np.flatnonzero(scored[first : min(first + _STRETCH, end)])):
                    self.stretches.append(_Stretch(series, warm_up, first, first + own[-1] + 1))
        if not self.stretches:
            raise DataError(
                f"too little history: no held-out row has a known outcome and {lookback} rows of lookback. "
                "Give more data or a shorter lookback"
            )
        total = int(scored.sum())
        count = -(-len(self.stretches) * min(most, total) // total)
        self.stretches = [
            self.stretches[i] for i in np.linspace(0, len(self.stretches) - 1, count).astype(int)
        ]
        rows = self.rows = np.concatenate([np.arange(s.first, s.end) for s in self.stretches])
        self.targets, self.weights = examples.targets[rows], examples.weights_of(rows)
        if not np.isfinite(self.targets).any():
            raise DataError("the held-out span has too few known outcomes: give a larger --validation")

    def forecasts(self, network: QuantizedTemporalFusionTransformer, most: int | None = None) -> F32:
        """The network's outputs [origin, step, output], of all the stretches or the first `most`."""
        examples = self.examples
        return np.concatenate(
            [
                network.stream(examples.static[s.series]).run(
                    examples.historical[s.warm_up : s.end].astype(np.float32),
                    examples.future[s.first : s.end].astype(np.float32),
                )
                for s in self.stretches[:most]
            ]
        )

    def errors(self, network: QuantizedTemporalFusionTransformer, examples: Examples) -> F32:
        """Outcomes less quantiles [origin, column, level], with `examples` of the same rows for its own."""
        other = copy(self)
        other.examples = examples
        return examples.targets[self.rows, :, None] - quantiles_of(other.forecasts(network), network.config)

    def loss(self, outputs: F32, config: TFTConfig, extras: ExtrasLoss | None = None) -> float:
        """The weighted pinball loss, and with `extras` all the loss that training lowers."""
        known, levels = np.isfinite(self.targets), np.array(config.levels, np.float32)
        targets = np.where(known, self.targets, 0)
        error = targets[..., None] - quantiles_of(outputs, config)
        loss = (error @ levels - np.minimum(error, 0, out=error).sum(-1)) / len(levels)
        if extras:
            loss += extras(
                torch.from_numpy(outputs[..., -config.num_extra_outputs :]), torch.from_numpy(targets)
            ).numpy()
        return float(np.average(loss, weights=known * self.weights.astype(float)))

    def coverage(self, quantiles: F32, levels: Sequence[float]) -> float | None:
        """The share of outcomes in the 90% band, if the levels reach that far."""
        if levels[0] > 0.05 or levels[-1] < 0.95:
            return None
        low, high = (interpolate(quantiles, levels, level) for level in (0.05, 0.95))
        return float(((low <= self.targets) & (self.targets <= high)).sum() / np.isfinite(self.targets).sum())
