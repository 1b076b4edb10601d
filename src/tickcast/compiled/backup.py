"""A copy of running state that compiled code can make and go back to, without allocating."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from tickcast.compiled.jit import entry, kernel
from tickcast.compiled.struct import I32, I64, Struct, shifted


class Backup(Struct):
    """Some arrays, as 4-byte words, and room for a copy of them all."""

    count: int
    parts: list[I32]
    words: I64  # [part]
    copy: I32

    @classmethod
    def of(cls, arrays: Sequence[NDArray[Any]]) -> Backup:
        """A backup of these contiguous arrays, which holds nothing yet."""
        words = np.array([array.nbytes // 4 for array in arrays], np.int64)
        return cls(count=len(arrays), parts=arrays, words=words, copy=np.empty(words.sum(), np.int32))


@intrinsic
def _copy(_: Any, target: Any, source: Any, count: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
        cgutils.raw_memcpy(builder, *values, 4)

    return types.void(target, source, types.intp), emit


@kernel
def transfer(backup: Backup, copy: I32, saving: bool) -> None:
    """Write the arrays into `copy` if `saving`, and else set them from it."""
    for k in range(backup.count):
        part, words = backup.parts[k], backup.words[k]
        _copy(copy if saving else part, part if saving else copy, words)
        copy = shifted(copy, words)


@entry
def transfer_state(backup: Backup, copy: I32, saving: bool) -> None:
    """`transfer`, for Python."""
    transfer(backup, copy, saving)
