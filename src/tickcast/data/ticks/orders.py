"""A limit order book, rebuilt from its orders. Prices are fixed-point, and an ask's size is negative."""

from math import nan

import numpy as np

from tickcast.compiled.jit import inline, kernel
from tickcast.compiled.struct import I64, Struct
from tickcast.data.ticks import hashmap
from tickcast.data.ticks.hashmap import AMOUNT, VALUE, HashMap, clear, find, is_crowded, put, remove

PRICE_SCALE = 1e9
_SPARE_LEVELS = 32


class Levels(Struct):
    """One side's total size at each price. The best comes last, so that most changes move little.

    `ranks` rise: they are a bid's price, or minus an ask's.
    """

    count: int
    room: int
    ranks: I64
    sizes: I64


class OrderBook(Struct):
    """`orders` gives each order's price and size by its id."""

    orders: HashMap
    bids: Levels
    asks: Levels


def book_of(orders: I64) -> OrderBook:
    """A book with room to grow, from rows of id, price and size."""
    table = hashmap.new_map()
    hashmap.put_all(table, orders)
    _, prices, sizes = hashmap.items(table).T
    bids = sizes > 0
    return OrderBook(
        orders=table, bids=_levels(prices[bids], sizes[bids]), asks=_levels(-prices[~bids], -sizes[~bids])
    )


def _levels(ranks: I64, sizes: I64) -> Levels:
    distinct, level = np.unique(ranks, return_inverse=True)
    room = 2 * len(distinct) + _SPARE_LEVELS
    totals = np.zeros(room, np.int64)
    np.add.at(totals, level, sizes)
    return Levels(count=len(distinct), room=room, ranks=np.resize(distinct, room), sizes=totals)


@inline
def is_full(book: OrderBook) -> bool:
    """Whether the book may have no room for another order."""
    return is_crowded(book.orders) or book.bids.count == book.bids.room or book.asks.count == book.asks.room


@kernel
def _add_size(levels: Levels, rank: int, size: int) -> None:
    ranks, sizes, count = levels.ranks, levels.sizes, levels.count
    # Gallop down from the best level, then bisect, to the first level of this rank or a higher one.
    low, high, step = count - 1, count, 1
    while low >= 0 and ranks[low] >= rank:
        low, high, step = max(low - step, -1), low, 2 * step
    while high - low > 1:
        middle = (low + high) >> 1
        low, high = (low, middle) if ranks[middle] >= rank else (middle, high)
    if high == count or ranks[high] != rank:
        for i in range(count, high, -1):
            ranks[i], sizes[i] = ranks[i - 1], sizes[i - 1]
        ranks[high], sizes[high], levels.count = rank, size, count + 1
        return
    sizes[high] += size
    if sizes[high] == 0:
        for i in range(high, count - 1):
            ranks[i], sizes[i] = ranks[i + 1], sizes[i + 1]
        levels.count = count - 1


@kernel
def set_order(book: OrderBook, order: int, price: int, size: int) -> None:
    """Add an order or replace it. A size of 0 removes it."""
    orders = book.orders
    at = find(orders, order)
    old_price, old_size = orders.slots[at + VALUE], orders.slots[at + AMOUNT]
    # The new size goes in first, so that a level whose only order changes size is not removed and remade.
    if size:
        _add_size(book.bids if size > 0 else book.asks, price if size > 0 else -price, abs(size))
        put(orders, at, order, price, size)
    elif old_size:
        remove(orders, at)
    if old_size:
        side = book.bids if old_size > 0 else book.asks
        _add_size(side, old_price if old_size > 0 else -old_price, -abs(old_size))


@kernel
def cancel(book: OrderBook, order: int, size: int) -> bool:
    """Take `size` off an order, and say whether the book had it."""
    at = find(book.orders, order)
    price, held = book.orders.slots[at + VALUE], book.orders.slots[at + AMOUNT]
    if held:
        set_order(book, order, price, max(held - size, 0) if held > 0 else min(held + size, 0))
    return held != 0


@kernel
def clear_book(book: OrderBook) -> None:
    """Remove every order."""
    clear(book.orders)
    book.bids.count = book.asks.count = 0


@inline
def best(levels: Levels, sign: int) -> tuple[float, float]:
    """The best price and its size. `sign` is 1 for bids and -1 for asks."""
    if levels.count == 0:
        return nan, 0.0
    return sign * levels.ranks[levels.count - 1] / PRICE_SCALE, float(levels.sizes[levels.count - 1])
