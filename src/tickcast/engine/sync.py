"""Atomic operations for compiled code, on the words of an int64 array."""

import sys
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from tickcast.engine.vector import call

WORDS_APART = 16  # keeps two words off each other's cache lines

_WORDS = types.CPointer(types.int64)


@intrinsic
def read(_: Any, words: Any, index: Any) -> Any:
    """A word. All that its writer stored before it is visible afterwards."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.load_atomic(builder.gep(values[0], [values[1]]), "acquire", 8)

    return types.int64(_WORDS, types.int64), emit


@intrinsic
def write(_: Any, words: Any, index: Any, value: Any) -> Any:
    """Set a word, after all earlier stores."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
        builder.store_atomic(values[2], builder.gep(values[0], [values[1]]), "release", 8)

    return types.void(_WORDS, types.int64, types.int64), emit


@intrinsic
def increment(_: Any, words: Any, index: Any) -> Any:
    """Add 1 to a word, and return what it held."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.atomic_rmw("add", builder.gep(values[0], [values[1]]), ir.IntType(64)(1), "acq_rel")

    return types.int64(_WORDS, types.int64), emit


@intrinsic
def thread_id(_: Any) -> Any:
    """A number that differs between threads, from the C library."""
    name = "GetCurrentThreadId" if sys.platform == "win32" else "pthread_self"
    return types.uint32(), lambda context, builder, *_: call(builder, name, ir.IntType(32))


@intrinsic
def give_way(_: Any) -> Any:
    """Let another thread have this core, if one wants it."""
    name = "SwitchToThread" if sys.platform == "win32" else "sched_yield"
    return types.int32(), lambda context, builder, *_: call(builder, name, ir.IntType(32))
