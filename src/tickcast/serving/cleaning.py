"""Training rows as the guard leaves them, so that one bad row shapes no fitted constant."""

from dataclasses import replace

import numpy as np

from tickcast.compiled.jit import entry
from tickcast.compiled.struct import F64, I64, Struct, shifted
from tickcast.features.kind import Kind, Stages, call_stage
from tickcast.features.rows import Row
from tickcast.features.series import SeriesRows
from tickcast.serving.guard import MENDED, Guard, doubt, review_values


class _Rows(Struct):
    inputs: Struct  # None: screening needs no state
    time: I64
    contract: I64
    values: F64  # [row, field]
    explained: I64  # 1 where rare known inputs may account for any move
    status: I64


@entry
def _review(guard: Guard, stages: Stages, row: Row, rows: _Rows, count: int) -> None:
    """Mend the rows in place, and write each one's fault."""
    held, before = rows.values, 0
    for i in range(count):
        row.time, row.contract, row.values = (
            rows.time[i],
            rows.contract[i],
            shifted(rows.values, i * guard.width),
        )
        rows.status[i] = call_stage(stages.screen, (rows.inputs, row))
        if rows.status[i]:
            continue
        row.elapsed, row.rolled = row.time - rows.time[before], row.contract != rows.contract[before]
        for k in range(guard.width if review_values(guard, row) == MENDED else 0):
            held[k] = guard.values[k]
        guard.state.expected, before = np.inf if rows.explained[i] else 0.0, i
        if doubt(guard, row, 0, 0):
            held = row.values


def clean(kind: type[Kind], series: SeriesRows, interval: int, explained: I64) -> tuple[SeriesRows, I64]:
    """`series` with its refuted values mended, and the fault of each row."""
    layout, values = kind.layout, np.stack(series.values, 1, dtype=np.float64)
    with np.errstate(all="ignore"):
        last = values[:, len(layout.prices) - 1]
        moves = np.abs(np.diff(np.log(last) if layout.relative else last))
    moves = moves[np.isfinite(moves) & (moves > 0)]
    # The mean move, but for the few largest: a wrong value makes two.
    usual = np.minimum(moves, np.sort(moves)[-3 - len(moves) // 200]).mean() if len(moves) > 3 else 0.0
    guard, status = Guard.start(layout, values.shape[1], interval, usual), np.zeros(len(series), np.int64)
    arrays = (np.ascontiguousarray(x, np.int64) for x in (series.time, series.contract, explained))
    rows = _Rows.blank(
        **dict(zip(("time", "contract", "explained"), arrays, strict=True)), values=values, status=status
    )
    row = Row.blank()
    _review(guard.address, kind.stages().address, row.address, rows.address, len(series))
    return replace(series, values=list(values.T)) if guard.state.refuted else series, status
