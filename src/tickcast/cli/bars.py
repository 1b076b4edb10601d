"""`tickcast bars`: read data, and say what was understood."""

from pathlib import Path
from typing import Annotated, Any

import typer

from tickcast.cli.flags import Data, flags
from tickcast.cli.output import emit, printable, protect_inputs
from tickcast.data.options import ReadOptions
from tickcast.errors import ConfigError


@flags(read=ReadOptions)
def bars(
    data: Data,
    read: dict[str, Any],
    out: Annotated[Path | None, typer.Option("--out", "-o", help="A Parquet or CSV file.")] = None,
    target: Annotated[list[str] | None, typer.Option(help="Columns to read as a panel.")] = None,
) -> None:
    """Turn data into clean bars, and report what was understood and all that was dropped."""
    from tickcast.data.read import load
    from tickcast.data.summary import summary
    from tickcast.data.write import check_output

    options = ReadOptions(**read)
    if options.ticks:
        raise ConfigError("bars need a size, such as --interval 1s: --interval tick is for fit and backtest")
    if out is not None:
        check_output(out)
    protect_inputs(out, data=data)
    loaded = load(data, options, target or ())
    for line in (*loaded.report.lines(), *summary(loaded.frame)):
        typer.echo(printable(line), err=True)
    emit([loaded.frame], out)
