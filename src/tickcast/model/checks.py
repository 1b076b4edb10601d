"""Checks of the arrays that users hand to the network."""

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from tickcast.config import check_axes
from tickcast.errors import InputError

Array = Tensor | ArrayLike


def _exporting() -> bool:
    # An exported graph cannot branch on values.
    return torch.compiler.is_compiling() or torch.jit.is_tracing()


def as_input(name: str, values: Array, like: Tensor | None = None) -> Tensor:
    """`values` as a tensor of finite floats, with the type and device of `like` if that is given."""
    try:
        x = values if isinstance(values, Tensor) else torch.from_numpy(np.array(values, order="C"))
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be an array of numbers") from error
    if x.is_complex():
        raise InputError(f"{name} must hold real numbers, not {x.dtype}")
    if like is not None:
        x = x.to(like)
    elif not x.is_floating_point():
        x = x.float()
    if not _exporting() and not x.isfinite().all():
        raise InputError(f"{name} holds NaN or Inf")
    return x


def as_origins(origins: Array | None, rows: int, count: int) -> Tensor:
    """`origins` as `count` rising indexes below `rows`. None stands for every row."""
    at = torch.arange(rows) if origins is None else as_input("origins", origins, torch.empty(0).double())
    if at.shape != (count,) or not count:
        raise InputError(f"future holds {count} origins, but the origins have shape {list(at.shape)}")
    if at[0] < 0 or at[-1] >= rows or (at.diff() <= 0).any() or (at != at.floor()).any():
        raise InputError(f"origins must be rising row indexes from 0 to {rows - 1}")
    return at.long()


def check_shape(name: str, x: Tensor | np.ndarray, **sizes: int | None) -> None:
    """`x` must have these axes; None is any length."""
    if not _exporting():
        check_axes(name, x.shape, sizes)


def check_codes(name: str, x: Tensor, categories: tuple[int, ...]) -> None:
    """The last columns of `x` must hold whole codes below the sizes in `categories`."""
    if _exporting():
        return
    for column, size in enumerate(categories, x.shape[-1] - len(categories)):
        codes = x[..., column]
        if ((codes < 0) | (codes >= size) | (codes != codes.floor())).any():
            raise InputError(f"column {column} of {name} is categorical: it takes codes 0 to {size - 1}")
