"""The FP32 network in place of the INT8 one. It needs torch."""

import numpy as np
import torch

from tickcast.compiled.struct import F32
from tickcast.features.rows import ENCODED
from tickcast.model.tft import CHUNK, State, TemporalFusionTransformer
from tickcast.serving.run import FORECAST, Run


class TorchStream:
    """One series' carried state in the FP32 network."""

    @torch.no_grad()
    def __init__(self, network: TemporalFusionTransformer, static: F32) -> None:
        self.network, self.state = network, network.initial_state(1)
        self.arrays = [x.numpy() for x in self.state]  # for the guard's backup, so they are written in place
        self.context = network.contextualize(torch.from_numpy(static)[None])
        # The last row is encoded again each time, for the origins that follow it with no row of their own.
        self.last = np.full((1, network.config.num_historical_features), np.nan, np.float32)
        self.arrays.append(self.last)

    @torch.no_grad()
    def run(self, run: Run, origins: slice) -> None:
        """Encode and decode these of a run's origins, as their flags say."""
        started, flags = int(not np.isnan(self.last[0, 0])), run.flags[origins]
        rows = np.concatenate([self.last[:started], run.historical[origins][flags & ENCODED > 0]])
        decoded = np.flatnonzero(flags & FORECAST)
        after = (np.cumsum(flags & ENCODED > 0) - 1 + started)[decoded]  # the row that each starts from
        state, start = self.state, 0
        while start < len(rows):
            first = int(np.searchsorted(after, start))
            upcoming = after[first] if first < len(after) else len(rows)
            # The last row goes alone, since the state before it is the one to keep.
            end = (
                min(upcoming if upcoming > start else start + CHUNK, len(rows) - 1)
                if start + 1 < len(rows)
                else len(rows)
            )
            if end == len(rows):
                self._keep(state, rows[-1])
            part = slice(first, int(np.searchsorted(after, end)))
            local = torch.from_numpy(after[part] - start) if part.stop > first else None
            encoded = self.network.encode(self.context, torch.from_numpy(rows[start:end])[None], state, local)
            if local is not None:
                at = origins.start + decoded[part]
                known = torch.from_numpy(run.future[at])[None]
                run.raw[at] = self.network.decode(self.context, known, encoded.origins).quantiles[0].numpy()
            state, start = encoded.state, end

    def _keep(self, state: State, row: F32) -> None:
        for kept, new in zip(self.state, state, strict=True):
            kept.copy_(new)
        self.last[0] = row
