"""Tables whose target is any column: one series for each target of each group."""

from collections.abc import Iterable, Sequence

import polars as pl

from tickcast.config import MARKET_TARGETS
from tickcast.data.frames import BAR_COLUMNS, PANEL_COLUMNS, STAMP, starts_with
from tickcast.data.options import ReadOptions, format_interval
from tickcast.data.report import Report
from tickcast.data.tables import cells
from tickcast.data.tables.columns import require
from tickcast.data.tables.rows import PLACE, Rows
from tickcast.data.tables.table import ROW
from tickcast.errors import DataError


def values(
    chunks: Iterable[Rows], targets: Sequence[str], options: ReadOptions, report: Report, by_file: bool
) -> list[pl.DataFrame]:
    """A frame for each target of each chunk. With `by_file`, the files' names tell groups apart.

    A series is named after its group (`store1`), its target (`sales`), or both (`store1/sales`).
    """
    frames = []
    for rows in chunks:
        bars = starts_with(rows.table.columns, BAR_COLUMNS)
        hint = f"; the targets of bars are {', '.join(MARKET_TARGETS)}" if bars else ""
        columns = [require(rows.table.columns, target, rows.table.label, hint) for target in targets]
        parsed = cells.numbers(rows.table, columns, options)
        for target, column in zip(targets, columns, strict=True):
            series = pl.col("series") + f"/{target}" if len(targets) > 1 else pl.col("series")
            report.keep("rows with no target value, which are masked", parsed[column].null_count())
            frame = rows.keys.with_columns(
                series=series if rows.has_series or by_file else pl.lit(target),
                value=parsed[column].fill_null(float("nan")),
            )
            frames.append(frame.select(*PANEL_COLUMNS, *options.input_columns, PLACE, ROW))
    return frames


def check_spacing(frame: pl.DataFrame, options: ReadOptions) -> None:
    """Refuse an interval that would merge rows: whether to sum or average them is the user's choice."""
    if options.interval_ns is not None:
        gap = frame.select(STAMP.diff().over("series").median()).item()
        if gap is not None and gap < 0.9 * options.interval_ns:
            raise DataError(
                f"the panel has a row every {format_interval(int(gap))}, and --interval {options.interval} "
                "resamples bars only: aggregate the panel first"
            )
