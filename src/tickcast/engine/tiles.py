"""Loops that cover a matrix with tiles of registers.

A kernel's body is written once, for `Rows` of any tile. These decorators compile it for each shape
that suits the CPU, and call the largest that fits on what is left. Several rows at a time give the
CPU independent work while a sum or a division is under way.
"""

from collections.abc import Callable, Sequence
from typing import Any

from numba import typeof, types
from numba.core import cgutils
from numba.extending import intrinsic

from tickcast.compiled.jit import inline, kernel
from tickcast.engine.cpu import PATH
from tickcast.engine.rows import RowsType, moved_down
from tickcast.engine.vector import LANES, VectorType

Shapes = Sequence[tuple[int, int]]  # rows and groups of lanes; widest first, then tallest

STRIP = 4 * LANES  # outputs whose weights lie together

# The sums of a product's tile must stay in registers, beside its operands.
_PRODUCT_SHAPES: Shapes
_HEIGHTS: Sequence[int]  # of tiles that go along whole rows
_FEW: int  # rows, times their parts, up to which `over_short_rows` pays
if PATH == "avx512-vnni":
    MAX_SUMS, _HEIGHTS, _FEW = 24, (5, 3, 1), 20
    _PRODUCT_SHAPES = [(height, 4) for height in (6, 4, 3, 2, 1)]
    _PRODUCT_SHAPES += [(height, groups) for groups in (2, 1) for height in (10, 3, 1)]
else:
    MAX_SUMS, _HEIGHTS, _FEW = 4, (3, 2, 1), 4
    _PRODUCT_SHAPES = ((1, 4), (4, 1), (3, 1), (2, 1), (1, 1))


def _tiled(kind: Any, shape: tuple[int, int]) -> Any:
    """The type `kind`, with tiles of this shape for all the `Rows` in it."""
    if isinstance(kind, types.BaseTuple):
        return types.Tuple([_tiled(part, shape) for part in kind])
    return RowsType(VectorType(*shape)) if isinstance(kind, RowsType) else kind


def _from_row(builder: Any, kind: Any, value: Any, row: Any) -> Any:
    """`value`, with all the `Rows` in it moved down to `row`."""
    if isinstance(kind, types.BaseTuple):
        for i, part in enumerate(kind):
            moved = _from_row(builder, part, builder.extract_value(value, i), row)
            value = builder.insert_value(value, moved, i)
    return moved_down(builder, value, row) if isinstance(kind, RowsType) else value


def _first_fit(body: Callable[..., None], shapes: Shapes) -> Any:
    """`fit(row, rows, columns, arguments)` calls `body(*arguments)` on the first shape that fits.

    Each `Rows` argument is moved down to `row` and given that shape, which is returned.
    """
    # A function for each shape: in one, LLVM would work out the addresses of them all before choosing.
    compiled = kernel(body)

    @intrinsic
    def fit(typing: Any, row: Any, rows: Any, columns: Any, arguments: Any) -> Any:
        function = typeof(compiled)
        signatures = [function.get_call_type(typing, tuple(_tiled(arguments, s)), {}) for s in shapes]

        def emit(context: Any, builder: Any, own: Any, values: Any) -> Any:
            first, *room, packed = values
            given = cgutils.unpack_tuple(builder, _from_row(builder, arguments, packed, first))
            used = cgutils.alloca_once(builder, context.get_value_type(own.return_type))
            done = builder.append_basic_block()
            for (height, groups), shaped in zip(shapes, signatures, strict=True):
                size = [first.type(height), first.type(groups * LANES)]
                fits = [builder.icmp_signed("<=", *pair) for pair in zip(size, room, strict=True)]
                with builder.if_then(builder.and_(*fits)):
                    implementation = context.get_function(function, shaped)
                    implementation(builder, given)
                    context.add_linking_libs(implementation.libs)
                    builder.store(cgutils.pack_array(builder, size), used)
                    builder.branch(done)
            builder.unreachable()
            builder.position_at_end(done)
            return builder.load(used)

        return types.UniTuple(types.int64, 2)(types.int64, types.int64, types.int64, arguments), emit

    return fit


def _named(loop: Callable[..., Any], body: Callable[..., None]) -> Callable[..., Any]:
    loop.__name__ = loop.__qualname__ = f"{body.__name__}_loop"  # as a profile will show it
    return loop


def over_rows(body: Callable[..., None]) -> Callable[..., None]:
    """Turn `body(*arguments)` into `kernel(count, *arguments)`, which runs it on `count` rows."""
    fit = _first_fit(body, [(height, 1) for height in _HEIGHTS])

    def loop(count: int, *arguments: Any) -> None:
        row = 0
        while row < count:
            row += fit(row, count - row, LANES, arguments)[0]

    return inline(_named(loop, body))


def over_short_rows(parts: int, widest: int = 2 * LANES) -> Callable[..., Callable[..., bool]]:
    """Turn `body(*arguments)` into `kernel(count, width, *arguments)`, with tiles that hold whole rows.

    Nothing then waits for memory, which is much of a small network's time. `body` may hold `parts` such
    tiles at once. The kernel does nothing, and returns False, if rows of the padded `width` do not fit, or
    if there are so many that the CPU can work on some while others wait.
    """
    most = min(widest // LANES, MAX_SUMS // parts)
    shapes = [(h, g) for g in range(most, 0, -1) for h in _HEIGHTS if h * g * parts <= MAX_SUMS]

    def decorate(body: Callable[..., None]) -> Callable[..., bool]:
        fit = _first_fit(body, shapes)

        def loop(count: int, width: int, *arguments: Any) -> bool:
            if width > most * LANES or count * parts > _FEW:
                return False
            row = 0
            while row < count:
                row += fit(row, count - row, width, arguments)[0]
            return True

        return inline(_named(loop, body))

    return decorate


def _over_shapes(body: Callable[..., None], shapes: Shapes) -> Callable[..., None]:
    fit = _first_fit(body, shapes)
    tall_columns = max(shapes, key=lambda shape: (shape[0] > 1, shape[1]))[1] * LANES

    def loop(count: int, width: int, *arguments: Any) -> None:
        done = 0
        while done < width:
            room = width - done if count == 1 else min(width - done, tall_columns)
            row = 0
            while row < count:
                height, room = fit(row, count - row, room, (done, *arguments))
                row += height
            done += room

    return kernel(_named(loop, body))


def over_tiles(body: Callable[..., None]) -> Callable[..., None]:
    """Turn `body(done, *arguments)` into `kernel(count, width, *arguments)`, which covers a matrix.

    It finishes some columns before the next, so that their weights serve all rows from the nearest
    cache. `done` is the number of columns that are finished.
    """
    return _over_shapes(body, _PRODUCT_SHAPES)


def over_strips(body: Callable[..., None]) -> Callable[..., None]:
    """As `over_tiles`, with tiles that are all one whole strip wide."""
    return _over_shapes(body, [shape for shape in _PRODUCT_SHAPES if shape[1] * LANES == STRIP])
