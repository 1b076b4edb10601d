"""`tickcast backtest`: is the model calibrated, and does it beat the baselines?"""

from pathlib import Path
from typing import Annotated, Any

import typer

from tickcast.cli.flags import AnySeries, Data, Ray, flags
from tickcast.cli.output import check_not_data, protect_inputs
from tickcast.cli.risk import BookOptions
from tickcast.config import FitOptions
from tickcast.data.options import ReadOptions
from tickcast.errors import ConfigError


@flags(book=BookOptions, read=ReadOptions, fit=FitOptions)
def backtest(
    data: Data,
    book: dict[str, Any],
    read: dict[str, Any],
    fit: dict[str, Any],
    out: Annotated[Path | None, typer.Option("--out", "-o", help="The HTML report to write.")] = None,
    json: Annotated[Path | None, typer.Option(help="Write the same figures as JSON.")] = None,
    model: Annotated[Path | None, typer.Option(help="A saved model. Default: refit for each fold.")] = None,
    since: Annotated[
        str | None, typer.Option(help="Start of the test. Default: the model's end, or the last 30%.")
    ] = None,
    until: Annotated[str | None, typer.Option(help="End of the test. Default: the end of the data.")] = None,
    against: Annotated[
        Path | None, typer.Option(help="Your own forecasts or a stream's log, as a baseline.")
    ] = None,
    folds: Annotated[int | None, typer.Option(help="Walk-forward refits. Default: 3.")] = None,
    ray: Ray = None,
    any_series: AnySeries = False,
) -> None:
    """Score unseen forecasts against baselines, print the verdict and write a report."""
    from tickcast.evaluation import backtest as evaluation
    from tickcast.forecaster.forecaster import load

    for path in filter(None, (out, json)):
        protect_inputs(path, model, against, *map(Path, book.get("positions", ())), data=data)
        check_not_data(path)
    if out and out.suffix.lower() == ".json":
        raise ConfigError(f"-o takes the HTML report: for JSON, give --json {out}")
    if out and json and out.resolve() == json.resolve():
        raise ConfigError(f"the report and the JSON cannot both be {out}")
    fitted = load(model, any_series=any_series, events=fit.pop("events", None)) if model else None
    result = evaluation.backtest(
        data, fitted, since, folds, ray, until=until, against=against, **book, **read, **fit
    )
    print(result.verdict)
    if out:
        result.save_html(out)
    if json:
        result.save_json(json)
