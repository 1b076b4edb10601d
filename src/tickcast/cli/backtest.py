"""`tickcast backtest`: is the model calibrated, and does it beat the baselines?"""

from pathlib import Path
from typing import Annotated, Any

import typer

from tickcast.cli.flags import Data, Ray, flags
from tickcast.config import FitOptions
from tickcast.data.options import ReadOptions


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
) -> None:
    """Score unseen forecasts against baselines, print the verdict and write a report."""
    from tickcast.evaluation import backtest as evaluation
    from tickcast.files import check_writable

    for path in filter(None, (out, json)):
        check_writable(path)
    result = evaluation.backtest(data, model, since, folds, ray, **read, **fit)
    print(result.verdict)
    if out:
        result.save_html(out)
    if json:
        result.save_json(json)
