from itertools import pairwise

import databento_dbn as dbn
import pytest

from support.dbn import bar, header, heartbeat, mapping
from support.ticks import assert_same, by_time, joined, mbo_records, mbp1_records, write_dbn, write_records
from tickcast.data.databento.framing import Framer
from tickcast.data.options import HOUR, MINUTE
from tickcast.data.ticks.decoder import EventDecoder
from tickcast.data.ticks.events import Events
from tickcast.data.ticks.read import read_events
from tickcast.errors import DataError, InputError, ModelError
from tickcast.files import load_tensors, save_tensors

IDS = {"ESH5": 1, "ESM5": 2, "NQH5": 3}


@pytest.fixture(params=["mbp-1", "mbo"])
def path(request, tmp_path, events):
    make = mbo_records if request.param == "mbo" else mbp1_records
    records = by_time(*(make(events[: 9000 // number], number) for number in IDS.values()))
    return write_records(tmp_path / "a.dbn", request.param, IDS, [records], stype="parent")


def taken(decoder, data, piece=4099, **options):
    framer = Framer("the feed")
    items = (item for at in range(0, len(data), piece) for item in framer.feed(data[at : at + piece]))
    return [events for item in items for events in decoder.take(item, **options)]


def library_records(data):
    return dbn.DBNDecoder().write_and_decode(data)


def test_runs_and_single_records_give_the_events_of_the_file(path):
    expected, data, decoder = list(read_events(path)), path.read_bytes(), EventDecoder()
    assert_same(taken(EventDecoder(), data), expected)
    assert_same(
        [events for record in library_records(data) for events in decoder.on_record(record)], expected
    )


def test_holding_keeps_stamps_whole(path):
    decoder = EventDecoder(lambda series: series == "NQ")
    chunks = taken(decoder, path.read_bytes(), hold=True) + decoder.finish()
    assert all(a.time[-1] < b.time[0] for a, b in pairwise(chunks))
    assert_same(chunks, [events for events in read_events(path) if events.series == "NQ"])


@pytest.mark.parametrize("replays", [True, False])
def test_a_snapshot_goes_on_where_it_was_taken(path, tmp_path, replays):
    data, first, second = path.read_bytes(), EventDecoder(), EventDecoder()
    head, *records = library_records(data)
    cut = len(records) * 3 // 4
    chunks = taken(first, b"".join(map(bytes, [head, *records[:cut]])), hold=True)
    save_tensors(tmp_path / "state", "snapshot", {}, first.state())
    second.restore(load_tensors(tmp_path / "state", "snapshot")[1])
    assert second.resume_time() == first.resume_time() <= records[cut].ts_recv
    chunks += taken(second, data) if replays else [e for r in records[cut:] for e in second.on_record(r)]
    assert_same(chunks, read_events(path))


@pytest.mark.parametrize("name", ["books", "mappings", "order_counts", "contract"])
def test_a_damaged_snapshot_is_refused(path, name):
    decoder = EventDecoder()
    taken(decoder, path.read_bytes()[:-20_000], hold=True)
    state = decoder.state()
    with pytest.raises(ModelError):
        EventDecoder().restore(state | {name: state[name] + 1000})


def test_a_live_session_starts_from_a_known_front_month(events):
    back = Events("ES", "ESM5", events.time[:300], events.values[:300])
    data = by_time(mbp1_records(back, 1), mbp1_records(back, 2)).tobytes()
    session = [header(None, {}), mapping(1, "ES.FUT", "ESH5"), mapping(2, "ES.FUT", "ESM5"), heartbeat(1)]
    session += dbn.DBNDecoder(has_metadata=False).write_and_decode(data)
    assert back.time[-1] - back.time[0] < MINUTE
    fresh, started = EventDecoder(), EventDecoder()
    started.start_from("ES", "ESM5", int(back.time[0]) - HOUR)
    assert not [events for record in session for events in fresh.on_record(record)]
    assert_same([events for record in session for events in started.on_record(record)], [back])


def test_a_feed_goes_on_from_a_read(tmp_path, events):
    reader = read_events(events[:7000].to_frame())
    chunks, decoder = list(reader), EventDecoder(sequencer=reader.sequencer)
    chunks += taken(decoder, write_dbn(tmp_path / "a.dbn", [events]).read_bytes())
    assert_same(joined(chunks), [events])
    assert sum(decoder.report().dropped.values()) == 7000


def test_what_holds_no_quotes_is_refused(events):
    decoder = EventDecoder()
    with pytest.raises(InputError, match="not a dict"):
        decoder.on_record({})
    assert decoder.on_record(bar(1, int(events.time[0]), 5.0)) == []
    with pytest.raises(DataError, match="ohlcv-1m records of the feed hold no quotes"):
        decoder.finish()
