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

STRIP = 4 * LANES  # the widest tile

# The sums of a product's tile must stay in registers: AVX-512 has room for 32 groups, the others for 8.
_ROW_SHAPES: Shapes
_PRODUCT_SHAPES: Shapes
if PATH == "avx512-vnni":
    _ROW_SHAPES = ((6, 1), (4, 1), (2, 1), (1, 1))
    _PRODUCT_SHAPES = ((6, 4), (4, 4), (2, 4), (1, 4), (10, 2), (4, 2), (1, 2), (10, 1), (4, 1), (1, 1))
else:
    _ROW_SHAPES = ((2, 1), (1, 1))
    _PRODUCT_SHAPES = ((1, 4), (4, 1), (2, 1), (1, 1))


def _first_fit(body: Callable[..., None], shapes: Shapes) -> Any:
    """`fit(row, rows, columns, arguments)` calls `body(*arguments)` on the first shape that fits.

    Each `Rows` argument is moved down to `row` and given that shape, which is returned.
    """
    compiled = inline(body)

    @intrinsic
    def fit(typing: Any, row: Any, rows: Any, columns: Any, arguments: Any) -> Any:
        function = typeof(compiled)

        def signature(shape: tuple[int, int]) -> Any:
            tiled = RowsType(VectorType(*shape))
            kinds = tuple(tiled if isinstance(kind, RowsType) else kind for kind in arguments)
            return function.get_call_type(typing, kinds, {})

        signatures = [signature(shape) for shape in shapes]

        def emit(context: Any, builder: Any, own: Any, values: Any) -> Any:
            first, *room, packed = values
            given = [
                moved_down(builder, value, first) if isinstance(kind, RowsType) else value
                for kind, value in zip(arguments, cgutils.unpack_tuple(builder, packed), strict=True)
            ]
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


def _named(loop: Callable[..., None], body: Callable[..., None]) -> Callable[..., None]:
    loop.__name__ = loop.__qualname__ = f"{body.__name__}_loop"  # as a profile will show it
    return kernel(loop)


def over_rows(body: Callable[..., None]) -> Callable[..., None]:
    """Turn `body(*arguments)` into `kernel(count, *arguments)`, which runs it on `count` rows."""
    fit = _first_fit(body, _ROW_SHAPES)

    def loop(count: int, *arguments: Any) -> None:
        row = 0
        while row < count:
            row += fit(row, count - row, LANES, arguments)[0]

    return _named(loop, body)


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

    return _named(loop, body)


def over_tiles(body: Callable[..., None]) -> Callable[..., None]:
    """Turn `body(done, *arguments)` into `kernel(count, width, *arguments)`, which covers a matrix.

    It finishes some columns before the next, so that their weights serve all rows from the nearest
    cache. `done` is the number of columns that are finished.
    """
    return _over_shapes(body, _PRODUCT_SHAPES)


def over_strips(body: Callable[..., None]) -> Callable[..., None]:
    """As `over_tiles`, with tiles that are all one whole strip wide."""
    return _over_shapes(body, [shape for shape in _PRODUCT_SHAPES if shape[1] * LANES == STRIP])
