"""Where a command's table goes: to a file, or else to stdout."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import polars as pl

MAX_PRINTED_ROWS = 400


def emit(frames: Iterable[pl.DataFrame], out: Path | None) -> None:
    """Write the frames to `out`, or print them as one table: if it is long, its two ends."""
    import polars as pl

    from tickcast.data.write import write_frames

    if out is not None:
        write_frames(frames, out)
        return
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
