"""The integer dot product: the only arithmetic that differs by CPU.

Each form adds to 16 int32 sums the products of one or two quads of input codes with their weights.
Weights lie in -127 to 127, and codes as `coding` says. Every form is exact on the weights that
`fit_weights` gives.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from tickcast.engine.cpu import PATH
from tickcast.engine.rows import address
from tickcast.engine.tiles import MAX_SUMS, STRIP
from tickcast.engine.vector import INT, INTS, LANES, assemble, call, shuffle, splat

QUAD = 4  # codes multiplied into a sum by one instruction: the bytes of one lane

# AVX2 is half as fast again on 7-bit codes. They double the rounding error, which is worth it only in
# layers with more inputs than this: the time of a narrower one lies mostly between its products.
_FULL_PRECISION = 64
_HAS_7_BITS = PATH == "avx2"
_ZERO_POINT = 128 if PATH.endswith("vnni") else 0


def coding(inputs: int) -> tuple[int, int]:
    """The largest code of a row of `inputs` activations, and the zero point that is added to each.

    x86 takes one side unsigned. Sums start at -zero_point * sum(weights), which takes it out again.
    """
    return (63, 64) if _HAS_7_BITS and inputs > _FULL_PRECISION else (127, _ZERO_POINT)


def fit_weights(codes: NDArray[Any], scales: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """`codes[outputs, inputs]` and their `scales`, with any output rounded anew that could overflow.

    On 7-bit codes, four weights share a 16-bit sum: a pair from each of two quads. Those of one sign may
    add up to 258.
    """
    if not (_HAS_7_BITS and codes.shape[1] > _FULL_PRECISION):
        return codes, scales
    room = np.iinfo(np.int16).max // sum(coding(codes.shape[1]))
    shared = np.pad(codes, [(0, 0), (0, -codes.shape[1] % (2 * QUAD))]).reshape(len(codes), -1, 2, 2, 2)
    load = np.maximum(*((sign * shared).clip(0).sum((2, 4), np.int32).max((1, 2)) for sign in (1, -1)))
    # Rounding four weights can add 2 to their sum.
    shrink = np.where(load > room, (room - 2) / load.clip(1), 1).astype(np.float32)
    return np.rint(codes * shrink[:, None]).astype(np.int8), scales / shrink


def _bytes(builder: Any, lanes: Any) -> Any:
    return builder.bitcast(lanes, ir.VectorType(ir.IntType(8), QUAD * lanes.type.count))


def _instruction(name: str) -> Callable[..., Any]:
    def form(builder: Any, sums: Any, operands: Any) -> Any:
        for codes, weights in operands:
            sums = call(builder, name, sums.type, sums, codes, weights)
        return sums

    return form


def _pairs(builder: Any, codes: Any, weights: Any) -> Any:
    return call(builder, "llvm.x86.avx2.pmadd.ub.sw", ir.VectorType(ir.IntType(16), 16), codes, weights)


def _add_widened(builder: Any, sums: Any, pairs: Any) -> Any:
    return builder.add(sums, call(builder, "llvm.x86.avx2.pmadd.wd", sums.type, pairs, pairs.type([1] * 16)))


def _avx2(builder: Any, sums: Any, operands: Any) -> Any:
    # vpmaddubsw saturates at 16 bits. With the codes' signs moved onto the weights, a pair of products
    # is at most 2 * 127 * 127, which fits; codes stored plus 128 would not.
    for codes, weights in operands:
        sizes = call(builder, "llvm.abs.v32i8", codes.type, codes, ir.IntType(1)(0))
        signed = call(builder, "llvm.x86.avx2.psign.b", codes.type, weights, codes)
        sums = _add_widened(builder, sums, _pairs(builder, sizes, signed))
    return sums


def _avx2_7_bits(builder: Any, sums: Any, operands: Any) -> Any:
    # Widening takes a multiplier too, so both quads share one: three multiplies in place of four.
    return _add_widened(builder, sums, functools.reduce(builder.add, (_pairs(builder, *q) for q in operands)))


def _portable(builder: Any, sums: Any, operands: Any) -> Any:
    # Even and odd bytes are widened in place by shifts, which every vector unit has.
    shorts = ir.VectorType(ir.IntType(16), 2 * sums.type.count)
    byte, half = shorts([8] * shorts.count), sums.type([16] * sums.type.count)
    for quad in operands:
        both = [builder.bitcast(side, shorts) for side in quad]
        even = builder.mul(*(builder.ashr(builder.shl(side, byte), byte) for side in both))
        odd = builder.mul(*(builder.ashr(side, byte) for side in both))
        pairs = builder.bitcast(builder.add(even, odd), sums.type)
        quads = builder.add(builder.ashr(builder.shl(pairs, half), half), builder.ashr(pairs, half))
        sums = builder.add(sums, quads)
    return sums


_FORMS = {  # the lanes of one register, and its dot product
    "avx512-vnni": (16, _instruction("llvm.x86.avx512.vpdpbusd.512")),
    "avx-vnni": (8, _instruction("llvm.x86.avx512.vpdpbusd.256")),
    "avx2": (8, _avx2),
    "avx2-7-bits": (8, _avx2_7_bits),
    "arm-dotprod": (4, _instruction("llvm.aarch64.neon.sdot.v4i32.v16i8")),
    "portable": (4, _portable),
}


def emit_dot(builder: Any, path: str, sums: Any, operands: Sequence[tuple[Any, Any]]) -> Any:
    """`sums` plus, for each of `operands`, the four codes in an int32 times each lane's four weights."""
    lanes, form = _FORMS[path]
    parts = []
    for start in range(0, LANES, lanes):
        own = range(start, start + lanes)
        sides = [(splat(builder, quad, lanes), shuffle(builder, weights, own)) for quad, weights in operands]
        parts.append(
            form(builder, shuffle(builder, sums, own), [[_bytes(builder, x) for x in s] for s in sides])
        )
    while len(parts) > 1:
        pairs = zip(parts[::2], parts[1::2], strict=True)
        parts = [shuffle(builder, low, range(2 * low.type.count), high) for low, high in pairs]
    return parts[0]


@intrinsic
def dot(_: Any, first: Any, codes: Any, weights: Any, quads: Any, outputs: Any, column: Any) -> Any:
    """The sums `first` plus `quads` of each row of `codes` times the `weights` of the outputs from `column`.

    `weights` are [strips, quads, outputs of the strip]. A tile that is wider than a strip starts with one.
    """
    # A small tile has too few sums to keep the multipliers busy, so each quad of a pair gets a set.
    sets = 2 if PATH == "avx512-vnni" and 4 * first.rows * first.groups <= MAX_SUMS else 1

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        start, source, data, count, width, at = values
        index, inside = at.type, builder.and_(at, at.type(STRIP - 1))

        def load_weights(quad: Any, group: int) -> Any:
            strip = builder.add(builder.sub(at, inside), index(group * LANES // STRIP * STRIP))
            apart = call(builder, "llvm.smin.i64", index, index(STRIP), builder.sub(width, strip))
            pointer = data
            for offset in (builder.mul(strip, count), inside, builder.mul(quad, apart)):
                pointer = builder.gep(pointer, [offset])
            pointer = builder.gep(pointer, [index(group * LANES % STRIP)])
            return builder.load(builder.bitcast(pointer, INTS.as_pointer()), align=64)

        parts = cgutils.unpack_tuple(builder, start, first.rows * first.groups)
        firsts = [[builder.bitcast(part, INTS), INTS(None)][:sets] for part in parts]
        sums = [[cgutils.alloca_once_value(builder, x) for x in own] for own in firsts]

        def add(path: str, *some: Any) -> None:
            loaded = [[load_weights(quad, group) for quad in some] for group in range(first.groups)]
            for row in range(first.rows):
                given = [builder.load(address(builder, source, row, quad, INT)) for quad in some]
                for group in range(first.groups):
                    operands = list(zip(given, loaded[group], strict=True))
                    for i, own in enumerate(sums[row * first.groups + group][: len(some)]):
                        builder.store(emit_dot(builder, path, builder.load(own), operands[i::sets]), own)

        def add_all(path: str) -> None:
            last = builder.sub(count, index(1))
            with cgutils.for_range_slice(builder, index(0), last, index(2)) as (quad, _):
                add(path, quad, builder.add(quad, index(1)))
            with builder.if_then(builder.trunc(count, ir.IntType(1))):
                add(path, last)

        if _HAS_7_BITS:
            with builder.if_else(builder.icmp_signed(">", count, index(_FULL_PRECISION // QUAD))) as cases:
                for case, path in zip(cases, ("avx2-7-bits", PATH), strict=True):
                    with case:
                        add_all(path)
        else:
            add_all(PATH)

        def part(row: int, group: int) -> Any:
            return functools.reduce(builder.add, map(builder.load, sums[row * first.groups + group]))

        return assemble(builder, first, part)

    return first(first, codes, weights, types.int64, types.int64, types.int64), emit
