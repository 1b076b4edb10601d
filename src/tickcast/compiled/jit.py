"""Decorators for compiled code.

Nothing here allocates or uses `fastmath`, which would let bits vary and make `isnan` false.
"""

import functools
import sys
import threading
from collections.abc import Callable
from typing import Any, TypeVar, get_type_hints

from numba import njit
from numba.core import event

from tickcast.compiled.cache import disk_cache
from tickcast.compiled.struct import numba_type

_Function = TypeVar("_Function", bound=Callable[..., Any])
_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}


def kernel(function: _Function) -> _Function:
    """Compile a function that only other compiled code calls."""
    return njit(no_cpython_wrapper=True, **_OPTIONS)(function)


def inline(function: _Function) -> _Function:
    """Like `kernel`, and always inlined."""
    return njit(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)(function)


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


class entry:
    """A function that Python calls: compiled on first use, cached on disk, run without the GIL.

    Its one signature comes from its annotations. Pass a struct as its `.address`; nothing checks it.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    @functools.cached_property
    def native(self) -> Callable[..., Any]:
        """The compiled function itself, past Numba's dispatch: hot paths keep hold of this."""
        *arguments, result = map(numba_type, get_type_hints(self.function).values())
        self.dispatcher = njit(nogil=True, **_OPTIONS)(self.function)
        with _compiling, event.install_listener("numba:compile", _announcer):
            self.dispatcher._cache = disk_cache(self.function)
            return self.dispatcher.compile(result(*arguments))

    def __call__(self, *arguments: Any) -> Any:
        return self.native(*arguments)
