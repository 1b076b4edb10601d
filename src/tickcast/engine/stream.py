"""A series that the INT8 network follows row by row, alone or in a batch."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tickcast.compiled.struct import F32, addresses
from tickcast.config import TFTConfig
from tickcast.engine.advance import Engine, advance
from tickcast.engine.checks import as_buffer, as_floats, as_output, fits
from tickcast.engine.embedded import STREAM_TYPE, Handle
from tickcast.engine.planning import new_state
from tickcast.engine.threads import shares, threads_for, together
from tickcast.engine.workspace import State
from tickcast.errors import InputError, ModelError
from tickcast.files import Tensors, checked

_THREAD_WORK = 30_000_000  # multiply-adds, about 100 µs, that make a second thread worth waking
_MAX_SEEN = 1 << 62
_MAX_STATE = 1e15  # far beyond any real state, and too small for its square to overflow


class Shapes(NamedTuple):
    """Of a step's arrays."""

    row: tuple[int]
    future: tuple[int, int]
    out: tuple[int, int]


class Runner:
    """An engine, with what a row and an origin cost on it."""

    def __init__(self, config: TFTConfig, engine: Engine) -> None:
        self.config, self.engine = config, engine
        steps = config.prediction_horizon
        self.shapes = Shapes(
            (config.num_historical_features,),
            (steps, config.num_known_features),
            (steps, config.num_outputs),
        )
        # In multiply-adds, roughly. The margins stand for the work between the products.
        hidden, gates = config.hidden_dim + 32, 8 * config.num_layers
        self.row_cost = hidden * (gates * hidden + 7 * config.num_historical_features)
        step = hidden * ((gates + 9) * hidden + 8 * config.num_known_features + 4 * config.lookback)
        self.origin_cost = steps * step

    def threads(self, rows: int, origins: int) -> int:
        """How many threads pay for this much work."""
        return threads_for(rows * self.row_cost + origins * self.origin_cost, _THREAD_WORK)


class Stream:
    """One series, with its state carried from row to row.

    Separate streams are safe on separate threads. A call that is refused leaves the state as it was.
    A stream may be passed to a Numba function, which can call `step` and `forecast` with an `out`.
    """

    _numba_type_ = STREAM_TYPE

    def __init__(self, runner: Runner, static: F32 | None) -> None:
        self._runner, c = runner, runner.config
        self._state = new_state(runner.engine.network)
        self._states = addresses([self._state])
        self._row = {"width": c.num_historical_features}
        self._future = {"horizon": c.prediction_horizon, "width": c.num_known_features}
        self._out = {"horizon": c.prediction_horizon, "outputs": c.num_outputs}
        advance(runner.engine.address, self._states, 1, static, None, 0, None, 0, None, None)
        self._advance = partial(advance.native, runner.engine.address, self._states, 1, None)
        self._handle = Handle(code=advance.address, engine=runner.engine, states=[self._state])
        self._handle_address = self._handle.address

    def __copy__(self) -> Stream:
        """A stream that goes on from the same state by itself, on the same network."""
        twin = Stream(self._runner, None)
        _copy_state(self._state, twin._state)
        return twin

    def __deepcopy__(self, _: Any) -> Stream:
        return self.__copy__()

    @property
    def seen(self) -> int:
        """How many rows the stream has taken."""
        return self._state.memory.seen

    def step(self, row: ArrayLike, future: ArrayLike, out: F32 | None = None) -> F32:
        """Take `row[F]`, and return the quantiles [H,Q] after it, given `future[H,K]`."""
        shapes = self._runner.shapes
        if not (fits(row, shapes.row) and fits(future, shapes.future)):
            row, future = as_floats("row", row, **self._row), as_floats("future", future, **self._future)
        if out is None:
            out = np.empty(shapes.out, np.float32)
        elif not fits(out, shapes.out):
            as_output(out, **self._out)
        self._advance(row, 1, future, 1, out, None)
        return out

    def forecast(self, future: ArrayLike, out: F32 | None = None) -> F32:
        """The quantiles [H,Q] that the last step would have given with `future[H,K]`. No state changes."""
        shapes = self._runner.shapes
        if not fits(future, shapes.future):
            future = as_floats("future", future, **self._future)
        if out is None:
            out = np.empty(shapes.out, np.float32)
        elif not fits(out, shapes.out):
            as_output(out, **self._out)
        self._advance(None, 0, future, 1, out, None)
        return out

    def bind(self, row: F32, future: F32, out: F32) -> Callable[[], object]:
        """The cheapest call that does `step(row, future, out)` on whatever these arrays then hold."""
        row, future = as_buffer("row", row, **self._row), as_buffer("future", future, **self._future)
        out = as_output(as_buffer("out", out, **self._out), **self._out)
        # Views, so that nobody can resize the arrays from under the call.
        call = partial(self._advance, row.view(), 1, future.view(), 1, out.view(), None)
        vars(call)["stream"] = self  # the call holds only addresses of the state and the weights
        return call

    def run(self, historical: ArrayLike, future: ArrayLike, out: F32 | None = None) -> F32:
        """Take the rows `historical[n,F]`, and return the quantiles [m,H,Q] after each of the last m.

        `future` is [m,H,K], and m may be 0. The results and the state are those of n steps.
        """
        past = as_floats("historical", historical, rows=None, **self._row)
        ahead = as_floats("future", future, origins=None, **self._future)
        if len(ahead) > len(past):
            raise InputError(f"future has {len(ahead)} origins, but historical has only {len(past)} rows")
        out = as_output(out, origins=len(ahead), **self._out)
        threads = self._runner.threads(0, len(ahead) // 2)
        if threads == 1:
            self._advance(past, len(past), ahead, len(ahead), out, None)
        else:
            self._run_together(threads, past, ahead, out)
        return out

    def _run_together(self, threads: int, historical: F32, future: F32, out: F32) -> None:
        # Each thread encodes from the start on a copy of the state, which is cheap, and decodes its own
        # share of the origins. Later shares are smaller, by the rows that they have to encode first.
        runner, plain = self._runner, len(historical) - len(future)
        shrink = runner.origin_cost / (runner.origin_cost + runner.row_cost)
        ends = [round(len(future) * (1 - shrink**i) / (1 - shrink**threads)) for i in range(threads + 1)]
        copies = [new_state(runner.engine.network) for _ in range(threads)]

        def share(state: State, start: int, end: int) -> None:
            _copy_state(self._state, state)
            given = historical, plain + end, future[start:], end - start, out[start:]
            advance(runner.engine.address, addresses([state]), 1, None, *given, None)

        together([partial(share, copy, *part) for copy, part in zip(copies, pairwise(ends), strict=True)])
        _copy_state(copies[-1], self._state)

    def _arrays(self) -> dict[str, F32]:
        """Views of the state, without the padding."""
        c, state = self._runner.config, self._state
        return {
            "contexts": state.contexts[:, : c.hidden_dim],
            "hidden": state.hidden[:, : c.hidden_dim],
            "cell": state.cell[:, : c.hidden_dim],
            "keys": state.memory.keys[: c.num_heads * c.head_dim, : c.lookback],
            "values": state.memory.values[:, : c.head_dim],
        }

    def state(self) -> Tensors:
        """A copy of all that the stream knows, its static inputs' contexts included."""
        return {"seen": np.array([self.seen])} | {name: x.copy() for name, x in self._arrays().items()}

    def restore(self, state: Mapping[str, NDArray[Any]]) -> None:
        """Go on from what `state()` returned. It is checked in full before anything changes."""
        arrays = self._arrays()
        values = {name: checked(state, name, np.float32, x.shape) for name, x in arrays.items()}
        seen = int(checked(state, "seen", np.int64, (1,))[0])
        if not 0 <= seen < _MAX_SEEN or any(np.abs(x).max() > _MAX_STATE for x in values.values()):
            raise ModelError("the stream's state is damaged: it holds a value that is out of range")
        for name, x in arrays.items():
            x[...] = values[name]
        self._state.memory.seen = seen


def _copy_state(source: State, target: State) -> None:
    target.floats[:] = source.floats
    target.memory.seen = source.memory.seen


class StreamBatch:
    """Streams that step together, and so share each pass over the weights. Each can still step alone."""

    def __init__(self, runner: Runner, streams: Sequence[Stream]) -> None:
        self.streams, self._runner = tuple(streams), runner
        if not all(isinstance(stream, Stream) and stream._runner is runner for stream in self.streams):
            raise InputError("a batch takes streams of its own network only")
        if len(set(self.streams)) < len(self.streams):
            raise InputError("a stream is in the batch twice")
        self._states = addresses(stream._state for stream in self.streams)

    def step(self, rows: ArrayLike, future: ArrayLike, out: F32 | None = None) -> F32:
        """Step stream i on `rows[i]` and `future[i]`, and return [streams,H,Q]. All step, or none."""
        c, count, steps = self._runner.config, len(self.streams), self._runner.config.prediction_horizon
        past = as_floats("rows", rows, streams=count, width=c.num_historical_features)
        ahead = as_floats("future", future, streams=count, horizon=steps, width=c.num_known_features)
        result = as_output(out, streams=count, horizon=steps, outputs=c.num_outputs)
        engine, threads = self._runner.engine.address, self._runner.threads(count, count)

        def share(start: int, end: int) -> None:
            given = past[start:], 1, ahead[start:], 1, result[start:]
            advance(engine, self._states[start:], end - start, None, *given, None)

        if threads == 1:
            share(0, count)
        else:
            advance(engine, None, count, None, past, 1, ahead, 1, None, None)  # only checks
            together([partial(share, *part) for part in shares(count, threads)])
        return result
