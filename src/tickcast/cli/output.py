"""Where a command's table goes: to a file, or else to stdout."""

from __future__ import annotations

import io
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from tickcast.errors import ConfigError

if TYPE_CHECKING:
    import polars as pl

MAX_PRINTED_ROWS = 400


@contextmanager
def standard_streams() -> Iterator[None]:
    """Make the standard streams safe to use. A failure to flush stdout is raised here, and not at exit."""
    # A closed one must not lend its number to the next file that is opened, so these go in order.
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode, encoding="utf-8", errors="replace"))  # noqa: PTH123, SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        yield
    finally:
        try:
            sys.stdout.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the flush at exit fails too
            raise


def check_stdout() -> None:
    """Refuse to work for a stdout that was closed when the command started."""
    if sys.__stdout__ is None:
        raise ConfigError("stdout is closed, so the results would be lost")


def emit(frames: Iterable[pl.DataFrame], out: Path | None) -> None:
    """Write the frames to `out`, or print them as one table: if it is long, its two ends."""
    import polars as pl

    from tickcast.data.write import write_frames

    if out is not None:
        write_frames(frames, out)
        return
    check_stdout()
    half, total, ends = MAX_PRINTED_ROWS // 2, 0, pl.DataFrame()
    for frame in frames:
        ends = pl.concat([ends, frame]) if ends.width else frame
        total += frame.height
        if ends.height > MAX_PRINTED_ROWS:
            ends = pl.concat([ends.head(half), ends.tail(half)], rechunk=True)
    lines = _aligned(ends)
    if total > ends.height:
        lines.insert(half + 1, f"... {total - ends.height:,} more rows; write them all with -o FILE ...")
    print("\n".join(lines))


def printable(text: str) -> str:
    """`text` with control characters spelled out, so that a name cannot drive the terminal."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def _aligned(frame: pl.DataFrame) -> list[str]:
    """A header line and a line per row. Columns are never cut or wrapped, so the output can be piped."""
    columns = []
    for column in frame:
        cells = [printable(text) for text in (column.name, *map(_cell, column))]
        width = max(map(len, cells))
        columns.append(
            [cell.rjust(width) if column.dtype.is_numeric() else cell.ljust(width) for cell in cells]
        )
    return ["  ".join(row).rstrip() for row in zip(*columns, strict=True)]


def _cell(value: object) -> str:
    # Eleven digits hold a 2-year note's price, in 256ths, exactly.
    if isinstance(value, float):
        return f"{value:.11g}"
    return "-" if value is None else str(value).replace("+00:00", "Z")


def protect_inputs(out: Path | None, *files: Path | None, data: Sequence[str] = ()) -> None:
    """Refuse to write over one of `files`, or over a file that `data` names by path, folder or glob."""
    if out is None or not out.exists():
        return
    from tickcast.data.report import Report
    from tickcast.data.tables.paths import expand

    inputs = [*filter(None, files), *(expand(data, Report()) if data else ())]
    if any(path.exists() and out.samefile(path) for path in inputs):
        raise ConfigError(f"cannot write {out}: it is one of the inputs")


def check_not_data(out: Path) -> None:
    """Refuse to write a model or a report where it cannot go, or over a data file, as `-o *.dbn` would."""
    from tickcast.data.tables.paths import is_data
    from tickcast.files import check_writable

    check_writable(out)
    if out.exists() and is_data(out):
        raise ConfigError(f"cannot write {out}: it is a data file, which this would destroy")
