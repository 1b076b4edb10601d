"""A struct of running state as named arrays, for snapshots."""

from typing import Any

import numpy as np

from tickcast.compiled.struct import Struct
from tickcast.files import Tensors, checked


def state_of(struct: Struct) -> Tensors:
    """A copy of each field."""
    return {name: np.array(getattr(struct, name)) for name in struct.numba_type.fields}


def restore_state(struct: Struct, tensors: Tensors) -> None:
    """Set each field from untrusted tensors of the same types and shapes."""
    for name, current in state_of(struct).items():
        saved: Any = checked(tensors, name, current.dtype, current.shape)
        if current.ndim:
            getattr(struct, name)[...] = saved
        else:
            setattr(struct, name, saved.item())
