"""The table in an Excel workbook."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import polars as pl

from tickcast.data.tables.compression import open_zip
from tickcast.data.tables.layout import HEAD_LINES, Layout, find_header
from tickcast.data.tables.table import ROW
from tickcast.errors import DataError, listed


def read_workbook(path: Path, wanted: Sequence[str]) -> tuple[pl.DataFrame, Layout]:
    """The rows below the header, with their numbers in `ROW`. `wanted` are columns that the user named."""
    with open_zip(path):
        data = path.read_bytes()
    heads = _read(path, data, sheet_id=0, infer_schema_length=0, read_options=_rows(0, HEAD_LINES))
    sheets = [name for name, head in heads.items() if _holds_a_table(head)]
    if not sheets:
        raise DataError(f"{path} holds no rows of data")
    if len(sheets) > 1:
        raise DataError(
            f"{path} has tables on the sheets {listed(sheets)}: save each as a file of its own, "
            "or pass the frame that polars.read_excel gives for one"
        )
    rows = [[(cell or "").strip() for cell in row] for row in heads[sheets[0]].rows()]
    layout = find_header(path, rows, wanted)
    # Read again below the header, where numbers keep their type and so all their digits.
    frame = _read(path, data, sheet_name=sheets[0], infer_schema_length=None, read_options=_rows(layout.skip))
    if frame.width != len(layout.columns):
        raise DataError(f"{path} holds no rows of data")
    frame.columns = layout.columns
    frame = frame.with_row_index(ROW, layout.skip + 1)
    return frame.filter(pl.any_horizontal(pl.exclude(ROW).is_not_null())), layout


def _rows(skip: int, count: int | None = None) -> dict[str, Any]:
    return {"skip_rows": skip, "n_rows": count}


def _holds_a_table(head: pl.DataFrame) -> bool:
    """Whether several rows have several figures, which a sheet of notes does not."""
    figures = pl.sum_horizontal(pl.all().cast(pl.String).str.contains(r"^\s*-?\d"))
    return head.width > 1 and head.select((figures > 1).sum()).item() > 1


def _read(path: Path, data: bytes, **options: Any) -> Any:
    from fastexcel import FastExcelError

    whole: dict[str, Any] = {"drop_empty_rows": False, "drop_empty_cols": False, "raise_if_empty": False}
    try:
        return pl.read_excel(data, has_header=False, **whole, **options)
    except (FastExcelError, pl.exceptions.PolarsError) as error:
        raise DataError(f"{path} is damaged or not a workbook: {str(error).splitlines()[0]}") from error
