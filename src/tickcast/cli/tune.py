"""`tickcast tune`."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from tickcast.cli.flags import Data, Ray, flags
from tickcast.cli.output import check_not_data, protect_inputs
from tickcast.config import FitOptions
from tickcast.data.options import ReadOptions


@flags(fit=FitOptions, read=ReadOptions)
def tune(
    data: Data,
    out: Annotated[Path, typer.Option("--out", "-o", help="The TOML file for fit --config.")] = Path(
        "tuned.toml"
    ),
    trials: Annotated[int, typer.Option(help="Trials in all, with those already in the study.")] = 20,
    max_latency: Annotated[
        float | None, typer.Option(help="Microseconds that an INT8 step may take.")
    ] = None,
    max_time: Annotated[
        float | None, typer.Option(help="Seconds for each trial. Default: 60, or no limit with --max-steps.")
    ] = None,
    study: Annotated[Path | None, typer.Option(help="The SQLite file of trials. Default: OUT.db.")] = None,
    parallel: Annotated[int, typer.Option(help="Trials proposed at a time. Ray runs them together.")] = 4,
    ray: Ray = None,
    *,
    fit: dict[str, Any],
    read: dict[str, Any],
) -> None:
    """Search for the best fit options. Those given here are held fixed. Run it again to go on."""

    protect_inputs(out, study, data=data)
    check_not_data(out)

    import polars as pl

    from tickcast.cli.output import emit
    from tickcast.training.tune import tune as search

    limits: dict[str, Any] = {"trials": trials, "max_latency": max_latency, "max_time": max_time}
    tuned = search(data, study=study or f"{out}.db", parallel=parallel, ray=ray, **limits, **fit, **read)
    tuned.save(out)
    shown = tuned.trials.with_columns(pl.col("^(latency_us|learning_rate|weight_decay)$").round_sig_figs(3))
    emit([shown.with_columns(pl.col(pl.Float64).round_sig_figs(6))], None)
    print(f"wrote {out}, for tickcast fit --config", file=sys.stderr)
