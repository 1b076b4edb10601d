"""The compiled loop that turns rows into the events of each series' front month.

It takes one row at a time and keeps all of its state in records, so its events do not depend on how the
rows were cut into calls: a file read in chunks and a live feed give the same bits.
"""

from enum import IntEnum
from math import e, isnan, nan
from typing import Any

import numpy as np

from tickcast.compiled.jit import entry, inline, kernel
from tickcast.compiled.struct import F64, I32, I64, Struct, shifted
from tickcast.data.bars import layout as bars
from tickcast.data.options import SECOND
from tickcast.data.ticks.events import ASK, ASK_SIZE, BID, BID_SIZE, FIELDS, PRICE, SIDE, SIZE
from tickcast.data.ticks.front import advance, is_front, needs_days
from tickcast.data.ticks.layout import (
    ALL_VENUES,
    BAD_BOOK,
    BAD_TIME,
    BOOK,
    BY_ORDER,
    CLOCK,
    IF_CHANGED,
    LAST,
    NO_TIME,
    ROW,
    SNAPSHOT,
    TOP_OF_BOOK,
    Kind,
    Status,
    array_of,
)
from tickcast.data.ticks.orders import OrderBook, best, cancel, clear_book, is_full, set_order

# A stamp up to this far behind its series' is slightly out of order. A longer step forward is a leap.
SLACK = SECOND
_WIDTH = len(FIELDS)

Rows: Any = array_of(ROW)
Books: Any = array_of(BOOK)
Clocks: Any = array_of(CLOCK)
SeriesList: Any = array_of(bars.SERIES)
ContractList: Any = array_of(bars.CONTRACT)
BarClocks: Any = array_of(bars.CLOCK)
BarRows: Any = array_of(bars.ROW)
DayStarts: Any = array_of(np.int64, 2)


class Need(IntEnum):
    """What the loop stopped for. Compiled code allocates nothing, so its caller does, and calls again."""

    NOTHING = 0
    EVENTS = 1
    BOOK = 2
    ORDERS = 3
    DAYS = 4


class Progress(Struct):
    """The next `row`, the `subject` of a `Need`, the rows of each `Status`, and the events so far."""

    row: int
    subject: int
    tally: I64
    moved: int  # events that took a later stamp than their own
    first_book: I64  # of each contract, or -1
    count: int
    room: int
    contract: I32
    time: I64
    values: F64


@inline
def _find_book(row: Any, index: int, books: Any) -> int:
    """The row's book among those from `index` on. A table and one venue's feed continue each other."""
    if index >= 0 and books[index].sibling < 0 and ALL_VENUES in (np.int64(row.venue), books[index].venue):
        return index
    while index >= 0 and books[index].venue != row.venue:
        if row.kind >= Kind.HALT.value and books[index].venue == ALL_VENUES:
            break
        index = books[index].sibling
    return index


@inline
def _event_time(row: Any, book: Any, clock: Any) -> int:
    """The time that the row would take: its own, or its series' if that is later and not refuted."""
    if row.time >= clock.last:
        return row.time
    refutes = (
        clock.leapt
        and row.time != NO_TIME
        and clock.before <= row.time + SLACK < clock.last
        and (row.origin == book.origin or row.time > clock.before)
    )
    return max(row.time, clock.before) if refutes else clock.last


@inline
def _mark(row: Any) -> float:
    """A digest of a row, to tell a copy from another row with the same stamp."""
    mark = float(row.order & 0xFFFFFF)
    for value in (row.bid, row.ask, row.bid_size, row.ask_size, row.price, row.size):
        mark = mark * e + (0.0 if isnan(value) else value)
    return mark


@inline
def _screen(row: Any, time: int, book: Any, clock: Any) -> int:
    """Whether the row is new and in time."""
    if row.origin != book.origin and row.time < min(book.seen, clock.last):
        return Status.REPLAYED.value
    if row.kind >= Kind.HALT.value:  # these may come from a file of their own
        return Status.UNDEFINED.value if time == NO_TIME else Status.TAKEN.value
    if row.origin != book.origin:
        # Many rows share a stamp. A second download or a replay repeats them from the first.
        book.origin = row.origin
        book.skip = book.ties if row.time == book.seen and _mark(row) == book.mark else 0
    if book.skip > 0 and row.time <= book.seen:
        book.skip -= 1
        return Status.REPLAYED.value
    if time == NO_TIME or (row.time + SLACK < time and not row.flags & (BY_ORDER | BAD_TIME)):
        return Status.UNDEFINED.value if row.time == NO_TIME else Status.LATE.value
    if row.time > book.seen or book.seen > time:
        book.seen, book.ties, book.skip, book.mark = row.time, 0, 0, _mark(row)
    book.ties += 1
    return Status.TAKEN.value


@kernel
def _undo_leap(
    number: int, clock: Any, all_series: Any, contracts: Any, old_series: Any, old_contracts: Any
) -> None:
    """Put a series' rolls back as they were before its leap. Contracts added since then stay."""
    now, then = all_series[number], old_series[number]
    then.first, then.size, then.parent = now.first, now.size, now.parent
    all_series[number], contracts[clock.leaper] = then, old_contracts[number]
    clock.last, clock.leapt = clock.before, False


@inline
def _take_quote(row: Any, book: Any) -> None:
    """A size with no price changes the size alone, unless it is 0, which empties the side."""
    if not isnan(row.bid_size):
        if not isnan(row.bid) or row.bid_size == 0:
            book.bid = row.bid
        book.bid_size = 0.0 if isnan(book.bid) else row.bid_size
    if not isnan(row.ask_size):
        if not isnan(row.ask) or row.ask_size == 0:
            book.ask = row.ask
        book.ask_size = 0.0 if isnan(book.ask) else row.ask_size


@inline
def _read_top(book: Any, orders: OrderBook) -> None:
    book.bid, book.bid_size = best(orders.bids, 1)
    book.ask, book.ask_size = best(orders.asks, -1)


@inline
def _take_order(row: Any, book: Any, orders: OrderBook) -> None:
    """Apply the row. The quote moves only once the venue's event is whole, at a row flagged `LAST`."""
    in_snapshot = row.flags & SNAPSHOT != 0
    if book.in_snapshot and not in_snapshot:  # older snapshots have no `LAST`
        _read_top(book, orders)
    if row.kind == Kind.CLEAR.value or (in_snapshot and not book.in_snapshot):  # nor a clear
        clear_book(orders)
        book.complete, book.partial = True, False
    book.in_snapshot = in_snapshot
    if row.kind == Kind.ORDER.value:
        set_order(orders, row.order, row.limit, int(row.side * row.size))
    elif row.kind == Kind.CANCEL.value and not cancel(orders, row.order, int(row.size)):
        book.partial |= not (book.complete or row.flags & TOP_OF_BOOK)
    if row.flags & LAST or (row.kind == Kind.CLEAR.value and not in_snapshot):
        _read_top(book, orders)


@inline
def _same(a: float, b: float) -> bool:
    return a == b or (isnan(a) and isnan(b))


@inline
def _emit(row: Any, time: int, own: Any, books: Any, clock: Any, out: Progress) -> int:
    """Write the row's event, with the best quote over its contract's venues."""
    bid, ask, bid_size, ask_size, venues = nan, nan, 0.0, 0.0, 0
    index = out.first_book[row.contract]
    while index >= 0:
        book = books[index]
        index = book.sibling
        if (book.venue == ALL_VENUES) != (own.venue == ALL_VENUES):
            continue
        venues += book.quoted
        if book.halted or book.doubtful or book.partial:
            continue
        if isnan(bid) or book.bid > bid:
            bid, bid_size = book.bid, book.bid_size
        elif book.bid == bid:
            bid_size += book.bid_size
        if isnan(ask) or book.ask < ask:
            ask, ask_size = book.ask, book.ask_size
        elif book.ask == ask:
            ask_size += book.ask_size
    is_trade = not isnan(row.price)
    if not is_trade and (venues > 1 or row.flags & IF_CHANGED):
        same_sizes = bid_size == clock.bid_size and ask_size == clock.ask_size
        if same_sizes and _same(bid, clock.bid) and _same(ask, clock.ask):
            return Status.UNCHANGED.value
    if row.contract != clock.shown and time == clock.shown_at:  # a stamp belongs to one contract
        time = clock.last = time + 1
    clock.shown, clock.shown_at = row.contract, time
    clock.bid, clock.ask, clock.bid_size, clock.ask_size = bid, ask, bid_size, ask_size
    out.contract[out.count], out.time[out.count] = row.contract, time
    event = shifted(out.values, out.count * _WIDTH)
    event[BID], event[ASK], event[BID_SIZE], event[ASK_SIZE] = bid, ask, bid_size, ask_size
    event[PRICE], event[SIZE], event[SIDE] = (row.price, row.size, row.side) if is_trade else (nan, 0.0, 0.0)
    out.count += 1
    out.moved += time != row.time
    return Status.TAKEN.value


@entry
def sequence(
    rows: Rows,
    out: Progress,
    clocks: Clocks,
    books: Books,
    order_books: list[OrderBook],
    old_series: SeriesList,
    old_contracts: ContractList,
    all_series: SeriesList,
    contracts: ContractList,
    bar_clocks: BarClocks,
    day_starts: DayStarts,
    votes: BarRows,
) -> int:
    """Take the rows from `out.row` on, until they end or there is a `Need`."""
    for i in range(out.row, len(rows)):
        row, out.row = rows[i], i
        if row.contract < 0:
            out.tally[-row.contract] += 1
            continue
        number, rolls = contracts[row.contract].series, not contracts[row.contract].follow
        clock, series = clocks[number], all_series[number]
        if not clock.wanted:
            out.tally[Status.UNWANTED.value] += 1
            continue
        if out.count == out.room:
            return Need.EVENTS.value
        index = out.subject = _find_book(row, out.first_book[row.contract], books)
        if index < 0:
            return Need.BOOK.value
        if row.flags & BY_ORDER and is_full(order_books[index]):
            return Need.ORDERS.value
        book = books[index]
        time = out.subject = _event_time(row, book, clock)
        if rolls and time != NO_TIME and needs_days(time, series, bar_clocks[0], day_starts):
            return Need.DAYS.value

        status = _screen(row, time, book, clock)
        if status != Status.TAKEN.value:
            out.tally[status] += 1
            continue
        if time < clock.last:
            _undo_leap(number, clock, all_series, contracts, old_series, old_contracts)
        if time > clock.last:
            clock.before, clock.last, clock.leapt = clock.last, time, time - SLACK > clock.last
            if clock.leapt:
                clock.leaper = row.contract
                old_series[number], old_contracts[number] = series, contracts[row.contract]

        if row.kind >= Kind.HALT.value:
            book.halted = row.kind == Kind.HALT.value
        else:
            # A trade ends a halt whose end the status records do not reach.
            book.halted &= isnan(row.price)
            book.venue, book.quoted, book.doubtful = row.venue, True, row.flags & BAD_BOOK != 0
            if row.flags & BY_ORDER:
                _take_order(row, book, order_books[index])
            else:
                _take_quote(row, book)

        if rolls and not series.start <= time < series.end:
            advance(time, series, contracts, bar_clocks[0], day_starts, votes[0])
        if rolls and not is_front(row, time, series, contracts, votes[0]):
            status = Status.BACK_MONTH.value
        else:
            status = _emit(row, time, book, books, clock, out)
        out.tally[Status.PARTIAL_BOOK.value if book.partial else status] += 1
    out.row = 0
    return Need.NOTHING.value
