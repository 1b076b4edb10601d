from collections import Counter
from math import nan

import databento as db
import databento_dbn as dbn
import numpy as np
import pytest

from support.dbn import fixed, header, write
from support.ticks import joined, write_dbn
from tickcast.data.options import DAY, parse_time
from tickcast.data.ticks.read import read_events
from tickcast.errors import DataError

T0 = parse_time("2025-03-03T15:00")
SNAPSHOT = dbn.F_SNAPSHOT | dbn.F_BAD_TS_RECV


def order(time, action, side="N", number=0, price=None, size=0, flags=dbn.F_LAST):
    kinds = dbn.Action(action), dbn.Side(side)
    return dbn.MBOMsg(1, 1, T0 + time, number, fixed(price), size, *kinds, ts_recv=T0 + time, flags=flags)


def rebuilt(tmp_path, *records):
    (events,) = joined(read_events(write(tmp_path / "a.dbn", header("mbo", {"ESH5": 1}, None), *records)))
    return events


def plain_quotes(records):
    """Each change of the top of the book, from dictionaries."""
    orders, levels, quotes = {}, {"B": Counter(), "A": Counter()}, [(None, None, 0, 0)]
    for record in records:
        action = str(record.action)
        if action in "ACM":
            side, price, size = orders.pop(record.order_id, ("B", 0, 0))
            levels[side][price] -= size
            if not levels[side][price]:
                del levels[side][price]
            new = (side, price, size - record.size) if action == "C" else None
            side, price, size = new or (str(record.side), record.price / 1e9, record.size)
            if size:
                orders[record.order_id] = side, price, size
                levels[side][price] += size
        if record.flags & dbn.F_LAST:
            bid, ask = max(levels["B"], default=None), min(levels["A"], default=None)
            if (top := (bid, ask, levels["B"][bid], levels["A"][ask])) != quotes[-1]:
                quotes.append(top)
    return np.array(quotes[1:], float)


def quotes_of(events):
    return events.values[np.isnan(events.values[:, 4]), :4]


def test_random_orders_give_the_book_of_a_plain_reference(tmp_path):
    random, live, records = np.random.default_rng(0), [], []
    for time in range(12_000):
        flags, price, size = dbn.F_LAST * (random.random() < 0.7), *random.integers(1, [200, 9]).tolist()
        if not live or random.random() < (0.6 if time < 5000 else 0.2):
            action, own = "A", (int(random.integers(1 << 64, dtype=np.uint64)), "BA"[time % 2], price, size)
        else:
            action, own = "MCC"[time % 3], live.pop(random.integers(len(live)))
        number, side, old_price, old_size = own
        price, size = (old_price, min(size + 2, old_size)) if action == "C" else (price, size)
        records.append(order(time, action, side, number, price - 100, size, flags))
        if left := old_size - size if action == "C" else size:
            live.append((number, side, price, left))
    np.testing.assert_array_equal(quotes_of(rebuilt(tmp_path, *records)), plain_quotes(records))


def test_real_orders_give_the_book_of_a_plain_reference(shared_data):
    path = shared_data / "dbn/ticks/esh4-glbx-mdp3-20231225.mbo.dbn.zst"
    (events,), records = joined(read_events(path)), list(db.DBNStore.from_file(path))
    np.testing.assert_array_equal(quotes_of(events), plain_quotes(records))
    assert events.values[:, 5].sum() == sum(record.size for record in records if str(record.action) == "T")


def test_generated_orders_give_each_stamps_last_quote_and_every_trade(tmp_path, events):
    (found,) = joined(read_events(write_dbn(tmp_path / "a.dbn.zst", [events[:9000], events[9000:]], "mbo")))
    last = [own.values[own.time.searchsorted(events.time, "right") - 1, :4] for own in (found, events)]
    np.testing.assert_array_equal(*last)
    np.testing.assert_array_equal(*(own.values[own.values[:, 5] > 0, 4:] for own in (found, events)))


def test_a_fill_is_no_trade_and_the_book_moves_only_at_the_last_record(tmp_path):
    events = rebuilt(
        tmp_path,
        order(0, "A", "B", 1, 10, 5, flags=0),
        order(0, "A", "A", 2, 11, 4),
        order(1, "T", "B", 9, 11, 4, flags=0),
        order(1, "F", "A", 2, 11, 4, flags=0),
        order(2, "C", "A", 2, 11, 4, flags=0),
        order(2, "A", "A", 3, 12, 1, flags=0),
        order(3, "N"),
        order(4, "A", "A", 4, 13, 1),
    )
    assert (events.time - T0).tolist() == [0, 1, 3]
    expected = [[10, 11, 5, 4, nan, 0, 0], [10, 11, 5, 4, 11, 4, 1], [10, 12, 5, 1, nan, 0, 0]]
    np.testing.assert_array_equal(events.values, expected)


@pytest.mark.parametrize("has_clear", [True, False])
def test_a_snapshot_replaces_the_book_with_no_empty_quote_between(tmp_path, has_clear):
    events = rebuilt(
        tmp_path,
        order(0, "A", "B", 1, 10, 5),
        *[order(5, "R", flags=SNAPSHOT)] * has_clear,
        order(5, "A", "B", 2, 9, 1, flags=SNAPSHOT),
        order(5, "A", "A", 3, 12, 2, flags=SNAPSHOT | dbn.F_LAST * has_clear),
        order(6, "A", "A", 4, 13, 2, flags=0),
        order(7, "R", flags=0),
    )
    np.testing.assert_array_equal(quotes_of(events), [[10, nan, 5, 0], [9, 12, 1, 2], [nan, nan, 0, 0]])


def test_a_top_of_book_record_replaces_its_side(tmp_path):
    top = dbn.F_TOB | dbn.F_LAST
    sides = ("B", 0, 10, 5), ("A", 0, 11, 2), ("B", 0, 9, 1), ("A", 0, None, 0)
    events = rebuilt(tmp_path, *(order(i, "A", *side, flags=top) for i, side in enumerate(sides)))
    expected = [[10, nan, 5, 0], [10, 11, 5, 2], [9, 11, 1, 2], [9, nan, 1, 0]]
    np.testing.assert_array_equal(quotes_of(events), expected)


@pytest.mark.parametrize("time", [-DAY, -T0, -20_000 * DAY])
def test_an_order_with_a_wrong_stamp_still_reaches_the_book(tmp_path, time):
    records = order(0, "A", "B", 1, 10, 5), order(1, "A", "B", 2, 9, 1), order(time, "C", "B", 1, 10, 5)
    events = rebuilt(tmp_path, *records)
    assert (events.time[-1], events.values[-1, 0]) == (T0 + 1, 9)


def test_a_download_that_starts_after_its_orders_is_refused(tmp_path):
    with pytest.raises(DataError, match="request mbo from 00:00 UTC"):
        rebuilt(tmp_path, order(0, "C", "B", 1, 10, 5), order(1, "A", "B", 2, 9, 1))
