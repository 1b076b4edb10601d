"""`tickcast demo`: the whole job on data that is already installed."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tickcast.cli.output import check_not_data

if TYPE_CHECKING:
    import polars as pl

    from tickcast.forecaster.forecaster import Forecaster

UNTIL = "2015-01-01"
STEPS = 300
_SHOWN_LEVELS = ("q0.05", "q0.25", "q0.5", "q0.75", "q0.95")


def demo(
    out: Annotated[
        Path, typer.Option("--out", "-o", help="The report. The fan chart goes beside it, as a PNG.")
    ] = Path("tickcast-demo.html"),
) -> None:
    """Fit on the daily S&P 500 and NASDAQ, print a forecast and a verdict, and write a report."""
    from tickcast.evaluation.backtest import backtest
    from tickcast.evaluation.plots import fan_chart
    from tickcast.files import atomic
    from tickcast.training.fit import fit

    check_not_data(out)
    picture = out.with_name(f"{out.name.removesuffix('.html')}.png")
    bars = _index_bars()
    print(f"Daily S&P 500 and NASDAQ bars, 1999 to 2018. Fitting on those before {UNTIL}.", file=sys.stderr)
    model = fit(bars, until=UNTIL, calendar="NYSE", max_steps=STEPS)
    _print_forecast(model, bars)
    result = backtest(bars, model)
    print(f"Held out from {UNTIL} on, {result.origins:,} forecasts:")
    print(result.findings.headline, result.findings.skill, result.findings.coverage, sep="\n")
    result.save_html(out)
    with atomic(picture) as partial:
        fan_chart(model, bars, "SP500").savefig(partial, format="png", dpi=150)
    print(f"\nReport: {out}\nFan chart: {picture}")


def _index_bars() -> pl.DataFrame:
    """The Yahoo Finance bars that the `arch` package ships."""
    import polars as pl
    from arch.data import nasdaq, sp500

    columns = ("Open", "High", "Low", "Close", "Volume")
    return pl.concat(
        pl.DataFrame(
            {"series": name, "time": table.index.to_numpy().astype("datetime64[ns]")}
            | {column.lower(): table[column].to_numpy(float) for column in columns}
        )
        for name, table in (("SP500", sp500.load()), ("NASDAQ", nasdaq.load()))
    )


def _print_forecast(model: Forecaster, bars: pl.DataFrame) -> None:
    import polars as pl

    from tickcast.cli.output import emit

    forecast = model.predict(bars).filter(pl.col("step").is_in([1, 5, model.horizon]))
    print(f"The next closes, forecast on {forecast['origin'][0]:%Y-%m-%d}:")
    emit([forecast.select("series", "step", pl.col("time").dt.date(), pl.col(_SHOWN_LEVELS).round(2))], None)
