"""Checks of arrays on their way to compiled code, which checks no bounds. Values are checked there."""

from typing import Any

import numpy as np

from tickcast.compiled.struct import F32
from tickcast.config import check_axes
from tickcast.errors import InputError

_FLOAT32 = np.dtype(np.float32)


def _ready(x: Any) -> bool:
    return type(x) is np.ndarray and x.dtype == _FLOAT32 and x.flags.c_contiguous and x.flags.aligned


def fits(x: Any, shape: tuple[int, ...]) -> bool:
    """The quickest test that `x` can be used as it is, to read or to write."""
    return type(x) is np.ndarray and x.shape == shape and x.dtype is _FLOAT32 and x.flags.carray


def as_floats(name: str, values: Any, **sizes: int | None) -> F32:
    """`values` as a contiguous float32 array with an axis for each of `sizes`; None is any length."""
    x = values if _ready(values) else _converted(name, values)
    check_axes(name, x.shape, sizes)
    return x


def as_buffer(name: str, x: Any, **sizes: int | None) -> F32:
    """`x` itself, if compiled code can use it in place."""
    if not _ready(x):
        raise InputError(f"{name} must be a contiguous float32 NumPy array")
    check_axes(name, x.shape, sizes)
    return x


def as_output(out: Any, **sizes: int) -> F32:
    """`out` if a result of this shape can be written to it, or a new array for None."""
    if out is None:
        return np.empty(tuple(sizes.values()), np.float32)
    if not as_buffer("out", out, **sizes).flags.writeable:
        raise InputError("out is read-only")
    return out


def _converted(name: str, values: Any) -> F32:
    if hasattr(values, "detach") and values.is_floating_point():  # a torch tensor, perhaps BF16 or on a GPU
        values = values.detach().float().cpu()
    if np.ma.is_masked(values):
        raise InputError(f"{name} has masked values, which count as NaN")
    try:
        x = np.asarray(values)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be an array of numbers") from error
    if x.dtype.kind not in "fiub":
        raise InputError(f"{name} must hold real numbers, not {x.dtype}")
    with np.errstate(over="ignore"):  # what overflows is refused as Inf
        return np.require(x, np.float32, ["C", "A", "E"])
