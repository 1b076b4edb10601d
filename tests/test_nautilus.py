"""The actor in NautilusTrader's own backtest engine."""

import runpy
import sys
from dataclasses import dataclass

import numpy as np
import polars as pl
import pytest

import tickcast as tc
from tickcast.data.ticks.events import FIELDS
from tickcast.data.ticks.generate import Market, generate_frame
from tickcast.serving.table import level_names

pytest.importorskip("nautilus_trader")

from nautilus_trader.common.actor import Actor
from nautilus_trader.model import Bar, BarType, InstrumentId, QuoteTick, TradeId, TradeTick
from nautilus_trader.model.enums import AggressorSide, OrderType

from examples import nautilus_strategy as example
from examples.nautilus_strategy import MINUTE, bar_type, future, simulator, to_nautilus
from tickcast import nautilus
from tickcast.nautilus import ForecastActor, ForecastActorConfig, subscribe_forecasts

ESH5, ESM5, NQH5 = (future(symbol, 0.25, 50) for symbol in ("ESH5", "ESM5", "NQH5"))
ROW, TIME = pl.int_range(pl.len()), pl.col("time").dt.epoch("ns")
SIDES = {1: AggressorSide.BUYER, -1: AggressorSide.SELLER, 0: AggressorSide.NO_AGGRESSOR}


class Listener(Actor):
    def __init__(self, series):
        super().__init__()
        self.series, self.heard = series, []

    def on_start(self):
        subscribe_forecasts(self, self.series)

    def on_data(self, forecast):
        self.heard.append(forecast)

    def on_stop(self):
        pass


@dataclass
class Backtest:
    forecasts: list
    rejected: int


@pytest.fixture
def run(tmp_path):
    def run(model, instruments, data, listen="*", **config):
        model.save(path := str(tmp_path / "model.tft"))
        actor, listener = ForecastActor(ForecastActorConfig(model=path, **config)), Listener(listen)
        engine = simulator(*instruments)
        engine.add_actors([actor, listener])
        for part in data:
            engine.add_data(part)
        try:
            engine.run()
            return Backtest(listener.heard, actor.rejected)
        finally:
            engine.dispose()

    return run


@pytest.fixture(scope="module")
def es(bars):
    return bars.filter(series="ES").head(900)


def assert_equals_predict(forecasts, model, data, since=None):
    table = model.predict(data, since=since or data["time"].min())
    forecasts = sorted(forecasts, key=lambda forecast: forecast.series)
    assert len(forecasts) > 100

    def joined(name):
        return np.concatenate([getattr(forecast, name) for forecast in forecasts])

    np.testing.assert_array_equal(joined("quantiles"), table.select(level_names(model.levels)).to_numpy())
    np.testing.assert_array_equal(joined("times"), table["time"].dt.epoch("ns"))
    origins = table.filter(step=1).select("series", "contract", pl.col("origin").dt.epoch("ns"), "suspect")
    assert [(f.series, f.contract, f.origin, f.suspect) for f in forecasts] == origins.rows()
    return table


def test_bars_of_two_series_equal_predict_and_carry_doubt(run, model, bars):
    spike = pl.col("open", "high", "low", "close") * pl.when(ROW == 700).then(2).otherwise(1)
    es, nq = bars.filter(series="ES").head(900).with_columns(spike), bars.filter(series="NQ").head(900)
    data, types = [to_nautilus(es, ESH5), to_nautilus(nq, NQH5)], (bar_type(ESH5), bar_type(NQH5))
    forecasts = run(model, [ESH5, NQH5], data, bar_types=types).forecasts
    assert_equals_predict(forecasts, model, pl.concat([es, nq]))
    assert any(forecast.suspect for forecast in forecasts)
    assert all(f.ts_event == f.ts_init == f.origin + MINUTE for f in forecasts)
    only = run(model, [ESH5, NQH5], data, "NQ", bar_types=types).forecasts
    assert {forecast.instrument_id for forecast in only} == {NQH5.id}


def test_only_the_front_month_is_taken_across_a_roll(run, model, es):
    later = es.with_columns(pl.col("open", "high", "low", "close") + 50, contract=pl.lit("ESM5"))
    result = run(
        model,
        [ESH5, ESM5],
        [to_nautilus(es, ESH5), to_nautilus(later, ESM5)],
        bar_types=(bar_type(ESH5), bar_type(ESM5)),
        rolls={"ESM5.SIM": es["time"][600].isoformat()},
    )
    assert_equals_predict(result.forecasts, model, pl.concat([es[:600], later[600:]]))
    assert result.rejected == 0


def test_a_history_warms_the_stream(run, model, es, tmp_path):
    es[:600].write_parquet(history := str(tmp_path / "history.parquet"))
    result = run(model, [ESH5], [to_nautilus(es[600:], ESH5)], bar_types=(bar_type(ESH5),), history=history)
    assert_equals_predict(result.forecasts, model, es, es["time"][600])


def test_a_repeated_bar_is_passed_over_and_bars_may_be_stamped_at_their_open(run, model, es):
    data = [
        Bar(b.bar_type, b.open, b.high, b.low, b.close, b.volume, b.ts_event - MINUTE, b.ts_init)
        for b in to_nautilus(es, ESH5)
    ]
    data.insert(500, data[500])
    result = run(model, [ESH5], [data], bar_types=(bar_type(ESH5),), timestamp_on_close=False)
    assert_equals_predict(result.forecasts, model, es)
    assert result.rejected == 1


def test_bars_that_nautilus_builds_from_trades_equal_predict(run, model, es):
    es = es.with_columns(volume=pl.lit(4.0))
    trades = [
        trade(ESH5, start + (k + 1) * 10**9, price, 1, 0)
        for start, *prices in es.select(TIME, "open", "high", "low", "close").iter_rows()
        for k, price in enumerate(prices)
    ]
    minutes = BarType.from_str("ESH5.SIM-1-MINUTE-LAST-INTERNAL")
    forecasts = run(model, [ESH5], [trades], bar_types=(minutes,)).forecasts
    assert_equals_predict(forecasts, model, es[:-1])  # the run ends before the last bar closes


def trade(instrument, time, price, size, side):
    price, size = instrument.make_price(price), instrument.make_qty(size)
    return TradeTick(instrument.id, price, size, SIDES[side], TradeId(str(time)), time, time)


def test_quotes_and_trades_equal_predict(run):
    market, instrument = Market(tick=0.01, price=123.45), future("DEMO", 0.01, 1)
    model = tc.fit(generate_frame(40_000, market, 1), interval="tick", max_steps=2, progress=False)
    # A trade has the quote before it.
    traded, quote = pl.col("size") > 0, pl.col(FIELDS[:4])
    events = generate_frame(4000, market).with_columns(pl.when(~traded).then(quote).forward_fill())
    events = events.drop_nulls("bid")
    data = []
    for time, bid, ask, bid_size, ask_size, price, size, side in events.select(TIME, *FIELDS).iter_rows():
        book = *map(instrument.make_price, (bid, ask)), *map(instrument.make_qty, (bid_size, ask_size))
        quoted = QuoteTick(instrument.id, *book, time, time)
        data.append(trade(instrument, time, price, size, side) if size else quoted)
    assert 50 < sum(isinstance(tick, TradeTick) for tick in data) < 1000

    result = run(model, [instrument], [data], instrument_ids=(instrument.id,))
    last_of_stamps = list({forecast.origin: forecast for forecast in result.forecasts}.values())
    table = assert_equals_predict(last_of_stamps, model, events)
    np.testing.assert_array_equal(
        np.concatenate([forecast.probabilities for forecast in last_of_stamps]),
        table.select(model.pipeline.featurizer.kind.extras).to_numpy(),
    )
    assert result.rejected == 0


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"instrument_ids": (InstrumentId.from_str("ESH5.SIM"),)}, "takes bar_types"),
        ({"bar_types": (BarType.from_str("ESH5.SIM-5-MINUTE-LAST-EXTERNAL"),)}, "bars of 60 seconds"),
        ({"bar_types": (BarType.from_str("CLH5.SIM-1-MINUTE-LAST-EXTERNAL"),)}, "not CL"),
        ({"bar_types": (bar_type(ESH5), bar_type(ESM5))}, "say in rolls"),
        ({"bar_types": (bar_type(ESH5),), "rolls": {"ESM5": "2025-03-17"}}, "names ESM5"),
    ],
)
def test_a_wrong_config_names_its_cause(run, model, es, config, message):
    with pytest.raises(tc.ConfigError, match=message):
        run(model, [ESH5, ESM5], [to_nautilus(es[:2], ESH5)], **config)


def test_without_nautilus_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "nautilus_trader.common.actor", None)
    with pytest.raises(tc.ConfigError, match="nautilus extra"):
        runpy.run_path(nautilus.__file__)


def test_the_example_risks_no_more_than_its_budget(bars, tmp_path):
    es = bars.filter(series="ES").head(8000)
    es.write_parquet(tmp_path / "bars.parquet")
    engine = example.main([str(tmp_path / "bars.parquet"), "--max-steps", "2", "--bars", "200"])
    closes = dict(es.select(TIME + MINUTE, "close").iter_rows())
    stops = [order for order in engine.cache.orders() if order.order_type == OrderType.STOP_MARKET]
    assert len(stops) > 5
    for stop in stops:
        each = 50 * (closes[stop.ts_init] - float(stop.trigger_price))
        assert 2000 - each < each * float(stop.quantity) <= 2000
        assert engine.cache.order(stop.parent_order_id).filled_qty == stop.quantity
    engine.dispose()
