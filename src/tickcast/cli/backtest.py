"""`tickcast backtest`: is the model calibrated, and does it beat the baselines?"""

from pathlib import Path
from typing import Annotated, Any

import typer

from tickcast.cli.flags import AnySeries, Data, Ray, flags, protect_inputs
from tickcast.config import FitOptions
from tickcast.data.options import ReadOptions
from tickcast.errors import ConfigError


@flags(read=ReadOptions, fit=FitOptions)
def backtest(
    data: Data,
    read: dict[str, Any],
    fit: dict[str, Any],
    out: Annotated[Path | None, typer.Option("--out", "-o", help="The HTML report to write.")] = None,
    json: Annotated[Path | None, typer.Option(help="Write the same figures as JSON.")] = None,
    model: Annotated[Path | None, typer.Option(help="A saved model. Default: refit for each fold.")] = None,
    since: Annotated[
        str | None, typer.Option(help="Start of the test. Default: the model's end, or the last 30%.")
    ] = None,
    folds: Annotated[int | None, typer.Option(help="Walk-forward refits. Default: 3.")] = None,
    ray: Ray = None,
    any_series: AnySeries = False,
) -> None:
    """Score unseen forecasts against baselines, print the verdict and write a report."""
    from tickcast.evaluation import backtest as evaluation
    from tickcast.files import check_writable
    from tickcast.forecaster.forecaster import load

    for path in filter(None, (out, json)):
        check_writable(path)
        protect_inputs(path, *data, model)
    if out and json and out.resolve() == json.resolve():
        raise ConfigError(f"the report and the JSON cannot both be {out}")
    fitted = load(model, any_series=any_series) if model else None
    result = evaluation.backtest(data, fitted, since, folds, ray, **read, **fit)
    print(result.verdict)
    if out:
        result.save_html(out)
    if json:
        result.save_json(json)
