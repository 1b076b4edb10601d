"""A NautilusTrader strategy that takes its size, stop-loss and take-profit from forecast quantiles.

    python examples/nautilus_strategy.py DATA [--risk 2000] [--multiplier 50] [--max-time 60]

It buys whenever it is flat, so it has no edge and claims no profit: put your own signal in its place.
DATA is one-minute bars of one future. The end of its last contract is traded, and the rest is fitted on.
"""

import argparse
import math
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl
from nautilus_trader.backtest.engine import BacktestEngine
from nautilus_trader.config import BacktestEngineConfig, LoggingConfig, StrategyConfig
from nautilus_trader.model import Bar, BarType, InstrumentId, Money, Price, Quantity, Symbol, Venue
from nautilus_trader.model.currencies import USD
from nautilus_trader.model.enums import AccountType, AssetClass, OmsType, OrderSide
from nautilus_trader.model.instruments import FuturesContract
from nautilus_trader.trading.strategy import Strategy

import tickcast as tc
from tickcast.nautilus import Forecast, ForecastActor, ForecastActorConfig, subscribe_forecasts

MINUTE = 60 * 10**9


class BracketConfig(StrategyConfig, frozen=True):
    risk: float  # what is lost if the stop fills at its price
    rate: float = 0.05  # the chance that each exit is touched within the horizon


class Bracket(Strategy):
    """Needs models of the targets `low` and `high`: the extremes on the way are what an order meets."""

    def on_start(self) -> None:
        self.expires, self.latest = 0, dict[str, Forecast]()
        subscribe_forecasts(self)

    def on_data(self, forecast: Forecast) -> None:
        self.latest[forecast.targets[0]] = forecast
        low, high = self.latest.get("low"), self.latest.get("high")
        if not (low and high and low.origin == high.origin):
            return
        if self.portfolio.is_flat(forecast.instrument_id):
            if not (low.suspect or high.suspect):
                self.enter(low, high)
        elif forecast.origin >= self.expires:  # the quantiles say nothing beyond their horizon
            self.cancel_all_orders(forecast.instrument_id)
            self.close_all_positions(forecast.instrument_id)

    def enter(self, lows: Forecast, highs: Forecast) -> None:
        instrument = self.cache.instrument(lows.instrument_id)
        tick, rate = float(instrument.price_increment), self.config.rate
        close = float(self.cache.bar(bar_type(instrument)).close)
        low = lows.quantiles[-1, lows.levels.index(rate)]
        high = highs.quantiles[-1, highs.levels.index(round(1 - rate, 6))]
        stop = min(tick * math.floor(low / tick), close - tick)
        profit = max(tick * math.ceil(high / tick), close + tick)
        if size := int(self.config.risk / ((close - stop) * float(instrument.multiplier))):
            orders = self.order_factory.bracket(
                instrument.id,
                OrderSide.BUY,
                instrument.make_qty(size),
                sl_trigger_price=instrument.make_price(stop),
                tp_price=instrument.make_price(profit),
            )
            self.expires = lows.times[-1]
            self.submit_order_list(orders)


def future(symbol: str, tick: float, multiplier: int) -> FuturesContract:
    """A contract on the simulated venue that does not expire."""
    increment = Price.from_str(f"{tick:.9f}".rstrip("0").rstrip("."))
    return FuturesContract(
        InstrumentId(Symbol(symbol), Venue("SIM")), Symbol(symbol), AssetClass.INDEX, USD,
        increment.precision, increment, Quantity.from_int(multiplier), Quantity.from_int(1),
        underlying=symbol, activation_ns=0, expiration_ns=2**62, ts_event=0, ts_init=0,
    )  # fmt: skip


def bar_type(instrument: FuturesContract) -> BarType:
    return BarType.from_str(f"{instrument.id}-1-MINUTE-LAST-EXTERNAL")


def to_nautilus(bars: pl.DataFrame, instrument: FuturesContract) -> list[Bar]:
    """Bars stamped at their close, as Nautilus wants them."""
    rows = bars.select(pl.col("time").dt.epoch("ns") + MINUTE, "volume", "open", "high", "low", "close")
    kind = bar_type(instrument)
    return [
        Bar(kind, *map(instrument.make_price, prices), Quantity(volume, 0), close, close)
        for close, volume, *prices in rows.iter_rows()
    ]


def simulator(*instruments: FuturesContract) -> BacktestEngine:
    engine = BacktestEngine(
        BacktestEngineConfig(logging=LoggingConfig(log_level="ERROR"), run_analysis=False)
    )
    engine.add_venue(Venue("SIM"), OmsType.NETTING, AccountType.MARGIN, [Money(10_000_000, USD)])
    for instrument in instruments:
        engine.add_instrument(instrument)
    return engine


def main(arguments: list[str] | None = None) -> BacktestEngine:
    """Fits both models, trades the bars that they never saw, and prints the fills."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", help="a file, folder or glob of bars")
    parser.add_argument("--bars", type=int, default=2000, help="how many to trade, at most")
    parser.add_argument("--risk", type=float, default=2000, help="dollars between the entry and the stop")
    parser.add_argument("--multiplier", type=int, default=50, help="dollars a point")
    parser.add_argument("--max-time", type=float, default=60, help="seconds for each fit")
    parser.add_argument("--max-steps", type=int, help="optimiser steps for each fit")
    options = parser.parse_args(arguments)

    bars = tc.read(options.data)
    if bars["series"].n_unique() > 1:
        parser.error("DATA must hold one series")
    series, contract = bars["series"][-1], bars["contract"][-1]
    traded = bars.filter(pl.col("contract").eq_missing(contract)).tail(options.bars)
    past = bars.filter(pl.col("time") < traded["time"][0])
    limits = {"max_time": options.max_time, "max_steps": options.max_steps}
    models = {target: tc.fit(past, target=target, **limits) for target in ("low", "high")}
    instrument = future(contract or series, models["low"].tick(series) or 0.01, options.multiplier)

    engine, minutes = simulator(instrument), (bar_type(instrument),)
    engine.add_data(to_nautilus(traded, instrument))
    with TemporaryDirectory() as folder:
        past.write_parquet(history := str(Path(folder, "history.parquet")))
        for target, model in models.items():
            model.save(path := str(Path(folder, f"{target}.tft")))
            config = ForecastActorConfig(component_id=target, model=path, history=history, bar_types=minutes)
            engine.add_actor(ForecastActor(config))
    engine.add_strategy(Bracket(BracketConfig(risk=options.risk)))
    engine.run()
    print(engine.trader.generate_order_fills_report().filter(["type", "side", "quantity", "avg_px"]))
    return engine


if __name__ == "__main__":
    main()
