"""Memory for weights and working buffers, aligned for vector loads."""

import contextlib
import math
import mmap
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tickcast.engine.rows import Buffer
from tickcast.engine.vector import LANES, padded

_LINE = 64
_HUGE_PAGE = 2 << 20
_SMALL = 256 << 10


class Arena:
    """Hands out zeroed arrays that lie side by side. Pages that nothing touches cost nothing.

    Large weights go on huge pages, where the system has them. They then spread evenly over the L2
    cache; on small pages some of its sets overflow long before it is full.
    """

    def __init__(self, weight_bytes: int = 0) -> None:
        self._huge = weight_bytes > _SMALL
        self._free = np.empty(0, np.uint8)
        self.nbytes = 0

    def zeros(self, shape: tuple[int, ...], dtype: Any = np.float32) -> NDArray[Any]:
        """A new array, which starts on a cache line."""
        size = math.prod(shape) * np.dtype(dtype).itemsize
        if size > len(self._free):
            self._free = self._block(size)
        array, self._free = self._free[:size], self._free[padded(size, _LINE) :]
        self.nbytes += size
        return array.view(dtype).reshape(shape)

    def keep(self, values: NDArray[Any], dtype: Any = np.float32) -> NDArray[Any]:
        """A copy of `values`."""
        array = self.zeros(values.shape, dtype)
        array[...] = values
        return array

    def keep_padded(self, values: NDArray[Any], fill: float = 0.0) -> NDArray[np.float32]:
        """A copy of `values`, whose last axis is padded to whole groups of lanes with `fill`."""
        width = values.shape[-1]
        array = self.zeros((*values.shape[:-1], padded(max(1, width))))
        array[..., :width], array[..., width:] = values, fill
        return array

    def buffer(self, rows: int, width: int) -> Buffer:
        """A matrix whose stride is an odd number of cache lines, so that its rows share no cache sets."""
        stride = padded(width) | LANES
        return Buffer(data=self.zeros((rows, stride)), stride=stride)

    def _block(self, size: int) -> NDArray[np.uint8]:
        unit = _HUGE_PAGE if self._huge else _SMALL
        # Private, so that a forked process has working memory of its own.
        pages = mmap.mmap(-1, padded(size, unit) + self._huge * unit, access=mmap.ACCESS_COPY)
        block = np.frombuffer(pages, np.uint8)
        if not self._huge:
            return block
        with contextlib.suppress(AttributeError, OSError):  # only Linux takes this advice
            pages.madvise(mmap.MADV_HUGEPAGE)
        return block[-block.ctypes.data % unit :][: padded(size, unit)]
