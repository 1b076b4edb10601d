"""Decorators for compiled code.

Nothing here allocates or uses `fastmath`, which would let bits vary and make `isnan` false.
"""

import functools
import sys
import threading
from collections.abc import Callable
from typing import Any, cast, get_type_hints

from llvmlite import ir
from numba import njit, types
from numba.core import cgutils, event
from numba.extending import intrinsic

from tickcast.compiled.cache import disk_cache
from tickcast.compiled.deferred import Deferred
from tickcast.compiled.struct import Code, numba_type

_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
_INNER = {"nopython": True, "no_cpython_wrapper": True, **_OPTIONS}


def kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile a function that only other compiled code calls."""
    return cast(F, Deferred(function, forceinline=False, **_INNER))


def inline[F: Callable[..., Any]](function: F) -> F:
    """Like `kernel`, and always inlined."""
    return cast(F, Deferred(function, forceinline=True, **_INNER))


class _Announcer(event.Listener):
    """Says once that a compile has begun: a silent wait looks like a hang."""

    announced = False

    def on_start(self, _: Any) -> None:
        if not self.announced:
            self.announced = True
            print("tickcast: compiling for this CPU; later runs load the result", file=sys.stderr)

    def on_end(self, _: Any) -> None:
        pass


_announcer = _Announcer()
_compiling = threading.Lock()


class entry(Code):
    """A function that Python calls: compiled on first use, cached on disk, run without the GIL.

    Its one signature comes from its annotations. Pass a struct as its `.address`, and a contiguous
    array, or None, for an array alias. Nothing checks either.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.dispatcher = njit(nogil=True, **_OPTIONS)(function)  # one, however many threads ask first

    @functools.cached_property
    def signature(self) -> Any:
        """Numba's types of the arguments and the result."""
        *arguments, result = map(numba_type, get_type_hints(self.function).values())
        return result(*arguments)

    @functools.cached_property
    def native(self) -> Callable[..., Any]:
        """The compiled function itself, past Numba's dispatch: hot paths keep hold of this."""
        with _compiling, event.install_listener("numba:compile", _announcer):
            self.dispatcher._cache = disk_cache(self.function)
            return self.dispatcher.compile(self.signature)

    @functools.cached_property
    def address(self) -> int:  # type: ignore[override]
        """Where the machine code starts, for `call_at`."""
        self.native  # noqa: B018
        (result,) = self.dispatcher.overloads.values()
        return result.library.get_pointer_to_function(result.fndesc.llvm_func_name)

    def __call__(self, *arguments: Any) -> Any:
        return self.native(*arguments)


def call_at(callee: entry) -> Any:
    """`call(address, arguments)`: from compiled code, run `callee` without compiling it into the caller."""

    @intrinsic
    def call(_: Any, address: Any, arguments: Any) -> Any:
        result, kinds = callee.signature.return_type, callee.signature.args

        def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
            convention = context.call_conv
            function = builder.inttoptr(values[0], convention.get_function_type(result, kinds).as_pointer())
            given = cgutils.unpack_tuple(builder, values[1])
            status, value = convention.call_function(builder, function, result, kinds, given)
            with cgutils.if_unlikely(builder, status.is_error):
                convention.return_status_propagate(builder, status)
            return value

        return result(types.intp, types.Tuple(kinds)), emit

    return call


@intrinsic
def call_back(_: Any, address: Any, first: Any, second: Any) -> Any:
    """From compiled code, run the C function `void f(int64_t, int64_t)` at `address`."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [ir.IntType(64)] * 2)
        builder.call(builder.inttoptr(values[0], kind.as_pointer()), values[1:])

    return types.void(types.intp, types.int64, types.int64), emit
