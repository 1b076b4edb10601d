"""Export a model to ONNX, and check the result in ONNX Runtime before anything is written."""

import os
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import orjson

from tickcast.config import TFTConfig
from tickcast.errors import ConfigError, ModelError, missing_extra
from tickcast.files import PathLike, atomic, check_writable
from tickcast.forecaster.forecaster import Forecaster

if TYPE_CHECKING:
    from tickcast.calibration.heldout import Correction
    from tickcast.export.graph import Value
    from tickcast.model.tft import TemporalFusionTransformer

MAX_WEIGHT_BYTES = 1 << 30  # shared layers appear twice in a graph, and protobuf stops at 2 GiB
TOLERANCE = 1e-3  # of the largest output. Rounding gives about 1e-6


@dataclass(frozen=True)
class Exported:
    """The files that `export_onnx` wrote."""

    window: Path
    step: Path
    forecast: Path
    error: float  # ONNX Runtime's largest difference from PyTorch, as a share of the largest output


def export_onnx(model: Forecaster | TemporalFusionTransformer, path: PathLike) -> Exported:
    """Write the FP32 window graph to `path`, say `es.onnx`, with `es.step.onnx` and `es.forecast.onnx`.

    All hold the input normalisation and, for a fitted `Forecaster`, its held-out calibration.
    """
    if not (find_spec("onnx") and find_spec("onnxruntime")):
        raise ConfigError(missing_extra("ONNX export", "onnx"))
    # ONNX Runtime otherwise reports its use to Microsoft, from the moment it is imported.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    from tickcast.export.forms import forecast_graph, step_graph, window_graph
    from tickcast.export.parity import parity_error

    check_writable(window := Path(path))
    check_writable(step := window.with_suffix(f".step{window.suffix}"))
    check_writable(forecast := window.with_suffix(f".forecast{window.suffix}"))
    fitted = model if isinstance(model, Forecaster) else None
    network = model.fp32() if isinstance(model, Forecaster) else model
    correction = fitted.correction if fitted else None
    config, tensors = network.config, network.tensors()
    if sum(x.nbytes for x in tensors.values()) > MAX_WEIGHT_BYTES:
        raise ConfigError(f"ONNX export takes at most {MAX_WEIGHT_BYTES >> 30} GiB of weights")

    finish = partial(_correct, correction, config)
    facts = {"config": asdict(config)} | (_facts(fitted) if fitted else {})
    metadata = {"tickcast": orjson.dumps(facts).decode()}
    graphs = [
        form(config, tensors, finish).model(metadata).SerializeToString()
        for form in (window_graph, step_graph, forecast_graph)
    ]
    error = parity_error(graphs, config, tensors, correction)
    if not error < TOLERANCE:
        raise ModelError(f"nothing was written: ONNX Runtime differs from PyTorch by {error:.2%}")
    with ExitStack() as stack:  # no file is replaced until all are written
        for target, graph in zip((window, step, forecast), graphs, strict=True):
            stack.enter_context(atomic(target)).write_bytes(graph)
    return Exported(window, step, forecast, error)


def _correct(correction: Correction | None, config: TFTConfig, outputs: Value) -> Value:
    """Each target's quantiles corrected. Extra outputs stay as they are."""
    from tickcast.export.graph import concat

    if correction is None:
        return outputs
    parts, levels, targets = [], config.num_quantiles, config.num_targets
    for t in range(targets):
        z = outputs.slice(2, t * levels, (t + 1) * levels) if config.num_outputs > levels else outputs
        median = z.slice(2, correction.center, correction.center + 1)
        z = median + (z - median) * correction.temperature[t::targets, None] + correction.shift[t::targets]
        parts.append(z.graph.node("TopK", [z, [levels]], outputs=2, largest=0)[0])  # ONNX's way to sort
    if config.num_extra_outputs:
        parts.append(outputs.slice(2, targets * levels))
    return concat(parts, 2) if parts[1:] else parts[0]


def _facts(model: Forecaster) -> dict[str, object]:
    """What a caller without the model file needs to know."""
    targets = {"target": model.target, "targets": model.targets}
    return {"checksum": model.checksum, **targets, "inputs": asdict(model.input_names)}
