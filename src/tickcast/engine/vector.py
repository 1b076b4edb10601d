"""The vector type that every kernel is written on.

A `Vector` is a tile of registers: some rows, each of some groups of 16 lanes. Arithmetic broadcasts as
in NumPy, over numbers too. LLVM splits a group of lanes into whatever registers the CPU has, and
nothing is reordered, so a lane gets the same bits in a tile of any shape.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from tickcast.engine.cpu import FEATURES

LANES = 16
INT = ir.IntType(32)
FLOATS = ir.VectorType(ir.FloatType(), LANES)
INTS = ir.VectorType(INT, LANES)

Vector = Any  # annotates a value of `VectorType`


def padded(width: int, multiple: int = LANES) -> int:
    """`width`, rounded up to whole groups of lanes."""
    return -(-width // multiple) * multiple


class VectorType(types.Type):
    """Numba's type for `rows` x `groups` groups of float32 lanes. Integers travel in them as bits."""

    def __init__(self, rows: int, groups: int) -> None:
        self.rows, self.groups = rows, groups
        super().__init__(f"Vector{rows}x{groups}")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: VectorType) -> None:
        super().__init__(manager, kind, ir.ArrayType(FLOATS, kind.rows * kind.groups))


def assemble(builder: Any, kind: VectorType, part: Callable[[int, int], Any]) -> Any:
    """The vector whose group of lanes at each row and place is `part(row, group)`."""
    parts = [part(row, group) for row in range(kind.rows) for group in range(kind.groups)]
    return cgutils.pack_array(builder, [builder.bitcast(value, FLOATS) for value in parts])


def shuffle(builder: Any, x: Any, lanes: Sequence[int], y: Any = None) -> Any:
    """The given lanes of `x` followed by `y`."""
    return builder.shuffle_vector(x, x if y is None else y, ir.VectorType(INT, len(lanes))(list(lanes)))


def splat(builder: Any, number: Any, count: int = LANES) -> Any:
    """`number` in every lane."""
    first = builder.insert_element(ir.VectorType(number.type, count)(ir.Undefined), number, INT(0))
    return shuffle(builder, first, [0] * count)


def call(builder: Any, name: str, result: Any, *values: Any) -> Any:
    """Call an LLVM intrinsic or a C function."""
    kind = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), values)


def lanes_below(builder: Any, count: Any) -> Any:
    """A mask of the first `count` lanes; none if it is negative."""
    return builder.icmp_signed("<", INTS(list(range(LANES))), splat(builder, builder.trunc(count, INT)))


def _broadcast(kinds: Sequence[Any]) -> VectorType:
    vectors = [kind for kind in kinds if isinstance(kind, VectorType)]
    return VectorType(max(kind.rows for kind in vectors), max(kind.groups for kind in vectors))


def _lanewise(rule: Callable[..., Any]) -> Callable[..., Any]:
    """A code generator that applies `rule(builder, *groups)` all over its broadcast arguments."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def operand(kind: Any, value: Any, row: int, group: int) -> Any:
            if isinstance(kind, VectorType):
                return builder.extract_value(value, row % kind.rows * kind.groups + group % kind.groups)
            if kind == types.int64:  # a count of lanes, which runs on across a row's groups
                return builder.sub(value, value.type(group * LANES))
            return splat(builder, context.cast(builder, value, kind, types.float32))

        def part(*place: int) -> Any:
            return rule(
                builder, *(operand(*pair, *place) for pair in zip(signature.args, values, strict=True))
            )

        return assemble(builder, signature.return_type, part)

    return emit


def _function(rule: Callable[..., Any], *kinds: Any) -> Any:
    return _broadcast(kinds)(*map(types.unliteral, kinds)), _lanewise(rule)


def _operator(function: Any, instruction: str) -> None:
    @type_callable(function)
    def _(context: Any) -> Any:
        return lambda x, y: _broadcast([x, y]) if VectorType in (type(x), type(y)) else None

    for pair in ((VectorType, VectorType), (VectorType, types.Float), (types.Float, VectorType)):
        lower_builtin(function, *pair)(_lanewise(getattr(ir.IRBuilder, instruction)))


_operator(operator.add, "fadd")
_operator(operator.sub, "fsub")
_operator(operator.mul, "fmul")
_operator(operator.truediv, "fdiv")


def multiply_add(builder: Any, x: Any, y: Any, z: Any) -> Any:
    """x * y + z on one group of lanes, rounded once on every CPU that can."""
    if "fma" in FEATURES or "avx512f" in FEATURES:
        return call(builder, "llvm.fma.v16f32", FLOATS, x, y, z)
    return builder.fadd(builder.fmul(x, y), z)


def _larger(builder: Any, x: Any, y: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", x, y), x, y)


def _across(combine: Callable[..., Any], kind: VectorType) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        parts = cgutils.unpack_tuple(builder, values[0], kind.rows * kind.groups)

        def part(row: int, _: int) -> Any:
            own = parts[row * kind.groups :][: kind.groups]
            x = functools.reduce(functools.partial(combine, builder), own)
            for distance in (8, 4, 2, 1):
                x = combine(builder, x, shuffle(builder, x, [lane ^ distance for lane in range(LANES)]))
            return x

        return assemble(builder, signature.return_type, part)

    return VectorType(kind.rows, 1)(kind), emit


@intrinsic
def fma(_: Any, x: Any, y: Any, z: Any) -> Any:
    """x * y + z."""
    return _function(multiply_add, x, y, z)


@intrinsic
def maximum(_: Any, x: Any, y: Any) -> Any:
    """The larger of each pair; `y` where one is NaN."""
    return _function(_larger, x, y)


@intrinsic
def minimum(_: Any, x: Any, y: Any) -> Any:
    """The smaller of each pair; `y` where one is NaN."""
    return _function(lambda b, x, y: b.select(b.fcmp_ordered("<", x, y), x, y), x, y)


@intrinsic
def absolute(_: Any, x: Any) -> Any:
    """|x|."""
    return _function(lambda b, x: call(b, "llvm.fabs.v16f32", FLOATS, x), x)


@intrinsic
def sqrt(_: Any, x: Any) -> Any:
    """The square root."""
    return _function(lambda b, x: call(b, "llvm.sqrt.v16f32", FLOATS, x), x)


@intrinsic
def to_float(_: Any, integers: Any) -> Any:
    """The values of lanes that hold int32."""
    return _function(lambda b, x: b.sitofp(b.bitcast(x, INTS), FLOATS), integers)


@intrinsic(prefer_literal=True)
def dealt(_: Any, x: Any, count: Any) -> Any:
    """A tuple of `count` tiles, to which the groups of each row are dealt in turn."""
    hands = count.literal_value

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        parts = cgutils.unpack_tuple(builder, values[0], x.rows * x.groups)
        return cgutils.pack_array(
            builder, [cgutils.pack_array(builder, parts[i::hands]) for i in range(hands)]
        )

    return types.UniTuple(VectorType(x.rows, x.groups // hands), hands)(x, count), emit


@intrinsic
def as_exponent(_: Any, x: Any) -> Any:
    """The float whose exponent field is the low bits of `x`: for n + 127 there, 2 to the n."""
    return _function(lambda b, x: b.shl(b.bitcast(x, INTS), INTS([23] * LANES)), x)


@intrinsic
def keep(_: Any, x: Any, count: Any, fill: Any) -> Any:
    """The first `count` lanes of each row of `x`, and `fill` in the others."""
    return _function(lambda b, x, count, fill: b.select(lanes_below(b, count), x, fill), x, count, fill)


@intrinsic
def total(_: Any, x: Any) -> Any:
    """The sum of each row, in all lanes of one group."""
    return _across(ir.IRBuilder.fadd, x)


@intrinsic
def largest(_: Any, x: Any) -> Any:
    """The maximum of each row, in all lanes of one group."""
    return _across(_larger, x)


@intrinsic
def within(_: Any, x: Any, limit: Any) -> Any:
    """Whether |x| <= limit in every lane of a single group. NaN is not."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        size = call(builder, "llvm.fabs.v16f32", FLOATS, builder.extract_value(values[0], 0))
        mask = builder.bitcast(builder.fcmp_ordered("<=", size, splat(builder, values[1])), ir.IntType(LANES))
        return builder.icmp_signed("==", mask, mask.type(-1))

    return types.boolean(VectorType(1, 1), types.float32), emit
