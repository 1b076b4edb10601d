"""Rows of floats in memory, as compiled code sees them.

`Rows` is a pointer and a stride. Its type also says how large a tile it moves: `x[column]` loads a
`Vector` from that column of the first rows, `x.columns` wide, and `x[column] = v` stores one. `rows(...)`
makes one that moves a single group of lanes, and `engine.tiles` hands kernels larger ones. Nothing checks
bounds.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.imputils import lower_getattr
from numba.core.typing.templates import AbstractTemplate, AttributeTemplate, infer_getattr, infer_global
from numba.extending import intrinsic, lower_builtin, models, register_model

from tickcast.compiled.struct import F32, Struct
from tickcast.engine.vector import (
    FLOATS,
    INT,
    INTS,
    LANES,
    VectorType,
    assemble,
    call,
    lanes_below,
    shuffle,
    splat,
)

Rows = Any  # annotates a value of `RowsType`

_INDEX = ir.IntType(64)
_POINTER = types.CPointer(types.float32)


class Buffer(Struct):
    """A matrix that Python allocated. `view(buffer)` gives its `Rows`."""

    data: F32
    stride: int


class RowsType(types.Type):
    """Numba's type for `Rows` that move tiles of the type `tile`."""

    def __init__(self, tile: VectorType) -> None:
        self.tile = tile
        super().__init__(f"Rows{tile.rows}x{tile.groups}")


SINGLE = RowsType(VectorType(1, 1))


@register_model(RowsType)
class _RowsModel(models.StructModel):
    def __init__(self, manager: Any, kind: RowsType) -> None:
        super().__init__(manager, kind, [("data", _POINTER), ("stride", types.int64)])


@infer_getattr
class _RowsAttribute(AttributeTemplate):
    key = RowsType

    def generic_resolve(self, kind: RowsType, name: str) -> Any:
        return {"data": _POINTER, "stride": types.int64, "columns": types.int64}.get(name)


lower_getattr(RowsType, "data")(lambda context, builder, kind, x: builder.extract_value(x, 0))
lower_getattr(RowsType, "stride")(lambda context, builder, kind, x: builder.extract_value(x, 1))
lower_getattr(RowsType, "columns")(lambda context, builder, kind, x: _INDEX(kind.tile.groups * LANES))


def address(builder: Any, x: Any, row: Any, column: Any, kind: Any = FLOATS, group: int = 0) -> Any:
    """A pointer to a `kind` at a row and column of the rows `x`, and `group` groups of lanes further."""
    down = builder.mul(builder.extract_value(x, 1), _INDEX(row) if isinstance(row, int) else row)
    at = builder.gep(builder.gep(builder.extract_value(x, 0), [down]), [column])
    return builder.bitcast(builder.gep(at, [_INDEX(group * LANES)]), kind.as_pointer())


def moved_down(builder: Any, x: Any, row: Any) -> Any:
    """The rows `x`, from `row` on."""
    return builder.insert_value(x, address(builder, x, row, _INDEX(0), ir.FloatType()), 0)


@infer_global(operator.getitem)
class _Load(AbstractTemplate):
    def generic(self, args: Any, _: Any) -> Any:
        return args[0].tile(args[0], types.int64) if isinstance(args[0], RowsType) else None


@lower_builtin(operator.getitem, RowsType, types.Integer)
def _load(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    def part(row: int, group: int) -> Any:
        return builder.load(address(builder, values[0], row, values[1], group=group), align=4)

    return assemble(builder, signature.return_type, part)


@infer_global(operator.setitem)
class _Store(AbstractTemplate):
    def generic(self, args: Any, _: Any) -> Any:
        return types.void(args[0], types.int64, args[0].tile) if isinstance(args[0], RowsType) else None


@lower_builtin(operator.setitem, RowsType, types.Integer, VectorType)
def _store(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    tile = signature.args[2]
    for part in range(tile.rows * tile.groups):
        at = address(builder, values[0], part // tile.groups, values[1], group=part % tile.groups)
        builder.store(builder.extract_value(values[2], part), at, align=4)
    return context.get_dummy_value()


@intrinsic
def rows(_: Any, data: Any, stride: Any) -> Any:
    """The rows that start at `data`, `stride` floats apart. With stride 0 they are all one row."""
    return SINGLE(_POINTER, types.int64), lambda c, b, _, values: cgutils.make_anonymous_struct(b, values)


@intrinsic
def view(_: Any, buffer: Any) -> Any:
    """The rows of a `Buffer`."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        fields = [
            context.get_getattr(buffer, n)(context, builder, buffer, values[0], n) for n in buffer.fields
        ]
        return cgutils.make_anonymous_struct(builder, fields)

    return SINGLE(buffer), emit


@intrinsic
def every(_: Any, x: Any, first: Any, step: Any) -> Any:
    """The rows `x[first::step]`."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        stride = builder.mul(builder.extract_value(values[0], 1), values[2])
        return builder.insert_value(moved_down(builder, values[0], values[1]), stride, 1)

    return x(x, types.int64, types.int64), emit


@intrinsic
def below(_: Any, x: Any, first: Any) -> Any:
    """The rows `x[first:]`."""
    return x(x, types.int64), lambda context, builder, _, values: moved_down(builder, *values)


@intrinsic
def beside(_: Any, x: Any, column: Any) -> Any:
    """The rows `x[:, column:]`."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.insert_value(values[0], address(builder, values[0], 0, values[1], ir.FloatType()), 0)

    return x(x, types.int64), emit


def _regrouped(x: RowsType, factor: Any, groups: int) -> Any:
    return RowsType(VectorType(x.tile.rows, groups))(x, factor), lambda context, builder, _, values: values[0]


@intrinsic(prefer_literal=True)
def narrower(_: Any, x: Any, factor: Any) -> Any:
    """The same rows, moving tiles that are a constant `factor` narrower."""
    return _regrouped(x, factor, x.tile.groups // factor.literal_value)


@intrinsic(prefer_literal=True)
def wider(_: Any, x: Any, factor: Any) -> Any:
    """The same rows, moving tiles that are a constant `factor` wider."""
    return _regrouped(x, factor, x.tile.groups * factor.literal_value)


@intrinsic
def first_group(_: Any, x: Any) -> Any:
    """The same rows, moving tiles that are one group of lanes wide."""
    return RowsType(VectorType(x.tile.rows, 1))(x), lambda context, builder, _, values: values[0]


@intrinsic
def in_registers(_: Any, tile: Any) -> Any:
    """Rows that hold just `tile`. If their columns are all constants, LLVM never puts them in memory."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        data = builder.bitcast(cgutils.alloca_once_value(builder, values[0]), ir.FloatType().as_pointer())
        return cgutils.make_anonymous_struct(builder, [data, _INDEX(tile.groups * LANES)])

    return RowsType(tile)(tile), emit


@intrinsic
def filled(_: Any, like: Any, number: Any) -> Any:
    """A tile such as the rows `like` move, with `number` in every lane."""
    return like.tile(like, types.float32), lambda c, b, _, v: assemble(
        b, like.tile, lambda *_: splat(b, v[1])
    )


@intrinsic
def repeated(_: Any, data: Any, column: Any, like: Any) -> Any:
    """A tile such as the rows `like` move, each of whose rows is the array `data` from `column` on."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        first = builder.bitcast(builder.gep(values[0], [values[1]]), FLOATS.as_pointer())
        groups = [builder.load(builder.gep(first, [_INDEX(i)]), align=4) for i in range(like.tile.groups)]
        return assemble(builder, like.tile, lambda row, group: groups[group])

    return like.tile(data, types.int64, like), emit


@intrinsic
def spread(_: Any, x: Any, column: Any) -> Any:
    """The one number at `column` of each row, in all of that row's lanes."""
    tile = VectorType(x.tile.rows, 1)

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        def part(row: int, _: int) -> Any:
            return splat(builder, builder.load(address(builder, values[0], row, values[1], ir.FloatType())))

        return assemble(builder, tile, part)

    return tile(x, types.int64), emit


@intrinsic
def load_part(_: Any, x: Any, column: Any, width: Any) -> Any:
    """`x[column]` of rows that end at `width`, with no padding: lanes beyond are zero, and not read."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        mask = lanes_below(builder, builder.sub(values[2], values[1]))

        def part(row: int, _: int) -> Any:
            at = address(builder, values[0], row, values[1])
            return call(builder, "llvm.masked.load.v16f32.p0", FLOATS, at, INT(4), mask, FLOATS(None))

        return assemble(builder, x.tile, part)

    return x.tile(x, types.int64, types.int64), emit


@intrinsic
def store_part(_: Any, x: Any, column: Any, width: Any, vector: Any) -> Any:
    """`x[column] = vector` for rows that end at `width`: lanes beyond are not written."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        mask = lanes_below(builder, builder.sub(values[2], values[1]))
        for row in range(x.tile.rows):
            at, part = address(builder, values[0], row, values[1]), builder.extract_value(values[3], row)
            call(builder, "llvm.masked.store.v16f32.p0", ir.VoidType(), part, at, INT(4), mask)

    return types.void(x, types.int64, types.int64, x.tile), emit


@intrinsic
def store_bytes(_: Any, x: Any, column: Any, vector: Any) -> Any:
    """Store the lowest byte of each lane. A group of lanes then fills the place of four floats."""
    packed = ir.VectorType(ir.IntType(8), LANES)

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        for part in range(x.tile.rows * x.tile.groups):
            row, group = divmod(part, x.tile.groups)
            low = builder.trunc(builder.bitcast(builder.extract_value(values[2], part), INTS), packed)
            at = builder.gep(address(builder, values[0], row, values[1], packed), [_INDEX(group)])
            builder.store(low, at, align=4)

    return types.void(x, types.int64, x.tile), emit


@intrinsic
def prefetch(_: Any, data: Any, index: Any) -> Any:
    """Begin to bring `data[index]` into the L2 cache, and wait for nothing."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
        reading, level, not_code = INT(0), INT(2), INT(1)
        call(
            builder,
            "llvm.prefetch.p0",
            ir.VoidType(),
            builder.gep(values[0], [values[1]]),
            reading,
            level,
            not_code,
        )

    return types.void(_POINTER, types.int64), emit


@intrinsic
def transpose(_: Any, x: Any, count: Any, out: Any) -> Any:
    """Transpose 16 x 16 floats of `x` into `out`. Past `count` rows, the last one is read again."""
    halves = [[lane // 2 + start + lane % 2 * LANES for lane in range(LANES)] for start in (0, LANES // 2)]

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        last = builder.sub(values[1], _INDEX(1))
        sources = [call(builder, "llvm.smin.i64", _INDEX, _INDEX(row), last) for row in range(LANES)]
        parts = [builder.load(address(builder, values[0], row, _INDEX(0)), align=4) for row in sources]
        for _round in range(4):  # each interleaves the upper rows with the lower
            pairs = zip(parts[: LANES // 2], parts[LANES // 2 :], strict=True)
            parts = [shuffle(builder, upper, half, lower) for upper, lower in pairs for half in halves]
        for row, part in enumerate(parts):
            builder.store(part, address(builder, values[2], row, _INDEX(0)), align=4)

    return types.void(SINGLE, types.int64, SINGLE), emit
