"""`tickcast predict`."""

import os
from pathlib import Path
from typing import Annotated, Any

import typer

from tickcast.cli.flags import AnySeries, Data, Events, Future, Model, flags
from tickcast.cli.output import emit, protect_inputs
from tickcast.data.options import ReadOptions
from tickcast.errors import ConfigError


@flags(read=ReadOptions)
def predict(
    model: Model,
    data: Data,
    since: Annotated[
        str | None, typer.Option(help="Every origin from this time on. Default: the last.")
    ] = None,
    out: Annotated[Path | None, typer.Option("--out", "-o", help="A .parquet or .csv file.")] = None,
    precision: Annotated[str, typer.Option(help="int8 or fp32.")] = "int8",
    returns: Annotated[bool, typer.Option("--returns", help="Cumulative log returns, not prices.")] = False,
    every: Annotated[
        str | None, typer.Option(help="For ticks: one origin in each span, such as 100ms.")
    ] = None,
    future: Future = None,
    any_series: AnySeries = False,
    events: Events = None,
    *,
    read: dict[str, Any],
) -> None:
    """Forecast quantiles: a row for each origin and step."""
    if precision == "fp32":
        # The writer pulls forecasts from threads of its own. A team of PyTorch threads for each of those
        # outnumbers the cores, and is several times slower than one thread.
        os.environ.setdefault("OMP_NUM_THREADS", "1")
    from tickcast.data.tables.paths import is_data
    from tickcast.data.write import check_output
    from tickcast.forecaster.forecaster import load

    if out is not None:
        check_output(out)
        protect_inputs(out, model, future, *map(Path, events or ()), data=data)
    if is_data(model) and any(name.endswith(".safetensors") for name in data):
        raise ConfigError("predict takes the model first, and then the data")
    forecaster = load(model, any_series=any_series, events=events or None)
    emit(
        forecaster.predict_chunks(
            data, since, returns=returns, precision=precision, future=future, every=every, **read
        ),
        out,
    )
