"""The integer dot product: the only arithmetic that differs by CPU.

Each form adds to 16 int32 sums the products of four input codes with four weights apiece. Codes and
weights lie in -127 to 127, and every form is exact over that range.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from tickcast.engine.cpu import PATH
from tickcast.engine.rows import address
from tickcast.engine.vector import INT, INTS, LANES, assemble, call, shuffle, splat

QUAD = 4  # codes multiplied into a sum at a time: the bytes of one lane

# VNNI takes one side unsigned, so codes are stored plus 128, and the sums start at -128 * sum(weights).
ZERO_POINT = 128 if PATH.endswith("vnni") else 0


def _bytes(builder: Any, lanes: Any) -> Any:
    return builder.bitcast(lanes, ir.VectorType(ir.IntType(8), QUAD * lanes.type.count))


def _instruction(name: str) -> Callable[..., Any]:
    return lambda builder, sums, codes, weights: call(builder, name, sums.type, sums, codes, weights)


def _avx2(builder: Any, sums: Any, codes: Any, weights: Any) -> Any:
    # vpmaddubsw saturates at 16 bits. With the codes' signs moved onto the weights, a pair of products
    # is at most 2 * 127 * 127, which fits; codes stored plus 128 would not.
    shorts = ir.VectorType(ir.IntType(16), 16)
    sizes = call(builder, "llvm.abs.v32i8", codes.type, codes, ir.IntType(1)(0))
    signed = call(builder, "llvm.x86.avx2.psign.b", codes.type, weights, codes)
    pairs = call(builder, "llvm.x86.avx2.pmadd.ub.sw", shorts, sizes, signed)
    return builder.add(sums, call(builder, "llvm.x86.avx2.pmadd.wd", sums.type, pairs, shorts([1] * 16)))


def _portable(builder: Any, sums: Any, codes: Any, weights: Any) -> Any:
    # Even and odd bytes are widened in place by shifts, which every vector unit has.
    shorts = ir.VectorType(ir.IntType(16), 2 * sums.type.count)
    byte, half = shorts([8] * shorts.count), sums.type([16] * sums.type.count)
    both = [builder.bitcast(side, shorts) for side in (codes, weights)]
    even = builder.mul(*(builder.ashr(builder.shl(side, byte), byte) for side in both))
    odd = builder.mul(*(builder.ashr(side, byte) for side in both))
    pairs = builder.bitcast(builder.add(even, odd), sums.type)
    quads = builder.add(builder.ashr(builder.shl(pairs, half), half), builder.ashr(pairs, half))
    return builder.add(sums, quads)


_FORMS = {  # the lanes of one register, and its dot product
    "avx512-vnni": (16, _instruction("llvm.x86.avx512.vpdpbusd.512")),
    "avx-vnni": (8, _instruction("llvm.x86.avx512.vpdpbusd.256")),
    "avx2": (8, _avx2),
    "arm-dotprod": (4, _instruction("llvm.aarch64.neon.sdot.v4i32.v16i8")),
    "portable": (4, _portable),
}


def emit_dot(builder: Any, path: str, sums: Any, quad: Any, weights: Any) -> Any:
    """`sums` plus the four codes in the int32 `quad` times each lane's four weights, as `path` does it."""
    lanes, form = _FORMS[path]
    codes = _bytes(builder, splat(builder, quad, lanes))
    parts = []
    for start in range(0, LANES, lanes):
        own_sums, own_weights = (shuffle(builder, x, range(start, start + lanes)) for x in (sums, weights))
        parts.append(form(builder, own_sums, codes, _bytes(builder, own_weights)))
    while len(parts) > 1:
        pairs = zip(parts[::2], parts[1::2], strict=True)
        parts = [shuffle(builder, low, range(2 * low.type.count), high) for low, high in pairs]
    return parts[0]


@intrinsic
def dot(_: Any, sums: Any, codes: Any, column: Any, weights: Any) -> Any:
    """`sums` plus the quad at `column` of each row of `codes` times a quad of `weights` for each lane."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        before, source, at, start = values
        quads = [builder.load(address(builder, source, row, at, INT)) for row in range(sums.rows)]
        first = builder.bitcast(start, INTS.as_pointer())
        groups = [builder.load(builder.gep(first, [INT(i)]), align=64) for i in range(sums.groups)]

        def part(row: int, group: int) -> Any:
            own = builder.bitcast(builder.extract_value(before, row * sums.groups + group), INTS)
            return emit_dot(builder, PATH, own, quads[row], groups[group])

        return assemble(builder, sums, part)

    return sums(sums, codes, types.int64, weights), emit
