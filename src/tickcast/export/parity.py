"""Run exported graphs in ONNX Runtime, beside the PyTorch network that they came from."""

from collections.abc import Mapping, Sequence

import numpy as np
import onnxruntime
import torch

from tickcast.calibration.heldout import Correction
from tickcast.config import TFTConfig
from tickcast.export.forms import initial_state
from tickcast.model.tft import TemporalFusionTransformer

BATCH = 3


def parity_error(
    graphs: Sequence[bytes],
    config: TFTConfig,
    tensors: Mapping[str, np.ndarray],
    correction: Correction | None,
) -> float:
    """The largest difference of any graph from PyTorch, as a share of the largest output.

    `graphs` are the window, step and forecast graphs.
    The series run past `lookback`, so the step graph is seen before and after its memory fills.
    """
    rows, rng = config.lookback + 3, np.random.default_rng(0)

    def draw(kind: str, *shape: int) -> np.ndarray:
        mean, scale = (tensors[f"{kind}.inputs.{part}"] for part in ("mean", "scale"))
        codes = [rng.integers(size, size=(*shape, 1)) for size in getattr(config, f"{kind}_categories")]
        real = mean + scale * rng.standard_normal((*shape, len(mean)))
        return np.concatenate([real, *codes], -1).astype(np.float32)

    static, historical = draw("static", BATCH), draw("historical", BATCH, rows)
    future = draw("known", BATCH, config.prediction_horizon)
    network = TemporalFusionTransformer.from_tensors(config, tensors)
    window_session, step_session, forecast_session = (
        onnxruntime.InferenceSession(graph, providers=["CPUExecutionProvider"]) for graph in graphs
    )
    shared, state, errors = {"static": static, "future": future}, initial_state(config, BATCH), []
    for row in range(rows):
        stepped, *after = step_session.run(None, shared | {"historical": historical[:, row]} | state)
        state = dict(zip(state, after, strict=True))
        if row in (0, config.lookback // 2, rows - 1):
            seen = historical[:, : row + 1]
            with torch.no_grad():
                expected = network(static, seen, future).numpy()
            if correction is not None:
                quantiles = expected[..., : config.num_targets * config.num_quantiles]
                by_column = quantiles.reshape(BATCH, -1, config.num_quantiles)
                quantiles[:] = correction.apply(by_column).reshape(quantiles.shape)
            (windowed,) = window_session.run(None, shared | {"historical": seen})
            results = np.stack([stepped, windowed, *forecast_session.run(None, shared | state)])
            errors.append(np.abs(results - expected).max() / np.abs(expected).max())
    return float(np.max(errors))
