"""`tickcast risk`."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

import typer

from tickcast.cli.flags import AnySeries, Data, Events, Future, Model, flags
from tickcast.cli.output import emit, protect_inputs
from tickcast.data.options import ReadOptions
from tickcast.errors import ConfigError

Since = Annotated[str | None, typer.Option(help="Every origin from this time on. Default: the last.")]
Out = Annotated[Path | None, typer.Option("--out", "-o", help="A .parquet or .csv file.")]


@dataclass(frozen=True)
class BookOptions:
    """What is held, for each command that measures risk."""

    positions: tuple[str, ...] = field(
        default=(), metadata={"help": "Quantities, as in ES=2 NQ=-1, or a file of them."}
    )


@flags(book=BookOptions, read=ReadOptions)
def risk(
    model: Model,
    data: Data,
    since: Since = None,
    out: Out = None,
    future: Future = None,
    events: Events = None,
    any_series: AnySeries = False,
    *,
    book: dict[str, Any],
    read: dict[str, Any],
) -> None:
    """VaR and expected shortfall in currency, for each position and the portfolio."""
    from tickcast.data.write import check_output
    from tickcast.forecaster import risk as desk
    from tickcast.forecaster.forecaster import load

    if not (positions := book.get("positions")):
        raise ConfigError("give --positions, as in --positions ES=2 NQ=-1, or a file of them")
    if out is not None:
        check_output(out)
        protect_inputs(out, model, future, *map(Path, positions), data=data)
    emit(
        [
            desk.risk(
                load(model, any_series=any_series, events=events or None),
                data,
                positions,
                since,
                future=future,
                **read,
            )
        ],
        out,
    )
