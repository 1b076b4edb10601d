"""Training rows, and the random segments of them that make up a batch."""

from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tickcast.config import TFTConfig, check_axes
from tickcast.errors import DataError
from tickcast.model.checks import check_shape

ORIGINS = 24  # per segment: enough to spread the cost of the warm-up rows
DECODER_ROWS = 480  # per segment at most, so a long horizon has fewer origins
UNKNOWN_SHARE = 0.03  # of the segments have a categorical input hidden, which trains its unknown slot


@dataclass(frozen=True)
class Examples:
    """The training rows of S series, end to end: series i has rows `offsets[i]` to `offsets[i+1]`.

    Inputs are float16 or float32. A NaN target is left out of the loss.
    """

    static: NDArray[Any]  # [S,:]
    offsets: NDArray[Any]  # [S+1]
    historical: NDArray[Any]  # [N,:]
    future: NDArray[Any]  # [N,H,:] the known inputs of each row's steps ahead
    targets: NDArray[Any]  # [N,H*T] each step's T targets
    weights: NDArray[Any]  # [N] or [N,T] of each row's loss

    def weights_of(self, rows: NDArray[Any]) -> NDArray[Any]:
        """The weight of each of these rows' `targets`."""
        weights = self.weights[rows].reshape(*rows.shape, -1)
        return np.tile(weights, self.targets.shape[1] // weights.shape[-1])

    @property
    def arrays(self) -> list[NDArray[Any]]:
        """Every field."""
        return [getattr(self, field.name) for field in fields(self)]


class Batch(NamedTuple):
    """B segments of T rows, each with the same O origins."""

    static: Tensor  # [B,:]
    historical: Tensor  # [B,T,:]
    future: Tensor  # [B,O,H,:]
    origins: Tensor  # [O] row indexes
    targets: Tensor  # [B,O,H*T], 0 where masked
    weights: Tensor  # [B,O,H*T], 0 where masked; they sum to 1 over the whole batch


class Segments:
    """Draws segments: `lookback` warm-up rows, then origins `stride` rows apart.

    Neighbouring origins share most of their outcomes, so spaced ones teach more for the same work.
    The inputs are held on the device `home`.
    """

    def __init__(self, examples: Examples, config: TFTConfig, home: torch.device | str = "cpu") -> None:
        _check(examples, config)
        self.examples, self.config = examples, config
        self.usable = np.isfinite(examples.targets).any(1) & (examples.weights > 0).any(
            tuple(range(1, examples.weights.ndim))
        )
        for start in examples.offsets[:-1]:
            self.usable[start : start + config.lookback - 1] = False
        rows = np.flatnonzero(self.usable)
        if not len(rows):
            raise DataError(
                f"too little history: no training row has a known outcome and {config.lookback} rows "
                "of lookback. Give more data or a shorter lookback"
            )
        # Fit the segment to a typical series, so that a panel of short ones is not mostly padding.
        series = self._series(rows)
        room = int(np.median(np.diff(examples.offsets)[series])) - config.lookback + 1
        horizon = config.prediction_horizon
        self.count = max(1, min(ORIGINS, DECODER_ROWS // horizon, room))
        self.stride = max(1, min(horizon // 3, room // self.count))
        self.origins = config.lookback - 1 + self.stride * np.arange(self.count)
        # Each segment is placed around an anchor. Rows at a series' ends have neighbours on one side only,
        # so they get extra turns as anchor, or the newest rows would be seen half as often as the rest.
        padded = np.pad(series, self.stride, constant_values=-1)
        ends = rows[(padded[: len(rows)] != series) | (padded[-len(rows) :] != series)]
        self.anchors = np.concatenate([rows, ends.repeat(self.count // 2)])
        arrays = examples.static, examples.historical, examples.future
        self.inputs = [torch.from_numpy(np.require(x, requirements="W")).to(home) for x in arrays]

    def draw(self, rng: np.random.Generator, size: int, part: slice = slice(None)) -> Batch:
        """`part` of a batch of `size` segments. The parts of one draw add up to the whole batch."""
        series, rows, real = self._place(rng, size)
        at = rows[:, self.origins]
        targets = self.examples.targets[at].astype(np.float32)
        known = np.isfinite(targets) & (self.usable[at] & real[:, self.origins])[..., None]
        weights = np.where(known, self.examples.weights_of(at), 0).astype(np.float64)
        weights /= weights.sum()

        c, home = self.config, self.inputs[0].device
        categories = c.static_categories, c.historical_categories, c.known_categories
        inputs = []
        for table, index, sizes in zip(self.inputs, (series, rows, at), categories, strict=True):
            x = table.index_select(0, torch.from_numpy(index[part].ravel()).to(home)).float()
            x = x.unflatten(0, index[part].shape)
            if sizes:
                kept = rng.random((size, *[1] * (x.ndim - 2), len(sizes))) >= UNKNOWN_SHARE
                x[..., -len(sizes) :] *= torch.from_numpy(kept[part]).to(home)
            inputs.append(x)
        rest = self.origins, np.where(known, targets, 0)[part], weights[part].astype(np.float32)
        return Batch(*inputs, *map(torch.from_numpy, rest))

    def _series(self, rows: NDArray[Any]) -> NDArray[Any]:
        return np.searchsorted(self.examples.offsets, rows, side="right") - 1

    def _place(self, rng: np.random.Generator, size: int) -> tuple[NDArray[Any], ...]:
        """Each segment's series, its rows, and which of those are not padding."""
        anchor = rng.choice(self.anchors, size)
        series = self._series(anchor)
        first, last = self.examples.offsets[series], self.examples.offsets[series + 1] - 1
        # The anchor takes a random origin's place. A segment that then overhangs its series slides back in.
        before = (anchor - first - self.origins[0]) // self.stride
        after = (last - anchor) // self.stride
        place = np.minimum(np.maximum(rng.integers(self.count, size=size), self.count - 1 - after), before)
        rows = (anchor - self.origins[place])[:, None] + np.arange(self.origins[-1] + 1)
        return series, np.minimum(rows, last[:, None]), rows <= last[:, None]


def _check(examples: Examples, config: TFTConfig) -> None:
    rows, steps = int(examples.offsets[-1]), config.prediction_horizon
    check_shape("static", examples.static, series=len(examples.offsets) - 1, width=config.num_static_features)
    check_shape("historical", examples.historical, rows=rows, width=config.num_historical_features)
    check_shape("future", examples.future, rows=rows, horizon=steps, width=config.num_known_features)
    check_shape("targets", examples.targets, rows=rows, horizon=steps * config.num_targets)
    check_axes("weights", examples.weights.shape[:1], {"rows": rows})
