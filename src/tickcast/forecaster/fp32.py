"""The FP32 network in place of the INT8 one. It needs torch."""

import torch

from tickcast.compiled.struct import F32
from tickcast.model.tft import CHUNK, TemporalFusionTransformer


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
