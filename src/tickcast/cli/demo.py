"""`tickcast demo`: risk from real daily bars, then a tick model, on data that needs no download."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tickcast.cli.output import check_not_data, emit

if TYPE_CHECKING:
    import polars as pl

    from tickcast.forecaster.forecaster import Forecaster

UNTIL = "2015-01-01"
STEPS = 120
EVENTS = 150_000
_HELD = {"series": ["SP500", "NASDAQ"], "quantity": [2, -1], "multiplier": [50, 20], "currency": "USD"}


def demo(
    out: Annotated[
        Path, typer.Option("--out", "-o", help="The report. The fan chart goes beside it, as a PNG.")
    ] = Path("tickcast-demo.html"),
) -> None:
    """Print stops, VaR and shortfall from real daily bars, then forecast a generated order book."""
    check_not_data(out)
    _daily_bars(out)
    _order_book()


def _daily_bars(out: Path) -> None:
    from tickcast.evaluation.backtest import backtest
    from tickcast.evaluation.plots import fan_chart
    from tickcast.files import atomic
    from tickcast.training.fit import fit

    bars, picture = _index_bars(), out.with_name(f"{out.name.removesuffix('.html')}.png")
    print(f"Real daily S&P 500 and NASDAQ bars, 1999 to 2018. Fitting before {UNTIL}.", file=sys.stderr)
    model = fit(bars, until=UNTIL, target=("price", "low", "high"), calendar="NYSE", max_steps=STEPS)
    _print_risk(model, bars)
    result = backtest(bars, model)
    print(f"Held out from {UNTIL} on, {result.origins:,} forecasts:")
    print(result.verdict)
    result.save_html(out)
    with atomic(picture) as partial:
        fan_chart(model, bars, "SP500").savefig(partial, format="png", dpi=150)
    print(f"Report: {out}\nFan chart: {picture}\n")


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


def _print_risk(model: Forecaster, bars: pl.DataFrame) -> None:
    import polars as pl

    shown, day = pl.col("step").is_in([1, model.horizon]), pl.col("time").dt.date()
    forecast = model.predict(bars).filter(shown)
    levels = {"median": ("price", "q0.5"), "long_stop": ("low", "q0.05"), "short_stop": ("high", "q0.95")}
    prices = {
        name: forecast.filter(target=target)[level].round(2) for name, (target, level) in levels.items()
    }
    print(f"From {forecast['origin'][0]:%Y-%m-%d}: the median close, and stops with a 5% chance of a touch")
    emit([forecast.filter(target="price").select("series", day, **prices)], None)
    risk = model.risk(bars, positions=pl.DataFrame(_HELD)).filter(shown)
    print("VaR and expected shortfall in dollars, long $100 a point of SP500 and short $20 of NASDAQ")
    emit([risk.select("series", day, pl.col("var0.01", "es0.025").round().cast(int))], None)


def _order_book() -> None:
    import polars as pl

    from tickcast.data.ticks.generate import generate_frame
    from tickcast.forecaster.bench import tick_latency
    from tickcast.training.fit import fit

    print(f"A generated order book, not market data: {EVENTS:,} events in which imbalance leads the mid.")
    quotes = generate_frame(EVENTS)
    model = fit(quotes, interval="tick", max_steps=STEPS)
    last = quotes.row(-1, named=True)
    print(
        f"After {last['bid_size']:g} bid at {last['bid']} and {last['ask_size']:g} offered at {last['ask']}:"
    )
    ahead = (pl.col("time") - pl.col("origin")).dt.total_milliseconds().alias("ms_ahead")
    emit(
        [model.predict(quotes).select(ahead, "q0.05", "q0.5", "q0.95", pl.col("p_down", "p_up").round(3))],
        None,
    )
    latency = tick_latency(model.pipeline)
    print(f"A tick to a forecast, from Python: {latency.p50:.1f} us at the median, {latency.p99:.1f} at p99.")
