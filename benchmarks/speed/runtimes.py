"""ONNX Runtime, OpenVINO and PyTorch, each at every precision that it offers on this CPU.

Graphs have fixed shapes, which both compilers run fastest. The first output is the result. Any
further outputs are state, and become the last inputs of the next call.
"""

import contextlib
import hashlib
import io
import logging
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import openvino as ov
import torch
from llvmlite.binding import get_host_cpu_features

import tickcast as tc
from benchmarks.speed.race import Call, Inputs
from benchmarks.speed.results import CACHE

_CORE = ov.Core()
BF16 = "BF16" in _CORE.get_property("CPU", "OPTIMIZATION_CAPABILITIES")
# Without VNNI, x86 sums pairs of products in 16 bits, which saturate on full 8-bit weights. ONNX Runtime
# and NNCF each document a setting for such CPUs, which takes the weights to 7 bits at no cost in time.
_FEATURES = get_host_cpu_features()
SATURATES = "avx2" in _FEATURES and not (_FEATURES["avx512vnni"] or _FEATURES["avxvnni"])


def use_threads(threads: int) -> None:
    """Set the two runtimes whose thread count is global. The others take it per model."""
    tc.set_num_threads(threads)
    torch.set_num_threads(threads)


def graph_peers(
    model: onnx.ModelProto, inputs: Inputs, threads: int, state: Sequence[np.ndarray] = ()
) -> dict[str, Call]:
    """`model` in ONNX Runtime and OpenVINO. `inputs` also calibrate OpenVINO's INT8."""
    settings = f"{SATURATES} {ort.__version__} {ov.__version__}".encode()
    folder = CACHE / hashlib.sha256(model.SerializeToString() + settings).hexdigest()[:16]
    if not (folder / "done").exists():
        _convert(model, inputs, state, folder)
    peers = {
        "ONNX Runtime FP32": _onnx_runtime(folder / "fp32.onnx", threads, state),
        "ONNX Runtime INT8": _onnx_runtime(folder / "int8.onnx", threads, state),
        "OpenVINO FP32": _openvino(folder / "fp32.onnx", "f32", threads, state),
        "OpenVINO INT8": _openvino(folder / "int8.xml", "f32", threads, state),
    }
    if BF16:
        peers["OpenVINO BF16"] = _openvino(folder / "fp32.onnx", "bf16", threads, state)
        peers["OpenVINO INT8+BF16"] = _openvino(folder / "int8.xml", "bf16", threads, state)
    if threads > 1:  # a peer may do better to leave the other cores idle
        alone = graph_peers(model, inputs, 1, state)
        peers |= {f"{name}, one thread": call for name, call in alone.items() if name.endswith("INT8")}
    return peers


def torch_peers(
    module: torch.nn.Module, start: Callable[[torch.nn.Module], Callable[..., torch.Tensor]], *int8: type
) -> dict[str, Call]:
    """`module` in FP32, under BF16 autocast, and with its layers of the types `int8` dynamically quantized.

    `start(module)` gives the function of tensors to time.
    """

    def peer(module: torch.nn.Module, bf16: bool = False) -> Call:
        run = start(module)

        @torch.inference_mode()
        def call(*arrays: np.ndarray) -> np.ndarray:
            with torch.autocast("cpu") if bf16 else contextlib.nullcontext():
                return run(*map(torch.from_numpy, arrays)).float().numpy()

        return call

    peers = {"PyTorch FP32": peer(module)}
    if BF16:
        peers["PyTorch BF16"] = peer(module, bf16=True)
    if int8:
        # Only a module's children are converted, so it becomes one.
        (quantized,) = torch.ao.quantization.quantize_dynamic(torch.nn.Sequential(module), set(int8))
        peers["PyTorch INT8"] = peer(quantized)
    return peers


def _convert(model: onnx.ModelProto, inputs: Inputs, state: Sequence[np.ndarray], folder: Path) -> None:
    from onnxruntime.quantization import quantize_dynamic

    logging.disable(logging.WARNING)
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(model, folder / "fp32.onnx")
    # Without `quant_pre_process`, which its log suggests: that makes these graphs up to a tenth slower.
    quantize_dynamic(folder / "fp32.onnx", folder / "int8.onnx", reduce_range=SATURATES)
    samples = _samples(folder / "fp32.onnx", inputs, state)
    quantized = _quantize_openvino(folder / "fp32.onnx", samples)
    try:
        _CORE.compile_model(quantized, "CPU")
    except RuntimeError:  # OpenVINO has no INT8 LSTM for AVX2
        quantized = _quantize_openvino(folder / "fp32.onnx", samples, "LSTMSequence")
    ov.save_model(quantized, folder / "int8.xml", compress_to_fp16=False)
    (folder / "done").touch()


def _quantize_openvino(path: Path, samples: list[list[np.ndarray]], *skipped: str) -> ov.Model:
    import nncf

    model = ov.convert_model(path)
    # Calibrated on a constant zero state, OpenVINO's INT8 LSTM starts from its lowest value instead, and
    # is off by more than its whole output. As an extra input, calibrated on a range, zero stays zero.
    ranges = []
    for node in model.get_ordered_ops():
        if node.get_type_name() == "LSTMSequence" and _is_constant(node.input_value(1).get_node()):
            shape = node.input_value(1).get_shape()
            start = ov.opset13.parameter(shape, np.float32)
            node.input(1).replace_source_output(start.output(0))
            model.add_parameters([start])
            ranges.append(np.resize(np.float32([-1, 1]), shape))
    # Only the products gain from INT8. Quantizing the rest costs time and accuracy.
    others = ["Add", "Subtract", "Multiply", "MVN", "ReduceMean", *skipped]
    with contextlib.redirect_stdout(io.StringIO()):  # progress bars
        return nncf.quantize(
            model,
            nncf.Dataset([[*sample, *ranges] for sample in samples]),
            subset_size=len(samples),
            ignored_scope=nncf.IgnoredScope(types=others, validate=False),
            advanced_parameters=nncf.AdvancedQuantizationParameters(
                disable_bias_correction=True,
                overflow_fix=nncf.OverflowFix.ENABLE if SATURATES else nncf.OverflowFix.DISABLE,
            ),
        )


def _is_constant(node: ov.Node) -> bool:
    """Whether `node` is a constant, or one spread to a shape."""
    source = node.input_value(0).get_node() if node.get_type_name() == "Broadcast" else node
    return source.get_type_name() == "Constant"


def _samples(path: Path, inputs: Inputs, state: Sequence[np.ndarray]) -> list[list[np.ndarray]]:
    """Every input of each call, with the state as it really evolves."""
    session = ort.InferenceSession(path)
    names = [entry.name for entry in session.get_inputs()]
    samples = []
    for arguments in inputs:
        samples.append([*arguments, *state])
        _, *state = session.run(None, dict(zip(names, samples[-1], strict=True)))
    return samples


def _onnx_runtime(path: Path, threads: int, state: Sequence[np.ndarray]) -> Call:
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    options.inter_op_num_threads = 1
    options.log_severity_level = 3
    options.add_session_config_entry("session.set_denormal_as_zero", "1")
    session = ort.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    names = [entry.name for entry in session.get_inputs()]

    return _carry(lambda arrays: session.run(None, dict(zip(names, arrays, strict=True))), state)


def _openvino(path: Path, precision: str, threads: int, state: Sequence[np.ndarray]) -> Call:
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": precision,
    }
    request = _CORE.compile_model(path, "CPU", settings).create_infer_request()
    for tensor in request.input_tensors:  # any that a call does not give stay zero
        tensor.data[...] = 0

    def run(arrays: tuple[np.ndarray, ...]) -> list[np.ndarray]:
        # Sharing skips a copy each way, but the next call overwrites the outputs, so state is copied.
        result, *after = request.infer(arrays, share_inputs=True, share_outputs=True).to_tuple()
        return [result, *(part.copy() for part in after)]

    return _carry(run, state)


def _carry(run: Callable[[tuple], Sequence[np.ndarray]], initial: Sequence[np.ndarray]) -> Call:
    state = initial

    def call(*arrays: np.ndarray, restart: bool = False) -> np.ndarray:
        nonlocal state
        result, *state = run((*arrays, *(initial if restart else state)))
        return result

    return call
