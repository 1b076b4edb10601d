"""The sequencer: the state of the compiled loop, with growth, chunks of events and snapshots."""

from collections.abc import Callable, Iterator, Mapping
from itertools import pairwise
from math import nan
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tickcast.data.bars import layout as bars
from tickcast.data.bars.builder import EARLIEST, LATEST, _grown
from tickcast.data.bars.layout import LONG_AGO, Records
from tickcast.data.report import Report
from tickcast.data.symbols import Instrument
from tickcast.data.ticks import hashmap
from tickcast.data.ticks.events import CHUNK_EVENTS, FIELDS, Events
from tickcast.data.ticks.front import Contracts
from tickcast.data.ticks.grouping import by_series
from tickcast.data.ticks.kernel import Need, Progress, sequence
from tickcast.data.ticks.layout import BOOK, CLOCK, Status
from tickcast.data.ticks.orders import OrderBook, book_of
from tickcast.errors import ModelError
from tickcast.files import Tensors, checked, prefixed, under

# Interleaved series share a larger buffer, or their chunks would be too short to be cheap.
_ROOM_PER_SERIES, _MOST_ROOM = 2048, 1 << 19
_NO_ORDERS = np.zeros((0, hashmap.WIDTH), np.int64)
DROPPED = {
    Status.SPREAD: "records of spreads",
    Status.UNMAPPED: "records of instruments with no symbol",
    Status.UNDEFINED: "records with an undefined time",
    Status.REPLAYED: "records that an overlapping download or a replay repeats",
    Status.LATE: "records that are more than a second out of time order",
    Status.OFF_MARKET: "records of off-market (XOFF) publishers",
    Status.BACK_MONTH: "records of contracts other than the front month",
    Status.UNWANTED: "records of series that --only leaves out",
    Status.PARTIAL_BOOK: "mbo records of a book whose earlier orders are missing",
}


class Sequencer:
    """Turns rows into events. `keeps` says which series are wanted."""

    def __init__(self, keeps: Callable[[str], bool] = lambda _: True) -> None:
        self.contracts, self._keeps = Contracts(), keeps
        self._known = self._known_series = 0
        self._clocks, self._books = np.zeros(0, CLOCK), np.zeros(0, BOOK)
        self._old_series, self._old_contracts = np.zeros(0, bars.SERIES), np.zeros(0, bars.CONTRACT)
        self._series_of = np.zeros(0, np.int32)
        # A book has no room for orders until it is sent one.
        self._unused = book_of(_NO_ORDERS)
        self._unused.bids.room = 0
        self._order_books: list[OrderBook] = []
        self._order_addresses = np.zeros(0, np.int64)
        self._out = Progress(
            row=0,
            subject=0,
            tally=np.zeros(len(Status), np.int64),
            moved=0,
            first_book=np.zeros(0, np.int64),
            count=0,
            **self._buffers(CHUNK_EVENTS),
        )
        self._run = sequence.native
        self._bind()

    @property
    def tally(self) -> NDArray[np.int64]:
        """How many rows have had each `Status`."""
        return self._out.tally

    @property
    def latest(self) -> int | None:
        """The earliest of the series' latest times: a replay from there repeats all that may be missing."""
        clocks = self._clocks[: self._known_series]
        times = np.where(clocks["leapt"] & (clocks["before"] != LONG_AGO), clocks["before"], clocks["last"])
        return int(times[times != LONG_AGO].min()) if (times != LONG_AGO).any() else None

    def feed(self, rows: Records) -> list[Events]:
        """Take contiguous rows. Their events wait for `release`, but for those that had to make room."""
        if len(self.contracts.instruments) != self._known:
            self._meet_contracts()
        out, released = self._out, []
        while need := self._run(rows, *self._arguments):
            if need == Need.EVENTS:
                released += self.release(hold=True)
                continue
            if need == Need.BOOK:
                self._add_book(int(rows["contract"][out.row]), int(rows["venue"][out.row]))
            elif need == Need.ORDERS:
                self._set_orders(out.subject, hashmap.items(self._order_books[out.subject].orders))
            else:
                self.contracts.cover(out.subject)
            self._bind()
        return released

    def release(self, *, hold: bool = False) -> list[Events]:
        """The events that are waiting. With `hold`, each series' last stamp waits on: it may not be whole."""
        out = self._out
        count = out.count
        if count == 0:
            return []
        if count == 1 and not hold:  # as after each record of a live feed
            instrument, out.count = self.contracts.instruments[out.contract[0]], 0
            return [
                Events(instrument.series, instrument.contract, out.time[:1].copy(), out.values[:1].copy())
            ]
        series_of = self._series_of
        contract, time, values = by_series(
            out.contract[:count], out.time[:count], out.values[:count], series_of
        )
        cuts = np.flatnonzero((contract[1:] != contract[:-1]) | (time[1:] < time[:-1])) + 1
        released, held = list[Events](), [np.zeros(0, np.int64)]
        for start, end in pairwise([0, *cuts.tolist(), count]):
            stop = end
            if hold and (end == count or series_of[contract[end]] != series_of[contract[start]]):
                stop = start + int(time[start:end].searchsorted(time[end - 1]))
                held.append(np.arange(stop, end))
            instrument = self.contracts.instruments[contract[start]]
            released += _chunks(Events(instrument.series, instrument.contract, time, values)[start:stop])
        kept = np.concatenate(held)
        self._put(contract[kept], time[kept], values[kept])
        return released

    def start_from(self, instrument: Instrument, time: int) -> None:
        """Take `instrument` as its series' front month at `time`, with no volumes known."""
        self.contracts.start_from(instrument, time)
        self._meet_contracts()

    def account(self, report: Report) -> None:
        """Add what was dropped or moved so far to `report`."""
        for status, what in DROPPED.items():
            report.drop(what, self.tally[status])
        report.keep("events that were out of order, at the stamp before them", self._out.moved)

    def state(self) -> Tensors:
        """Everything that `restore` needs: rolls, clocks, books, and the events that are waiting."""
        self._meet_contracts()
        out, orders = self._out, [hashmap.items(book.orders) for book in self._order_books]
        return prefixed("rolls", self.contracts.state()) | {
            "clocks": self._clocks[: self._known_series].view(np.int64).copy(),
            "books": self._books[: len(orders)].view(np.int64).copy(),
            "order_counts": np.array([len(own) for own in orders], np.int64),
            "orders": np.concatenate([_NO_ORDERS, *orders]),
            "contract": out.contract[: out.count].astype(np.int64),
            "time": out.time[: out.count].copy(),
            "values": out.values[: out.count].view(np.int64).copy(),
        }

    def restore(self, state: Mapping[str, NDArray[Any]]) -> None:
        """Fill a new sequencer from `state`, which is not trusted."""
        self.contracts.restore(under("rolls", state))
        self._meet_contracts()
        counts = checked(state, "order_counts", np.int64, (None,))
        orders = checked(state, "orders", np.int64, (None, hashmap.WIDTH))
        clocks = _records(state, "clocks", CLOCK, self._known_series)
        books = _records(state, "books", BOOK, len(counts))
        contract = checked(state, "contract", np.int64, (None,))
        time = checked(state, "time", np.int64, contract.shape)
        values = checked(state, "values", np.int64, (len(contract), len(FIELDS))).view(np.float64)
        numbers, times = np.r_[books["contract"], clocks["leaper"], contract], clocks[["last", "before"]]
        sound = (
            ((numbers >= 0) & (numbers < self._known)).all()
            and (self._series_of[clocks["leaper"]] == np.arange(len(clocks))).all()
            and all(t == LONG_AGO or EARLIEST <= t <= LATEST for pair in times.tolist() for t in pair)
            and (counts >= 0).all()
            and counts.sum() == len(orders)
            and ((orders[:, hashmap.AMOUNT] != 0) & (np.abs(orders[:, hashmap.AMOUNT] / 2**32) < 1)).all()
        )
        if not sound:
            raise ModelError("the snapshot's order books are damaged")
        all_series, contracts, *_ = self.contracts.arrays()
        for number, clock in enumerate(clocks):
            wanted = self._clocks[number]["wanted"]
            self._clocks[number] = clock
            self._clocks[number]["wanted"] = wanted
            self._old_series[number] = all_series[number]
            self._old_contracts[number] = contracts[clock["leaper"]]
        for index, (book, end) in enumerate(zip(books, counts.cumsum(), strict=True)):
            self._add_book(int(book["contract"]), int(book["venue"]))
            sibling = self._books[index]["sibling"]
            self._books[index] = book
            self._books[index]["sibling"] = sibling
            if counts[index]:
                self._set_orders(index, orders[end - counts[index] : end])
        self._put(contract, time, values)
        self._bind()

    def _bind(self) -> None:
        own = self._clocks, self._books, self._order_addresses, self._old_series, self._old_contracts
        self._arguments = self._out.address, *own, *self.contracts.arrays()

    @staticmethod
    def _buffers(room: int) -> dict[str, Any]:
        arrays = {"contract": np.empty(room, np.int32), "time": np.empty(room, np.int64)}
        return {"room": room, "values": np.empty((room, len(FIELDS))), **arrays}

    def _put(self, contract: NDArray[Any], time: NDArray[Any], values: NDArray[Any]) -> None:
        """Make these the only events that are waiting."""
        out, count = self._out, len(time)
        room = max(2 * count, min(CHUNK_EVENTS + _ROOM_PER_SERIES * (self._known_series - 1), _MOST_ROOM))
        if room > out.room:
            for name, value in self._buffers(room).items():
                setattr(out, name, value)
        out.contract[:count], out.time[:count], out.values[:count], out.count = contract, time, values, count

    def _meet_contracts(self) -> None:
        """Give the contracts and series that have been added since the last call their records."""
        count, names = len(self.contracts.instruments), self.contracts.series
        all_series, contracts, *_ = self.contracts.arrays()
        self._out.first_book = _grown(self._out.first_book, count)
        self._out.first_book[self._known : count] = -1
        self._series_of = contracts["series"][:count].astype(np.int32)
        self._clocks, self._old_series, self._old_contracts = (
            _grown(array, len(names)) for array in (self._clocks, self._old_series, self._old_contracts)
        )
        new = slice(self._known_series, len(names))
        clocks = self._clocks[new]
        clocks["wanted"], clocks["leaper"] = [*map(self._keeps, names[new])], all_series["first"][new]
        clocks["last"] = clocks["before"] = clocks["shown_at"] = LONG_AGO
        clocks["bid"] = clocks["ask"] = nan
        self._known, self._known_series = count, len(names)
        self._bind()

    def _add_book(self, contract: int, venue: int) -> None:
        index = len(self._order_books)
        self._books = _grown(self._books, index + 1)
        self._order_addresses = _grown(self._order_addresses, index + 1)
        self._order_books.append(self._unused)
        self._order_addresses[index] = self._unused.address
        book = self._books[index]
        book["contract"], book["venue"], book["sibling"] = contract, venue, self._out.first_book[contract]
        book["seen"], book["bid"], book["ask"] = LONG_AGO, nan, nan
        self._out.first_book[contract] = index

    def _set_orders(self, index: int, orders: NDArray[np.int64]) -> None:
        book = self._order_books[index] = book_of(orders)
        self._order_addresses[index] = book.address


def _records(state: Mapping[str, NDArray[Any]], name: str, dtype: np.dtype[Any], count: int) -> Records:
    return checked(state, name, np.int64, (count * dtype.itemsize // 8,)).view(dtype)


def _chunks(events: Events) -> Iterator[Events]:
    """`events` in chunks of about `CHUNK_EVENTS`, none of which ends inside a stamp."""
    while len(events) > CHUNK_EVENTS:
        stop = int(events.time.searchsorted(events.time[CHUNK_EVENTS - 1], "right"))
        yield events[:stop]
        events = events[stop:]
    if len(events):
        yield events
