"""A made-up top of book, with a known link from size imbalance to the next move of the mid price."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import exp, log, nan
from typing import TYPE_CHECKING

import numpy as np

from tickcast.compiled.jit import entry, inline
from tickcast.compiled.struct import F64, I64, Struct, shifted
from tickcast.data.options import DAY, HOUR, SECOND, parse_time
from tickcast.data.ticks.events import (
    ASK,
    ASK_SIZE,
    BID,
    BID_SIZE,
    CHUNK_EVENTS,
    FIELDS,
    PRICE,
    SIDE,
    SIZE,
    Events,
)
from tickcast.errors import ConfigError

if TYPE_CHECKING:
    import polars as pl

_WIDTH = len(FIELDS)
# Each event's uniform draws.
_GAP, _TIE, _PACE, _BURST, _KIND, _DIRECTION, _STYLE, _AMOUNT, _OTHER_AMOUNT, _DRAWS = range(10)
_SHARED_STAMPS = 0.25
_TRADES = 0.06  # of the events that leave the mid where it is
_DEPTH = 40  # the mean size of a queue
_BURST_STARTS, _BURST_ENDS, _BURST_SPEED = 0.05, 0.1, 30.0
_PACE_MEMORY, _PACE_SHOCK = 0.999, 0.08  # of the slow swings in activity, whose log has a variance of 0.27
# What the gaps would average, over those of a calm market at its usual pace.
_IN_BURSTS = _BURST_STARTS / (_BURST_STARTS + _BURST_ENDS)
_PACE_VARIANCE = _PACE_SHOCK**2 / 12 / (1 - _PACE_MEMORY**2)
_MEAN_GAP = (1 - _SHARED_STAMPS) * (1 - _IN_BURSTS + _IN_BURSTS / _BURST_SPEED) * exp(_PACE_VARIANCE / 2)
_SATURDAY, _EPOCH_WEEKDAY = 5, 3
_BILLION = 1e9


@dataclass(frozen=True)
class Market:
    """What to generate.

    An event moves the mid with probability `moves`, and then up with probability
    `(1 + link * imbalance) / 2`, where imbalance is `(bid_size - ask_size) / (bid_size + ask_size)` just
    before. Nothing else bears on direction, so with a `link` of 0 the mid is a martingale. `rate` is the
    mean number of events a second. A session of `hours` opens at `start`, and at that hour of each weekday.
    """

    link: float = 0.6
    series: str = "DEMO"
    contract: str | None = None
    start: str | int = "2025-03-03T14:30"
    hours: float = 6.5
    rate: float = 50.0
    moves: float = 0.05
    price: float = 5000.0
    tick: float = 0.25

    def __post_init__(self) -> None:
        if not (-1 <= self.link <= 1 and 0 <= self.moves <= 1):
            raise ConfigError("link must be from -1 to 1, and moves from 0 to 1")
        if not (0 < self.hours <= 24 and self.rate > 0 and 0 < self.tick < self.price):
            raise ConfigError("hours must be from 0 to 24, rate positive, and tick from 0 to the price")


class _State(Struct):
    """Prices count ticks, each of `tick` billionths."""

    link: float
    moves: float
    gap: float
    tick: int
    session: int
    opened: int
    time: int
    pace: float
    bursting: int
    bid: int
    ask: int
    bid_size: int
    ask_size: int


def generate_events(count: int, market: Market = Market(), seed: int = 0) -> Iterator[Events]:
    """`count` events in chunks. A longer run starts with a shorter one's events.

    >>> events = next(generate_events(1000, Market(link=0.0), seed=1))
    """
    random, start, bid = (
        np.random.default_rng(seed),
        parse_time(market.start),
        round(market.price / market.tick),
    )
    state = _State(
        link=market.link,
        moves=market.moves,
        gap=SECOND / market.rate / _MEAN_GAP,
        tick=round(market.tick * _BILLION),
        session=round(market.hours * HOUR),
        opened=start,
        time=start,
        pace=0.0,
        bursting=0,
        bid=bid,
        ask=bid + 1,
        bid_size=_DEPTH,
        ask_size=_DEPTH,
    )
    for done in range(0, count, CHUNK_EVENTS):
        size = min(CHUNK_EVENTS, count - done)
        time, values = np.empty(size, np.int64), np.empty((size, _WIDTH))
        _fill(state.address, random.random((size, _DRAWS)), size, time, values)
        yield Events(market.series, market.contract, time, values)


def generate_frame(count: int, market: Market = Market(), seed: int = 0) -> pl.DataFrame:
    """The same events as one table, which `fit` and `predict` read."""
    import polars as pl

    if count < 1:
        raise ConfigError(f"count must be at least 1, not {count}")
    return pl.concat(events.to_frame() for events in generate_events(count, market, seed))


@inline
def _exponential(draw: float, mean: float) -> int:
    """A whole number from 1 up."""
    return 1 + int(-mean * log(1 - draw))


@inline
def _wait(state: _State, draws: F64, may_share: bool) -> None:
    state.pace = _PACE_MEMORY * state.pace + _PACE_SHOCK * (draws[_PACE] - 0.5)
    if draws[_BURST] < (_BURST_ENDS if state.bursting else _BURST_STARTS):
        state.bursting = 1 - state.bursting
    if not (may_share and draws[_TIE] < _SHARED_STAMPS):
        gap = state.gap * exp(state.pace) / (_BURST_SPEED if state.bursting else 1.0)
        state.time += _exponential(draws[_GAP], gap)
    while state.time >= state.opened + state.session:
        closed = state.opened + state.session
        state.opened += DAY
        while (state.opened // DAY + _EPOCH_WEEKDAY) % 7 >= _SATURDAY:
            state.opened += DAY
        state.time += state.opened - closed


@inline
def _move(state: _State, draws: F64) -> tuple[int, int, int]:
    """Move the mid, by the same steps up as down. Returns the price, size and side of the trade, if any."""
    imbalance = (state.bid_size - state.ask_size) / (state.bid_size + state.ask_size)
    up = draws[_DIRECTION] < (1 + state.link * imbalance) / 2
    # The queue ahead goes, or an order improves the queue behind, or both.
    wide = state.ask - state.bid > 1
    goes, improves = not wide or draws[_STYLE] < 0.1, wide or draws[_STYLE] < 0.7
    trade = (state.ask, state.ask_size, 1) if up else (state.bid, state.bid_size, -1)
    deep, fresh = _exponential(draws[_AMOUNT], _DEPTH), _exponential(draws[_OTHER_AMOUNT], _DEPTH / 2)
    if goes and up:
        state.ask, state.ask_size = state.ask + 1, deep
    elif goes:
        state.bid, state.bid_size = state.bid - 1, deep
    if improves and up:
        state.bid, state.bid_size = state.bid + 1, fresh
    elif improves:
        state.ask, state.ask_size = state.ask - 1, fresh
    return trade if goes and draws[_KIND] < state.moves / 2 else (0, 0, 0)


@inline
def _change_size(state: _State, draws: F64) -> tuple[int, int, int]:
    """Add to one queue, or cancel or trade part of it."""
    at_bid, is_trade = draws[_DIRECTION] < 0.5, draws[_STYLE] < _TRADES
    queue, amount = state.bid_size if at_bid else state.ask_size, _exponential(draws[_AMOUNT], _DEPTH / 10)
    grows = not is_trade and draws[_OTHER_AMOUNT] < _DEPTH / (_DEPTH + queue)
    # A queue that a trade would empty is refilled, as an iceberg order's is.
    left = queue + amount if grows or queue == 1 else max(queue - amount, 1)
    if at_bid:
        state.bid_size = left
    else:
        state.ask_size = left
    if not is_trade:
        return 0, 0, 0
    return (state.bid, min(amount, queue), -1) if at_bid else (state.ask, min(amount, queue), 1)


@entry
def _fill(state: _State, all_draws: F64, count: int, time: I64, values: F64) -> None:
    for i in range(count):
        draws, event = shifted(all_draws, i * _DRAWS), shifted(values, i * _WIDTH)
        _wait(state, draws, i > 0)
        price, size, side = _move(state, draws) if draws[_KIND] < state.moves else _change_size(state, draws)
        time[i] = state.time
        event[BID], event[ASK] = state.bid * state.tick / _BILLION, state.ask * state.tick / _BILLION
        event[BID_SIZE], event[ASK_SIZE] = state.bid_size, state.ask_size
        event[PRICE], event[SIZE], event[SIDE] = price * state.tick / _BILLION if size else nan, size, side
