"""A chunk of rows as they were given, which knows where each row came from."""

from dataclasses import dataclass, field, replace
from typing import Any

import polars as pl

from tickcast.errors import DataError

# Bookkeeping columns. No header can hold these names, since its cells are stripped.
ROW = " row"
STAMP = " stamp"


@dataclass(frozen=True)
class Table:
    """Rows under the source's own column names, with their line or row numbers in `ROW`."""

    frame: pl.DataFrame
    label: str
    # The series, if no column names one, and whether that is more than a file's name.
    name: str
    named: bool = False
    # Set for text files only, whose cells are all strings.
    separator: str | None = None
    # Habits that one chunk showed and that the file's later chunks share, such as `dayfirst`.
    habits: dict[str, Any] = field(default_factory=dict)

    @property
    def columns(self) -> list[str]:
        """The source's own columns."""
        return [name for name in self.frame.columns if name not in (ROW, STAMP)]

    @property
    def place(self) -> str:
        """What precedes a row's number in a message."""
        return f"{self.label}, {'line' if self.separator else 'row'}"

    def having(self, frame: pl.DataFrame) -> Table:
        """The same source with other rows or columns."""
        return replace(self, frame=frame)

    def refuse(self, bad: pl.Series, cells: pl.Series, problem: str) -> None:
        """Raise for the first row where `bad` holds, naming its line and its cell."""
        if bad.any():
            index = bad.arg_true()[0]
            cell = str(cells[index])[:80]
            raise DataError(f"{self.place} {self.frame[ROW][index]}: {cell!r} in {cells.name!r} {problem}")
