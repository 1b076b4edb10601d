"""The feed's bars against those of the same records read as a file."""

from pathlib import Path

import databento_dbn as dbn
import numpy as np
import pytest
from safetensors.numpy import load_file

from support.dbn import bar, encode, header, heartbeat, mapping, system, trade, write
from tickcast.data.bars.builder import BarBuilder
from tickcast.data.databento.files import read_dbn
from tickcast.data.databento.framing import Framer
from tickcast.data.frames import PRICES, STAMP
from tickcast.data.options import DAY, HOUR, MINUTE, SECOND, parse_time
from tickcast.data.report import Report
from tickcast.errors import ModelError
from tickcast.files import under
from tickcast.live.feed import Feed
from tickcast.live.messages import Tally
from tickcast.live.migrations import upgrade_feed_state

OPEN = parse_time("2025-01-27T15:00")
IDS = {"ESH5": 1, "ESM5": 2}
NAMES = [mapping(number, "ES.FUT", symbol) for symbol, number in IDS.items()]
V1 = Path(__file__).parents[1] / "fixtures" / "v1" / "feed"


def new_feed(state=None, interval=MINUTE):
    feed = Feed(BarBuilder(interval), Tally(), lambda _: None)
    if state:
        feed.restore(state)
    return feed


def plain(bars):
    return [(bar.series, bar.time, *bar.values) for bar in bars]


def run(feed, *records):
    return plain(bar for record in records for bar in feed.on_record(record))


def is_wrong_or_venue(record):
    price = getattr(record, "pretty_close", getattr(record, "pretty_price", None))
    return price == 1234 or getattr(record, "publisher_id", 0) > 1


def live(way, interval, head, records):
    """The bars of a feed that takes records one by one, in bulk, or with a restart after each odd one."""
    feed, bars = new_feed(interval=interval), []
    if way == "bulk":
        bars = plain(bar for item in Framer("x").feed(encode(head, *records)) for bar in feed.take(item))
    else:
        for record in (head, *records):
            bars += run(feed, record)
            feed = (
                new_feed(feed.state(), interval) if way == "restarts" and is_wrong_or_venue(record) else feed
            )
    return bars + plain(feed.advance(head.end))


def batch(path, interval=MINUTE, report=None):
    frame = read_dbn([path], interval, report or Report()).frame
    return frame.select("series", STAMP, *PRICES, "volume").rows()


def minutes(schema):
    """Forty minutes of a front and a back month, with a real gap of five."""
    times = [OPEN + i * MINUTE for i in range(45) if not 30 <= i < 35]
    if schema == "trades":
        times = [time + second * SECOND for time in times for second in (1, 25, 50)]
    make = trade if schema == "trades" else bar
    return [make(n, time, 6000 + n + i, 100 // n) for i, time in enumerate(times) for n in (2, 1)]


@pytest.mark.parametrize(
    ("ahead", "way"),
    [(3 * MINUTE, "records"), (29 * MINUTE, "restarts"), (9 * HOUR, "records"), (365 * DAY, "bulk")],
)
@pytest.mark.parametrize("number", [1, 2])
@pytest.mark.parametrize(
    ("schema", "interval"), [("ohlcv-1m", MINUTE), ("ohlcv-1m", 5 * MINUTE), ("trades", MINUTE)]
)
def test_a_wrong_stamp_costs_no_other_bar(tmp_path, schema, interval, number, ahead, way):
    head, records, report = header(schema, IDS, end=OPEN + HOUR), minutes(schema), Report()
    clean = batch(write(tmp_path / "clean.dbn", head, *records), interval)
    for place in (0, 14, 15):
        stamp = records[place].ts_index + ahead
        wrong = (trade if schema == "trades" else bar)(number, stamp, 1234)
        dirty = [*records[:place], wrong, *records[place:]]
        assert batch(write(tmp_path / "dirty.dbn", head, *dirty), interval, report) == clean
        served = live(way, interval, head, dirty)
        assert [row for row in served if row[2] != 1234] == clean
        if place and way != "bulk":  # the front month's own bar goes on to the guard
            handed_on = (schema, interval, number) == ("ohlcv-1m", MINUTE, 1)
            assert len(served) - len(clean) == handed_on
    assert [count for cause, count in report.dropped.items() if "ahead" in cause] == [3]


def test_bars_that_share_a_wrong_stamp_do_not_confirm_each_other(tmp_path):
    head, records = header("ohlcv-1m", IDS, end=OPEN + HOUR), minutes("ohlcv-1m")
    dirty = [*records[:10], *(bar(n, OPEN + 400 * DAY, 1234) for n in (1, 2)), *records[10:]]
    assert live("records", MINUTE, head, dirty) == batch(write(tmp_path / "a.dbn", head, *records))


def test_a_bar_after_a_real_gap_is_served_at_once_and_only_once():
    feed = new_feed()
    run(feed, *NAMES, *minutes("ohlcv-1m")[:10])
    assert [row[1] for row in run(feed, bar(1, OPEN + HOUR, 6000))] == [OPEN + HOUR]
    assert [row[1] for row in run(feed, bar(1, OPEN + HOUR + MINUTE, 6000))] == [OPEN + HOUR + MINUTE]


@pytest.mark.parametrize("off", [-43, 17, 45, 317])
def test_a_bar_off_the_grid_costs_no_other(tmp_path, off, caplog):
    head, records = header("ohlcv-1m", IDS, end=OPEN + HOUR), minutes("ohlcv-1m")
    dirty = [*records[:10], bar(1, records[10].ts_index + off * SECOND, 1234), *records[10:]]
    clean = batch(write(tmp_path / "clean.dbn", head, *records))
    assert batch(write(tmp_path / "dirty.dbn", head, *dirty)) == live("records", MINUTE, head, dirty) == clean
    assert "off the grid" in caplog.text or "stamped ahead" in caplog.text


def venue_bars():
    return [
        bar(7, OPEN + i * MINUTE, (50 + v, 60 + v, 40 - v, 51 + v), 100 * (v + 1), publisher=39 + v)
        for i in (0, 1, 2, 9, 10)
        for v in range(3)
    ]


@pytest.mark.parametrize("way", ["records", "bulk", "restarts"])
def test_venues_merge_live_as_in_a_file(tmp_path, way):
    head = header("ohlcv-1m", {"ZZZA": 7}, "raw_symbol", "DBEQ.BASIC", end=OPEN + HOUR)
    expected = batch(write(tmp_path / "a.dbn", head, *venue_bars()))
    assert live(way, MINUTE, head, venue_bars()) == expected
    assert {row[2:] for row in expected} == {(52, 62, 38, 53, 600)}


def test_a_replay_completes_a_bar_that_lacked_venues(caplog):
    head, records = header("ohlcv-1m", {"ZZZA": 7}, "raw_symbol", "DBEQ.BASIC"), venue_bars()
    done = system(records[-1].ts_event, "End of interval for ohlcv-1m", "END_OF_INTERVAL")
    assert [row[-1] for row in run(new_feed(), head, *records[:7], head, *records, done)] == [600] * 5
    assert "rejected" not in caplog.text


def test_the_end_of_an_interval_bears_the_stamp_of_its_bars():
    feed = new_feed()

    def end(second):
        return system(OPEN + second * SECOND, "End of interval for ohlcv-1s", "END_OF_INTERVAL")

    assert not run(feed, *NAMES, bar(1, OPEN, 6000, 1, dbn.RType.OHLCV_1S), end(58))
    assert [row[1] for row in run(feed, end(59))] == [OPEN]


@pytest.mark.parametrize(("behind", "acknowledged"), [(HOUR, False), (HOUR, True), (65 * SECOND, True)])
def test_a_heartbeat_during_a_replay_closes_no_bar(behind, acknowledged):
    feed, now = new_feed(), OPEN + behind
    ack = [system(now, "Subscription request 0 for trades data succeeded", "SUBSCRIPTION_ACK")] * acknowledged
    first, second = trade(1, OPEN + 20 * SECOND, 6000), trade(1, OPEN + 40 * SECOND, 6001)
    session = [header(None, {}, None), *ack, *NAMES]
    done = system(now, "Finished trades replay", "REPLAY_COMPLETED")
    assert not run(feed, *session, first, heartbeat(now), *session, heartbeat(now), first, second, done)
    assert run(feed, heartbeat(now + SECOND)) == [("ES", OPEN, 6000, 6001, 6000, 6001, 2)]


def test_a_heartbeat_closes_a_bar_in_a_session_with_no_replay():
    ack = system(OPEN, "Subscription request 0 for trades data succeeded", "SUBSCRIPTION_ACK")
    assert len(run(new_feed(), ack, *NAMES, trade(1, OPEN + SECOND, 6000), heartbeat(OPEN + HOUR))) == 1


def v1_state(name):
    return under("feed", load_file(V1 / f"{name}.safetensors"))


@pytest.mark.parametrize("replay", [False, True])
@pytest.mark.parametrize(
    ("name", "source"), [("mid_bar", "trades"), ("trade_leap", "trades"), ("leap", "bars")]
)
def test_version_1_snapshots_go_on_as_an_unbroken_feed(name, source, replay):
    """Each was saved at 21:40, or half a minute later for trades. A leap is a record five hours ahead."""
    path, cut = V1 / f"{source}.dbn.zst", parse_time("2025-01-10T21:40")
    _, *records = dbn.DBNDecoder(compression=dbn.Compression.ZSTD).write_and_decode(path.read_bytes())
    since = cut - 2 * MINUTE if replay else cut + 30 * SECOND * (source == "trades")
    feed = new_feed(upgrade_feed_state(v1_state(name)))
    bars = run(feed, *(record for record in records if record.ts_index >= since))
    assert bars == [row for row in batch(path) if row[1] >= cut]
    assert len(bars) >= 19


def test_a_version_1_leap_can_still_be_confirmed():
    feed, leap = new_feed(upgrade_feed_state(v1_state("trade_leap"))), parse_time("2025-01-11T02:40")
    assert [row[1] for row in plain(feed.advance(leap + MINUTE))] == [leap - 5 * HOUR, leap]


def test_damaged_version_1_state_is_refused():
    state = v1_state("leap")
    for name in state.keys() - {"waiting", "leap/before/instruments", "leap/before/origins"}:
        with pytest.raises(ModelError):
            new_feed(upgrade_feed_state(state | {name: np.zeros(7, np.int64) - 5}))
