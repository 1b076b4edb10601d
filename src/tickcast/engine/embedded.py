"""`stream.step(row, future, out)` and `stream.forecast(future, out)` inside a user's own Numba function.

The engine is called by its address, so the user's function compiles without it.
"""

from typing import Any

from numba import types
from numba.core.errors import TypingError
from numba.extending import intrinsic, models, overload_method, register_model, unbox

from tickcast.compiled.jit import call_at, inline
from tickcast.compiled.struct import F32, Struct
from tickcast.engine.advance import Engine, advance
from tickcast.engine.workspace import State
from tickcast.errors import InputError

_FLOATS = types.CPointer(types.float32)
_advance_at = call_at(advance)


class Handle(Struct):
    """What compiled code needs to step a stream."""

    code: int  # the address of `advance`
    engine: Engine
    states: list[State]  # just one


class _StreamType(types.Type):
    pass


STREAM_TYPE = _StreamType("tickcast.Stream")
register_model(_StreamType)(models.OpaqueModel)


@unbox(_StreamType)
def _from_stream(kind: Any, stream: Any, c: Any) -> Any:
    address = c.pyapi.object_getattr_string(stream, "_handle_address")  # every stream has one
    handle = c.unbox(Handle.numba_type, address)
    c.pyapi.decref(address)
    return handle


@intrinsic
def _handle(_: Any, stream: Any) -> Any:
    return Handle.numba_type(stream), lambda context, builder, _, values: values[0]


@intrinsic
def _data(_: Any, array: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        if array == types.none:
            return context.get_constant_null(_FLOATS)
        return context.make_array(array)(context, builder, values[0]).data

    return _FLOATS(array), emit


def _check_type(name: str, kind: Any, axes: int) -> None:
    array = isinstance(kind, types.Array) and (kind.mutable or name != "out")
    if not array or (kind.dtype, kind.ndim, kind.layout) != (types.float32, axes, "C"):
        raise TypingError(f"{name} must be a contiguous {axes}-D float32 array, not {kind}")


@inline
def _advance(handle: Handle, row: F32, length: int, future: Any, out: Any) -> None:
    net, none = handle.engine.network, _data(None)
    if future.shape != (net.head.horizon, net.known.inputs.columns):
        raise InputError("future must have the shape [horizon, known inputs]")
    if out.shape != (net.head.horizon, net.head.outputs):
        raise InputError("out must have the shape [horizon, outputs]")
    given = handle.engine, handle.states, 1, none, row, length, _data(future), 1, _data(out), none
    _advance_at(handle.code, given)


@overload_method(_StreamType, "step")
def _step(stream: Any, row: Any, future: Any, out: Any) -> Any:
    for name, kind, axes in (("row", row, 1), ("future", future, 2), ("out", out, 2)):
        _check_type(name, kind, axes)

    def step(stream: Any, row: Any, future: Any, out: Any) -> None:
        handle = _handle(stream)
        if len(row) != handle.engine.network.historical.inputs.columns:
            raise InputError("row must have the shape [historical inputs]")
        _advance(handle, _data(row), 1, future, out)

    return step


@overload_method(_StreamType, "forecast")
def _forecast(stream: Any, future: Any, out: Any) -> Any:
    for name, kind in (("future", future), ("out", out)):
        _check_type(name, kind, 2)

    def forecast(stream: Any, future: Any, out: Any) -> None:
        _advance(_handle(stream), _data(None), 0, future, out)

    return forecast
