"""The FP32 network in place of the INT8 one, and what its weights say. Both need torch."""

from dataclasses import dataclass

import numpy as np
import polars as pl
import torch

from tickcast.compiled.struct import F32
from tickcast.features.rows import InputNames
from tickcast.features.table import Features
from tickcast.model.tft import CHUNK, TemporalFusionTransformer

_EXPLAINED_ORIGINS = 4096


class TorchStream:
    """One series' carried state in the FP32 network."""

    @torch.no_grad()
    def __init__(self, network: TemporalFusionTransformer, static: F32) -> None:
        self.network, self.state = network, network.initial_state(1)
        self.context = network.contextualize(torch.from_numpy(static)[None])

    @torch.no_grad()
    def run(self, historical: F32, future: F32, out: F32) -> None:
        """Encode all the rows, and decode the last `len(future)` into `out`."""
        network, rows = self.network, torch.from_numpy(historical)[None]
        if skipped := len(historical) - len(future):
            self.state = network.encode(self.context, rows[:, :skipped], self.state).state
        for start in range(0, len(future), CHUNK):
            part = slice(start, start + CHUNK)
            known = torch.from_numpy(future[part])[None]
            encoded = network.encode(
                self.context, rows[:, skipped:][:, part], self.state, torch.arange(known.shape[1])
            )
            out[part] = network.decode(self.context, known, encoded.origins).quantiles[0].numpy()
            self.state = encoded.state


@dataclass(frozen=True)
class Explanation:
    """Where the network looks. That is not proof of what moves the market."""

    importance: pl.DataFrame  # kind, input, weight: selection weights, which sum to 1 within each kind
    attention: pl.DataFrame  # lag, weight: lag 0 is the origin's own bar


def explain(network: TemporalFusionTransformer, tables: list[Features], names: InputNames) -> Explanation:
    """Mean weights over origins spread evenly through `tables`, each of which begins with its warm-up."""
    warm_up = network.config.lookback - 1
    tables = tables[:: -(-len(tables) * 16 // _EXPLAINED_ORIGINS)]
    weights = []
    for table in tables:
        count = min(len(table.origin) - warm_up, _EXPLAINED_ORIGINS // len(tables))
        origins = np.linspace(len(table.origin) - 1, warm_up, count).astype(int)[::-1].copy()
        weights.append(
            network.explain(table.static[None], table.historical[None], table.future[None, origins], origins)
        )
    *selections, attention = (np.mean(part, 0) for part in zip(*weights, strict=True))
    importance = [
        (kind, name, float(weight))
        for (kind, inputs), selection in zip(vars(names).items(), selections, strict=True)
        for name, weight in zip(inputs, selection[: len(inputs)], strict=True)
    ]
    return Explanation(
        pl.DataFrame(importance, schema=["kind", "input", "weight"], orient="row"),
        pl.DataFrame({"lag": np.arange(len(attention)), "weight": attention}),
    )
