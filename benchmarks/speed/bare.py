"""The CPU's integer dot product alone in a loop: the most that a runtime built on it can do."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import njit, types
from numba.extending import intrinsic

from benchmarks.speed.race import Call
from tickcast.engine.cpu import PATH

_SUMS = 10  # registers, so that no instruction waits for another
_LOOPS = {  # the loop's name, its instructions for the sum in register {0}, and their multiply-adds
    "avx512-vnni": ("Bare `vpdpbusd` loop", "vpdpbusd %zmm13, %zmm14, %zmm{0};", 64),
    "avx2": (
        "Bare `vpmaddubsw`, `vpmaddwd`, `vpaddd` loop",
        "vpmaddubsw %ymm13, %ymm14, %ymm12; vpmaddwd %ymm15, %ymm12, %ymm12;vpaddd %ymm12, %ymm{0}, %ymm{0};",
        32,
    ),
}


def bare_loop(multiply_adds: int) -> dict[str, Call]:
    """A contender that does only this many multiply-adds, on registers. There is none off x86."""
    if PATH not in _LOOPS:
        return {}
    name, instructions, each = _LOOPS[PATH]
    binding.initialize_native_asmparser()

    @intrinsic
    def one_round(_: Any) -> Any:
        def emit(context: Any, builder: Any, *_: Any) -> None:
            text, used = "".join(map(instructions.format, range(_SUMS))), [f"~{{xmm{i}}}" for i in range(16)]
            builder.asm(ir.FunctionType(ir.VoidType(), []), text, ",".join(used), [], side_effect=True)

        return types.void(), emit

    @njit("void(int64)")
    def loop(rounds: int) -> None:
        for _ in range(rounds):
            one_round()

    return {name: lambda *_: loop(multiply_adds // (_SUMS * each))}


def count_weights(tensors: Mapping[str, np.ndarray], *layers: str) -> int:
    """The INT8 weights whose names start with one of `layers`: the multiply-adds of a row through them.

    A context's projection is left out, since it runs once for a series.
    """
    own = (x for name, x in tensors.items() if name.startswith(layers) and ".context." not in name)
    return sum(x.size for x in own if x.dtype == np.int8)
