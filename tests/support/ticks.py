"""Events as DBN records and files, built with NumPy, and ways to compare events."""

from collections import defaultdict
from compression import zstd

import databento_dbn as dbn
import numpy as np

from support.dbn import header
from tickcast.data.symbols import contract_root
from tickcast.data.ticks.events import FIELDS, Events

MESSAGES = {"mbp-1": (dbn.MBP1Msg, dbn.RType.MBP_1), "mbo": (dbn.MBOMsg, dbn.RType.MBO)}


def joined(chunks):
    """One `Events` for each series and contract."""
    parts = defaultdict(list)
    for events in chunks:
        parts[events.series, events.contract].append(events)
    return [
        Events(*key, np.concatenate([e.time for e in own]), np.concatenate([e.values for e in own]))
        for key, own in parts.items()
    ]


def assert_same(actual, expected):
    """The chunks hold the same events, however they are cut."""
    actual, expected = ({(e.series, e.contract): e for e in joined(chunks)} for chunks in (actual, expected))
    assert actual.keys() == expected.keys()
    for key, events in actual.items():
        np.testing.assert_array_equal(events.time, expected[key].time)
        np.testing.assert_array_equal(events.values, expected[key].values)


def _blank(schema, time, number, publisher):
    message, rtype = MESSAGES[schema]
    records = np.zeros(len(time), message._dtypes)
    records["length"], records["rtype"] = records.itemsize // 4, int(rtype)
    records["publisher_id"], records["instrument_id"] = publisher, number
    records["ts_recv"], records["ts_event"] = time, time - 1000
    return records


def _fixed(prices):
    return np.where(np.isnan(prices), dbn.UNDEF_PRICE, np.rint(np.nan_to_num(prices) * 1e9).astype(np.int64))


def _letters(sides):
    return np.array([b"A", b"N", b"B"])[sides.astype(int) + 1]


def mbp1_records(events, number=1, publisher=1):
    """A record for each event, which reads back as that event."""
    field = dict(zip(FIELDS, events.values.T, strict=True))
    records = _blank("mbp-1", events.time, number, publisher)
    records["action"], records["flags"] = np.where(np.isnan(field["price"]), b"M", b"T"), dbn.F_LAST
    records["price"], records["size"] = _fixed(field["price"]), field["size"]
    records["side"] = _letters(field["side"])
    for side in ("bid", "ask"):
        records[f"{side}_px_00"], records[f"{side}_sz_00"] = _fixed(field[side]), field[f"{side}_size"]
    return records


def mbo_records(events, number=1, publisher=1):
    """Orders that give the events' quotes: each side is one order, which is cancelled and placed anew.

    A trade reads back as an event of its own, with the quote before it. An event that changes nothing is
    lost. So the last quote of each stamp, and the trades, are those of `events`.
    """
    field, count = dict(zip(FIELDS, events.values.T, strict=True)), len(events)
    slots = 6  # a trade, a fill, and a cancel and an add for each side
    records = _blank("mbo", events.time.repeat(slots), number, publisher).reshape(count, slots)
    used = np.zeros((count, slots), bool)
    for slot, action, sides in ((0, b"T", field["side"]), (1, b"F", -field["side"])):
        own, used[:, slot] = records[:, slot], ~np.isnan(field["price"])
        own["action"], own["side"] = action, _letters(sides)
        own["price"], own["size"] = _fixed(field["price"]), field["size"]
    for slot, side, letter in ((2, "bid", b"B"), (4, "ask", b"A")):
        price, size = _fixed(field[side]), field[f"{side}_size"]
        changed = np.r_[True, (price[1:] != price[:-1]) | (size[1:] != size[:-1])]
        ids = (2 * changed.cumsum() + 2 * int(events.time[0]) + (side == "ask")).astype(np.uint64)
        for own, action, lag in ((records[:, slot], b"C", 1), (records[:, slot + 1], b"A", 0)):
            own["action"], own["side"] = action, letter
            own["order_id"], own["price"], own["size"] = (np.roll(a, lag) for a in (ids, price, size))
        used[1:, slot], used[:, slot + 1] = changed[1:] & (size[:-1] > 0), changed & (size > 0)
    records["flags"][np.arange(count), slots - 1 - used[:, ::-1].argmax(1)] = dbn.F_LAST
    clear = _blank("mbo", events.time[:1], number, publisher)
    clear["action"], clear["side"], clear["price"] = b"R", b"N", dbn.UNDEF_PRICE
    return np.concatenate([clear, records[used]])


def by_time(*parts):
    """The records of several instruments as one feed."""
    records = np.concatenate(parts)
    return records[np.argsort(records["ts_recv"], kind="stable")]


def write_records(path, schema, ids, blocks, **options):
    """Write a header and arrays of records, compressed if the name ends in .zst."""
    futures = all(contract_root(symbol) or "-" in symbol for symbol in ids)
    options = {"stype": "raw_symbol", "dataset": "GLBX.MDP3" if futures else "XNAS.ITCH"} | options
    with zstd.open(path, "wb", level=1) if path.suffix == ".zst" else path.open("wb") as file:
        file.write(bytes(header(schema, ids, **options)))
        for records in blocks:
            file.write(records.tobytes())
    return path


def write_dbn(path, chunks, schema="mbp-1", **options):
    """Write the chunks of one contract, one at a time, so that any number of events fits in memory."""
    chunks, make = iter(chunks), {"mbp-1": mbp1_records, "mbo": mbo_records}[schema]
    first = next(chunks)
    blocks = (make(events) for part in ([first], chunks) for events in part)
    return write_records(path, schema, {first.contract or first.series: 1}, blocks, **options)
