"""A NautilusTrader actor that turns its bars, quotes and trades into forecasts on the message bus."""

from dataclasses import dataclass, field
from math import nan

from tickcast.compiled.struct import F64, I64
from tickcast.data.options import MAX_TIME, SECOND, parse_time
from tickcast.data.symbols import identify
from tickcast.errors import ConfigError, RejectedBar, listed, missing_extra
from tickcast.forecaster.forecaster import load

try:
    from nautilus_trader.common.actor import Actor
    from nautilus_trader.common.config import ActorConfig
    from nautilus_trader.core.data import Data
    from nautilus_trader.model.data import Bar, BarType, DataType, QuoteTick, TradeTick
    from nautilus_trader.model.enums import AggressorSide
    from nautilus_trader.model.identifiers import InstrumentId
    from nautilus_trader.model.instruments import FuturesContract
    from nautilus_trader.model.objects import FIXED_PRECISION, Price, Quantity
except ImportError as error:
    raise ConfigError(missing_extra("the NautilusTrader actor", "nautilus")) from error

_SCALE = 10**FIXED_PRECISION
_SIDES = {AggressorSide.BUYER: 1, AggressorSide.SELLER: -1}


@dataclass(frozen=True, slots=True, eq=False)
class Forecast(Data):
    """The forecast after one bar, quote or trade. `origin` and `times` are stamped as in `predict`."""

    ts_event: int = field()  # an empty `field` keeps the base class's property from becoming a default
    ts_init: int = field()
    actor_id: str
    instrument_id: InstrumentId
    series: str
    contract: str | None
    origin: int
    times: I64
    targets: tuple[str, ...]
    levels: tuple[float, ...]
    quantiles: F64  # [step, level], after an axis of targets if there are several
    probabilities: F64 | None  # a tick model's [step, 3]: the mean of the mid, `p_down` and `p_up`
    suspect: bool


def forecast_type(series: str) -> DataType:
    """The data type that a series' forecasts are published under."""
    return DataType(Forecast, metadata={"series": series})


def subscribe_forecasts(actor: Actor, series: str = "*") -> None:
    """Send the forecasts of one series, or of all, to an actor's or a strategy's `on_data`."""
    # `subscribe_data` would also ask a data client for them, and no client has them.
    actor.msgbus.subscribe(f"data.{forecast_type(series).topic}", actor.handle_data)


class ForecastActorConfig(ActorConfig, frozen=True):  # type: ignore[call-arg, unused-ignore]
    """A bar model takes `bar_types`, and a tick model the quotes and trades of `instrument_ids`.

    `model`, `history` and `state` are paths, as `tickcast.load` and `model.stream` take them. `series` names
    the model's series for an instrument id whose symbol does not. `rolls` gives the time from which an
    instrument id is the front month, for each contract of a series but the first. `timestamp_on_close`
    says that a bar's `ts_event` is its close, as it is by default in Nautilus.
    """

    model: str
    bar_types: tuple[BarType, ...] = ()
    instrument_ids: tuple[InstrumentId, ...] = ()
    history: str | None = None
    state: str | None = None
    series: dict[str, str] | None = None
    rolls: dict[str, str] | None = None
    timestamp_on_close: bool = True


@dataclass(slots=True)
class _Route:
    """Where an instrument's data goes, while it is the front month."""

    series: str
    contract: str | None
    data_type: DataType
    since: int
    until: int = MAX_TIME
    quote: tuple[float, float, float, float] = (nan, nan, 0.0, 0.0)  # bid, ask and their sizes


class ForecastActor(Actor):
    """Publishes a `Forecast` after each bar, or each quote and trade, once the model is warm.

    A row that `stream` rejects is logged, counted in `rejected` and passed over.
    """

    def __init__(self, config: ForecastActorConfig) -> None:
        super().__init__(config)
        self.model = load(config.model)
        self._ids = [own.instrument_id for own in config.bar_types] + list(config.instrument_ids)
        self._check_config()
        self._stamp_offset = self.model.interval if config.timestamp_on_close else 0
        self._routes: dict[InstrumentId, _Route] = {}
        self.on_reset()

    def on_reset(self) -> None:
        """Start again from the configured history or snapshot."""
        self.stream = self.model.stream(self.config.history, self.config.state)
        self.rejected, self._warned_of_stamps = 0, False

    def on_start(self) -> None:
        """Subscribe to the configured data."""
        self._routes = {instrument_id: self._route(instrument_id) for instrument_id in self._ids}
        for instrument_id, route in self._routes.items():
            starts = [own.since for own in self._routes.values() if own.series == route.series]
            if starts.count(route.since) > 1:
                raise ConfigError(
                    f"{instrument_id} shares the series {route.series} with another instrument: "
                    "say in rolls when each becomes the front month"
                )
            route.until = min((start for start in starts if start > route.since), default=MAX_TIME)
        self.on_resume()

    def on_resume(self) -> None:
        """Subscribe again after a stop."""
        for bar_type in self.config.bar_types:
            self.subscribe_bars(bar_type)
        for instrument_id in self.config.instrument_ids:
            self.subscribe_quote_ticks(instrument_id)
            self.subscribe_trade_ticks(instrument_id)

    def on_stop(self) -> None:
        """Unsubscribe. The stream keeps its state."""
        for bar_type in self.config.bar_types:
            self.unsubscribe_bars(bar_type)
        for instrument_id in self.config.instrument_ids:
            self.unsubscribe_quote_ticks(instrument_id)
            self.unsubscribe_trade_ticks(instrument_id)

    def on_bar(self, bar: Bar) -> None:
        """Forecast from a finished bar."""
        instrument_id, start = bar.bar_type.instrument_id, bar.ts_event - self._stamp_offset
        route = self._routes[instrument_id]
        # Nautilus's aggregator fills quiet spells and closures with empty bars, which no market printed.
        filler = not bar.volume.raw and bar.bar_type.is_internally_aggregated()
        if filler or bar.is_revision or not route.since <= start < route.until:
            return
        if 0 < self._stamp_offset <= bar.ts_init - bar.ts_event and not self._warned_of_stamps:
            self._warned_of_stamps = True
            self.log.warning(
                f"{bar} came a whole bar late: if its stamp is its open, unset timestamp_on_close"
            )
        values = map(_number, (bar.open, bar.high, bar.low, bar.close, bar.volume))
        try:
            quantiles = self.stream.push(route.series, start, *values, route.contract)
        except RejectedBar as error:
            self._reject(error)
        else:
            self._publish(instrument_id, route, bar.ts_event, start, quantiles)

    def on_quote_tick(self, tick: QuoteTick) -> None:
        """Forecast from a quote, which is then the one in force."""
        route, bid_size, ask_size = self._routes[tick.instrument_id], tick.bid_size, tick.ask_size
        bid, ask = _side_price(tick.bid_price, bid_size), _side_price(tick.ask_price, ask_size)
        quote = bid, ask, _number(bid_size), _number(ask_size)
        if self._take_event(tick, route, (*quote, nan, 0.0, 0)):
            route.quote = quote

    def on_trade_tick(self, tick: TradeTick) -> None:
        """Forecast from a trade, with the quote in force."""
        route, side = self._routes[tick.instrument_id], _SIDES.get(tick.aggressor_side, 0)
        self._take_event(tick, route, (*route.quote, _number(tick.price), _number(tick.size), side))

    def _take_event(self, tick: QuoteTick | TradeTick, route: _Route, values: tuple) -> bool:
        """Push an event of the front month. Returns False if the stream rejects it."""
        time, last = tick.ts_event, self.stream.series.last_time(route.series)
        # Quotes and trades come separately. As in files, one slightly behind takes the series' time.
        if last is not None and 0 < last - time <= SECOND:
            time = last
        if route.since <= time < route.until:
            try:
                quantiles = self.stream.push_tick(route.series, time, *values, contract=route.contract)
            except RejectedBar as error:
                self._reject(error)
                return False
            self._publish(tick.instrument_id, route, time, time, quantiles)
        return True

    def _publish(
        self, instrument_id: InstrumentId, route: _Route, ts_event: int, origin: int, quantiles: F64 | None
    ) -> None:
        if quantiles is None:
            return
        model, stream, series = self.model, self.stream, route.series
        forecast = Forecast(
            ts_event=ts_event,
            ts_init=self.clock.timestamp_ns(),
            actor_id=self.id.value,
            instrument_id=instrument_id,
            series=series,
            contract=route.contract,
            origin=origin,
            times=stream.series.times(series),
            targets=model.targets,
            levels=stream.levels,
            quantiles=quantiles,
            probabilities=None if model.interval else stream.series.probabilities(series),
            suspect=stream.series.suspect(series),
        )
        self.publish_data(route.data_type, forecast)

    def _reject(self, error: RejectedBar) -> None:
        self.rejected += 1
        self.log.warning(f"rejected: {error}")

    def _route(self, instrument_id: InstrumentId) -> _Route:
        futures = isinstance(self.cache.instrument(instrument_id), FuturesContract) or None
        if (named := identify(instrument_id.symbol.value, futures)) is None:
            raise ConfigError(f"{instrument_id} is a spread: the model forecasts outright contracts")
        series = (self.config.series or {}).get(instrument_id.value, named.series)
        if series not in self.model.series:
            raise ConfigError(
                f"the model was fitted on {listed(self.model.series)}, not {series}: "
                f"say in series which of them {instrument_id} is"
            )
        roll = (self.config.rolls or {}).get(instrument_id.value)
        since = -MAX_TIME if roll is None else parse_time(roll)
        return _Route(series, named.contract, forecast_type(series), since)

    def _check_config(self) -> None:
        config, interval, featurizer = self.config, self.model.interval, self.model.pipeline.featurizer
        if featurizer.kind.name == "panel" or len(featurizer.columns.order):
            raise ConfigError(f"{config.model} needs columns that Nautilus's bars, quotes and trades lack")
        wanted, other = ("bar_types", "instrument_ids") if interval else ("instrument_ids", "bar_types")
        if not getattr(config, wanted) or getattr(config, other):
            raise ConfigError(f"a model of {featurizer.kind.noun} takes {wanted}, and no {other}")
        for bar_type in config.bar_types:
            if not bar_type.spec.is_time_aggregated() or bar_type.spec.get_interval_ns() != interval:
                raise ConfigError(f"the model takes bars of {interval / SECOND:g} seconds, not {bar_type}")
        ids = {instrument_id.value for instrument_id in self._ids}
        if len(ids) < len(self._ids):
            raise ConfigError(f"{wanted} has an instrument twice")
        if unknown := sorted({*(config.series or ()), *(config.rolls or ())} - ids):
            raise ConfigError(f"series or rolls names {listed(unknown)}, which {wanted} does not")


def _number(value: Price | Quantity) -> float:
    """The float nearest to the decimal, as a file's reader gives it. `as_double` rounds twice."""
    return value.raw / _SCALE


def _side_price(price: Price, size: Quantity) -> float:
    """NaN for a side of the book with no orders."""
    return _number(price) if price.raw or size.raw else nan
