"""Any `nn.LSTM` without projections, in INT8."""

import functools
import threading
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tickcast.compiled.struct import F32
from tickcast.engine.checks import as_floats
from tickcast.engine.memory import Arena
from tickcast.engine.packing import Packer
from tickcast.engine.planning import new_lstm_states
from tickcast.engine.products import quantized_width
from tickcast.engine.quantize import quantize_tensors
from tickcast.engine.stack import PROGRESS, Blocks, Call, Stack, run_stack
from tickcast.engine.sync import WORDS_APART
from tickcast.engine.threads import offer, threads_for
from tickcast.errors import ConfigError, InputError

MAX_WIDTH = 65_536  # keeps the 32-bit sums exact
_BLOCK_ROWS = 30
_BLOCK_SERIES = 6
_FOLLOWING_ROWS = 6  # in a block that the next layer waits for, on another thread
_THREAD_WORK = 8_000_000  # multiply-adds that make a second thread worth waking

_calls = np.zeros(WORDS_APART, np.int64)  # what idle helpers watch


@functools.lru_cache(256)
def _plan(batch: int, length: int, layers: int, threads: int) -> Call:
    """Blocks as large as leave a task for every thread."""
    blocks = -(-threads // layers)
    series = min(_BLOCK_SERIES, -(-batch // blocks))
    rows = _FOLLOWING_ROWS if -(-batch // series) < threads else _BLOCK_ROWS
    return Call(batch=batch, length=length, block_series=series, block_steps=max(1, rows // series))


class Int8LSTM:
    """An LSTM with INT8 weights, and NumPy arrays in and out. `from_torch` makes one.

    Activations are quantized row by row, and cell states stay in FP32. A sequence's result has the same
    bits at any batch size and thread count. Threads may share one.
    """

    def __init__(self, tensors: Mapping[str, NDArray[Any]], batch_first: bool) -> None:
        self.tensors, self.batch_first = dict(tensors), batch_first
        self.input_size, self.hidden_size = (tensors[f"weight_{part}_l0"].shape[1] for part in ("ih", "hh"))
        self.bidirectional = "weight_ih_l0_reverse" in tensors
        suffixes = ["", "_reverse"][: 1 + self.bidirectional]
        self.num_layers = sum(name.startswith("bias") for name in tensors) // len(suffixes)
        self._width = len(suffixes) * self.hidden_size
        if max(self.input_size, self._width) > MAX_WIDTH:
            raise ConfigError(f"an LSTM's inputs and outputs may be at most {MAX_WIDTH:,} wide")
        packer = Packer(self.tensors)
        self._layers = [
            packer.lstm(f"{{}}_l{level}{suffix}", self._width if level else self.input_size, self.hidden_size)
            for level in range(self.num_layers)
            for suffix in suffixes
        ]
        self._stack = Stack(
            inputs=self.input_size,
            hidden=self.hidden_size,
            depth=self.num_layers,
            directions=len(suffixes),
            batch_first=batch_first,
            layers=self._layers,
        )
        self.nbytes = packer.arena.nbytes  # all that the kernels read: weights, scales, offsets and biases
        self._local = threading.local()

    def __reduce__(self) -> Any:
        return type(self), (self.tensors, self.batch_first)

    @classmethod
    def from_torch(cls, lstm: Any, per_channel: bool = True) -> Int8LSTM:
        """Quantize an `nn.LSTM`, with a scale for each output of a matrix, or else one for all of it."""
        if getattr(lstm, "mode", None) != "LSTM":
            raise ConfigError(f"from_torch takes a torch.nn.LSTM, not {type(lstm).__name__}")
        if lstm.proj_size:
            raise ConfigError("an LSTM with projections (proj_size) is not supported")
        weights = {}
        for level in range(lstm.num_layers):
            for suffix in ["", "_reverse"][: 1 + lstm.bidirectional]:
                for part in ("weight_ih", "weight_hh", "bias_ih", "bias_hh"):
                    name = f"{part}_l{level}{suffix}"
                    absent = part.startswith("bias") and not lstm.bias
                    x = (
                        np.zeros(4 * lstm.hidden_size)
                        if absent
                        else getattr(lstm, name).detach().float().cpu().numpy()
                    )
                    weights[name] = x
        return cls(quantize_tensors(weights, per_channel), lstm.batch_first)

    def __call__(self, x: ArrayLike, state: tuple[ArrayLike, ArrayLike] | None = None) -> F32:
        """The last layer's output at every step of `x`: [B,T,:], or [T,B,:] if it is not `batch_first`."""
        return self._run(self._checked(x), None) if state is None else self.run(x, state)[0]

    forward = __call__

    def run(
        self, x: ArrayLike, state: tuple[ArrayLike, ArrayLike] | None = None
    ) -> tuple[F32, tuple[F32, F32]]:
        """`output, (hidden, cell)` as `nn.LSTM` gives them, from `state = (hidden, cell)` or from zeros."""
        x = self._checked(x)
        sizes = {
            "layers": len(self._layers),
            "batch": x.shape[1 - self.batch_first],
            "hidden": self.hidden_size,
        }
        both = np.zeros((2, *sizes.values()), np.float32)
        if state is not None:
            if not isinstance(state, tuple | list) or len(state) != 2:
                raise InputError("state must be the pair (hidden, cell)")
            both[0], both[1] = (as_floats("state", part, **sizes) for part in state)
            if not np.isfinite(both).all():
                raise InputError("state must be finite: it holds NaN or Inf")
        return self._run(x, both), (both[0], both[1])

    def _checked(self, x: ArrayLike) -> F32:
        if self.batch_first:
            x = as_floats("x", x, batch=None, steps=None, width=self.input_size)
        else:
            x = as_floats("x", x, steps=None, batch=None, width=self.input_size)
        if not x.size:
            raise InputError(f"x is empty: its shape is {list(x.shape)}")
        return x

    def _run(self, x: F32, state: F32 | None) -> F32:
        outer, inner, _ = x.shape
        threads = threads_for(outer * inner * self.nbytes, _THREAD_WORK)
        batch, length = (outer, inner) if self.batch_first else (inner, outer)
        call = _plan(batch, length, 2 if self.bidirectional else self.num_layers, threads)
        out = np.empty((outer, inner, self._width), np.float32)
        spare = np.empty_like(out) if self.bidirectional and self.num_layers > 1 else out
        board = np.zeros(PROGRESS + batch * len(self._layers), np.int64)
        job = call, board, x, out, spare, state, _calls if threads > 1 else None
        if threads > 1:
            offer([functools.partial(self._take_tasks, *job, True)] * (threads - 1))
        if not self._take_tasks(*job, False):
            raise InputError("x must be finite: it holds NaN or Inf")
        return out

    def _take_tasks(self, call: Call, *job: Any) -> bool:
        if not hasattr(self._local, "blocks"):
            arena, layer = Arena(), self._layers[0]
            self._local.blocks = Blocks(
                inputs=arena.buffer(_BLOCK_ROWS, quantized_width(max(self.input_size, self._width))),
                carried=new_lstm_states(arena, layer, _BLOCK_SERIES),
                states=new_lstm_states(arena, layer, _BLOCK_ROWS),
                gates=arena.buffer(_BLOCK_ROWS, layer.input.outputs),
                zeros=arena.zeros((layer.width,)),
            )
        return run_stack.native(self._stack.address, call.address, self._local.blocks.address, *job)
