"""A hash table from an integer to two, for compiled code: open addressing with linear probing."""

import numpy as np

from tickcast.compiled.jit import entry, inline, kernel
from tickcast.compiled.struct import I64, Struct

# A slot is free while its `AMOUNT` is 0.
KEY, VALUE, AMOUNT, WIDTH = range(4)
_GOLDEN = -0x61C8864680B583EB  # 2**64 over the golden ratio, which scatters consecutive keys


class HashMap(Struct):
    """`mask` is the number of slots, a power of two, less one."""

    count: int
    mask: int
    slots: I64


def new_map(size: int = 64) -> HashMap:
    """An empty table of `size` slots."""
    return HashMap(count=0, mask=size - 1, slots=np.zeros((size, WIDTH), np.int64))


def items(table: HashMap) -> I64:
    """A row of key, value and amount for each entry."""
    return table.slots[table.slots[:, AMOUNT] != 0]


def put_all(table: HashMap, entries: I64) -> None:
    """Add rows of key, value and amount, and leave room for more."""
    needed = 2 * (table.count + len(entries) + 1)
    if needed > table.mask:
        entries = np.concatenate([items(table), entries])
        size = 1 << needed.bit_length()
        table.count, table.mask, table.slots = 0, size - 1, np.zeros((size, WIDTH), np.int64)
    _put_all(table.address, np.ascontiguousarray(entries, np.int64), len(entries))


@inline
def is_crowded(table: HashMap) -> bool:
    """Whether the table must grow before it takes another key."""
    return 2 * (table.count + 1) > table.mask


@inline
def _home(table: HashMap, key: int) -> int:
    return (key * _GOLDEN >> 32) & table.mask


@inline
def find(table: HashMap, key: int) -> int:
    """Where in `slots` the entry of `key` starts, or would."""
    slot = _home(table, key)
    while table.slots[slot * WIDTH + AMOUNT] != 0 and table.slots[slot * WIDTH + KEY] != key:
        slot = (slot + 1) & table.mask
    return slot * WIDTH


@inline
def put(table: HashMap, at: int, key: int, value: int, amount: int) -> None:
    """Write an entry where `find` said. `amount` is not 0."""
    table.count += table.slots[at + AMOUNT] == 0
    table.slots[at + KEY], table.slots[at + VALUE], table.slots[at + AMOUNT] = key, value, amount


@kernel
def remove(table: HashMap, at: int) -> None:
    """Free an entry, and move back those that had probed past it."""
    slots, hole = table.slots, at // WIDTH
    slot = (hole + 1) & table.mask
    while slots[slot * WIDTH + AMOUNT] != 0:
        if (slot - _home(table, slots[slot * WIDTH + KEY])) & table.mask >= (slot - hole) & table.mask:
            for field in range(WIDTH):
                slots[hole * WIDTH + field] = slots[slot * WIDTH + field]
            hole = slot
        slot = (slot + 1) & table.mask
    slots[hole * WIDTH + AMOUNT] = 0
    table.count -= 1


@kernel
def clear(table: HashMap) -> None:
    """Free every entry."""
    if table.count:
        for slot in range(table.mask + 1):
            table.slots[slot * WIDTH + AMOUNT] = 0
        table.count = 0


@entry
def _put_all(table: HashMap, entries: I64, count: int) -> None:
    for i in range(0, count * WIDTH, WIDTH):
        put(table, find(table, entries[i + KEY]), entries[i + KEY], entries[i + VALUE], entries[i + AMOUNT])
