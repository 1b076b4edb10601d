"""From FP32 weights to the INT8 tensors of a model file, which are the same for every CPU."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tickcast.config import TFTConfig
from tickcast.engine.packing import Packer
from tickcast.engine.products import MAX_CODE
from tickcast.errors import ModelError
from tickcast.files import Tensors


def quantize_matrix(weight: NDArray[Any], per_channel: bool = True) -> tuple[NDArray[Any], NDArray[Any]]:
    """Symmetric INT8 codes, and the scale of each row: `weight` is about `codes * scales[:, None]`."""
    peaks = np.abs(weight).max(1)
    scales = ((peaks if per_channel else np.full_like(peaks, peaks.max())) / MAX_CODE).astype(np.float32)
    ratios = np.divide(weight, scales[:, None], out=np.zeros_like(weight), where=scales[:, None] > 0)
    return np.rint(ratios).clip(-MAX_CODE, MAX_CODE).astype(np.int8, order="C"), scales


def quantize_tensors(tensors: Mapping[str, NDArray[Any]], per_channel: bool = True) -> Tensors:
    """Each weight matrix as codes and `NAME.scales`, each LSTM's two biases as one, and the rest as it is."""
    result = {}
    for name, given in tensors.items():
        x = np.array(given, np.float32)
        if not np.isfinite(x).all():
            raise ModelError(f"the weight {name} holds NaN or Inf")
        if "weight" in name and x.ndim == 2 and x.size:
            # An embedding's channels are its columns.
            channels = x.T if ".embeddings." in name else x
            result[name], result[f"{name}.scales"] = quantize_matrix(channels, per_channel)
        elif "bias_ih" in name:
            other = name.replace("bias_ih", "bias_hh")
            if other not in tensors or np.shape(tensors[other]) != x.shape:
                raise ModelError(f"the weight {other} is missing, or its shape is not {x.shape}")
            result[name.replace("bias_ih", "bias")] = x + np.asarray(tensors[other], np.float32)
        elif "bias_hh" not in name:
            result[name] = x
    return result


def quantize(config: TFTConfig, tensors: Mapping[str, NDArray[Any]]) -> Tensors:
    """The INT8 tensors of the network whose `tensors()` these are."""
    result = quantize_tensors(tensors)
    Packer(result).network(config)  # refuses a missing, stray or misshapen weight now, not on loading
    return result
