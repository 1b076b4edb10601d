"""Streams of quotes: records, lines, histories and restarts, against `predict`."""

import os
import time
from dataclasses import replace
from threading import Event

import databento_dbn as dbn
import numpy as np
import orjson
import polars as pl
import pytest

import tickcast as tc
from support.dbn import header, mapping
from support.gateway import KEY, Gateway
from support.live import parsed, pumped, stream_of
from support.ticks import by_time, mbo_records, mbp1_records, write_records
from tickcast.data.ticks.events import ASK, BID, Events
from tickcast.data.ticks.generate import Market, generate_events
from tickcast.live import loop
from tickcast.live.replays import ReplayFilter

IDS = {"ESH5": 1, "NQH5": 2}
KEYS = ("quantiles", "mean", "p_down", "p_up")


@pytest.fixture(scope="module")
def markets():
    """ES and NQ, with some crossed books."""
    both = [next(generate_events(12_000, Market(series=c[:2], contract=c), n)) for c, n in IDS.items()]
    for events in both:
        events.values[::37, BID] = events.values[::37, ASK] + 0.25
    return both


@pytest.fixture(scope="module")
def es(markets):
    return markets[0][9000:]


@pytest.fixture(scope="module")
def ticker(markets):
    frames = [events.to_frame() for events in markets]
    options = {"hidden": 8, "lookback": 4, "max_steps": 2, "progress": False}
    return tc.fit(pl.concat(frames), interval="tick", until=int(markets[0].time[9000]), **options)


def expected(model, data, since=0, **options):
    return {
        (run.series, int(origin)): (quantiles.tolist(), *extras.T.tolist())
        for run in model.forecasts(data, since=since or "2000-01-01", **options)
        for origin, quantiles, extras in zip(run.origin, run.quantiles, run.extras, strict=True)
    }


def written(lines):
    stamps = pl.Series([x["origin"] for x in lines], dtype=pl.String).str.to_datetime(
        time_unit="ns", time_zone="UTC"
    )
    keys = zip((x["series"] for x in lines), stamps.dt.epoch("ns"), strict=True)
    return {key: tuple(line[name] for name in KEYS) for key, line in zip(keys, lines, strict=True)}


def as_dbn(events):
    return bytes(header("mbp-1", IDS, "raw_symbol")) + mbp1_records(events).tobytes()


def as_json(events):
    return events.to_frame().write_ndjson().encode()


def inside_a_stamp(events, start):
    """The first place from `start` with an event of the same stamp on each side, and another before."""
    return start + int(np.argmax(events.time[start:-2] == events.time[start + 2 :])) + 2


@pytest.mark.parametrize("every", [None, "100ms"])
@pytest.mark.parametrize("schema", ["mbp-1", "mbo"])
def test_piped_records_give_the_origins_and_bits_of_predict(
    ticker, markets, tmp_path, monkeypatch, schema, every
):
    monkeypatch.setattr(loop, "BACKLOG_BYTES", 1)
    monkeypatch.setattr(loop, "PAUSE_SECONDS", 5)
    make = {"mbp-1": mbp1_records, "mbo": mbo_records}[schema]
    records = by_time(*(make(events[:2000], IDS[events.contract]) for events in markets))
    data = write_records(tmp_path / "t.dbn", schema, IDS, [records]).read_bytes()
    stream = stream_of(ticker, every=every)
    lines = pumped(stream, *(data[at : at + 7001] for at in range(0, len(data), 7001)))
    assert written(lines) == expected(ticker, tmp_path / "t.dbn", every=every)
    assert (len(lines), stream.tally.rejected) == (len(written(lines)), 0)
    assert {(line["model"], line["known_at"] == line["origin"]) for line in lines} == {
        (ticker.checksum, True)
    }


@pytest.mark.parametrize("every", [None, "100ms"])
def test_each_record_is_answered_and_a_stamps_last_answer_is_predicts(ticker, es, every):
    stream = stream_of(ticker, every=every)
    updates = [
        update
        for record in dbn.DBNDecoder().write_and_decode(as_dbn(es))
        for update in stream.on_record(record)
    ]
    last = {(u.series, u.origin): tuple(getattr(u, key).tolist() for key in KEYS) for u in updates}
    assert last == expected(ticker, es.to_frame(), every=every)
    assert len(updates) > len(last)
    assert "<Update of ESH5 at 2025-03-03" in repr(updates[0])


def test_bad_lines_of_quotes_cost_no_other(ticker, es, caplog):
    lines, stream = as_json(es).splitlines(keepends=True), ticker.stream()
    fields = orjson.loads(lines[1000])
    changes = [
        {"bid": "9"},
        {"bid_size": -1},
        {"series": "CL"},
        {"contract": "NQH5"},
        {"price": 1, "side": "x"},
    ]
    bad = [orjson.dumps(fields | change) + b"\n" for change in changes] + [lines[3]]
    at = 1000 + int(np.argmax(np.diff(es.time[999:]) > 0))
    assert written(pumped(stream, b"".join([*lines[:at], *bad, *lines[at:]]))) == expected(
        ticker, es.to_frame()
    )
    assert (stream.tally.served, stream.tally.rejected, len(caplog.records)) == (len(es), len(bad), len(bad))


@pytest.mark.parametrize("replay", ["none", "the stamp", "earlier"])
@pytest.mark.parametrize(
    ("before", "after"), [(as_dbn, as_dbn), (as_json, as_json), (as_json, as_dbn), (as_dbn, as_json)]
)
@pytest.mark.parametrize("source", ["snapshot", "history"])
def test_a_restart_inside_a_stamp_loses_and_doubles_no_event(
    ticker, es, tmp_path, source, before, after, replay
):
    es, path = es[:700], tmp_path / ("state" if source == "snapshot" else "history.dbn")
    cut = inside_a_stamp(es, 500)
    if source == "snapshot":
        pumped(ticker.stream(), before(es[:cut]), state=path)
        stream = ticker.stream(state=path)
    else:
        path.write_bytes(as_dbn(es[:cut]))
        stream = ticker.stream(path if before is as_dbn else es[:cut].to_frame())
    start = {"none": cut, "the stamp": int(es.time.searchsorted(es.time[cut])), "earlier": 100}[replay]
    lines = pumped(stream, after(es[start:]))
    assert written(lines) == expected(ticker, es.to_frame(), since=int(es.time[cut]))
    assert (stream.tally.served, stream.tally.replayed, stream.tally.rejected) == (
        len(es) - cut,
        cut - start,
        0,
    )


def test_a_stamp_that_goes_on_like_its_start_is_no_replay():
    def events(*sizes):
        return Events("ES", None, np.full(len(sizes), 5), np.outer(sizes, np.ones(7)))

    own = ReplayFilter(5, 5, events(1, 2, 3).values)
    assert not len(own.sift(events(1, 2)))
    assert (own.sift(events(4)).values[:, 0].tolist(), own.skipped) == ([1, 2, 4], 0)


@pytest.mark.parametrize("every", [None, "100ms"])
@pytest.mark.parametrize("form", [as_dbn, as_json])
def test_a_stop_keeps_the_stamp_that_waited(ticker, es, tmp_path, form, every):
    cut, stream = inside_a_stamp(es, 500), stream_of(ticker, every=every)
    stop, output = Event(), tmp_path / "lines"

    def produce(send):
        send(form(es[: cut + 1])[:-9])
        for _ in range(5000):
            if stream.tally.served < cut - 9:
                time.sleep(0.001)
        stop.set()

    with output.open("wb") as out:
        loop.run_stream(stream, produce, out, tmp_path / "state", stop)
    lines = parsed(output.read_bytes()) + pumped(
        stream_of(ticker, state=tmp_path / "state", every=every), form(es)
    )
    assert written(lines) == expected(ticker, es.to_frame(), every=every)
    assert len(lines) == len(written(lines))


@pytest.mark.parametrize("form", [as_dbn, as_json])
def test_the_history_fills_the_gap_after_an_old_snapshot(ticker, es, tmp_path, form):
    stopped, resumed = inside_a_stamp(es, 500), int(es.time.searchsorted(es.time[1500]))
    pumped(ticker.stream(), form(es[:stopped]), state=tmp_path / "state")
    (tmp_path / "history.dbn").write_bytes(as_dbn(es[:resumed]))
    lines = pumped(ticker.stream(tmp_path / "history.dbn", tmp_path / "state"), form(es[resumed:]))
    assert written(lines) == expected(ticker, es.to_frame(), since=int(es.time[resumed]))


def test_another_model_takes_over_inside_a_stamp(ticker, es, tmp_path):
    other = replace(ticker, pipeline=replace(ticker.pipeline, until=ticker.until + 10**9))
    cut, stream = inside_a_stamp(es, 1500), ticker.stream()
    pumped(stream, as_dbn(es[:cut]), state=tmp_path / "state")
    stream.swap(other)
    for own, start in ((stream, cut), (other.stream(state=tmp_path / "state"), 0)):
        lines = pumped(own, as_dbn(es[start:]))
        assert written(lines) == expected(other, es.to_frame(), since=int(es.time[cut]))
        assert lines[0]["model"] == other.checksum != ticker.checksum


def test_health_scores_the_mid_at_the_first_horizon(ticker, es):
    stream = ticker.stream()
    lines = written(pumped(stream, as_dbn(es)))
    priced = es.values[:, ASK] > es.values[:, BID]
    stamps, mids = es.time[priced], es.values[priced][:, [BID, ASK]].mean(1)
    due, inside, (low, high) = 0, [], map(ticker.levels.index, (0.05, 0.95))
    for (_, origin), ((first, *_), *_) in lines.items():
        if origin > due and (due := origin + 10**8) < max(lines)[1]:
            inside.append(first[low] <= mids[stamps.searchsorted(due, "right") - 1] <= first[high])
    health = stream.health()
    assert health["ES"].outcomes == pytest.approx(len(inside), abs=3)
    assert health["ES"].coverage == pytest.approx(np.mean(inside), abs=0.01)
    assert health["ES"].rows == len(es) and health.latency_p50 > 0
    np.testing.assert_array_equal(stream.distribution("ES").quantiles, stream.forecast("ES"))


def test_live_answers_the_last_quote_and_outlasts_a_reconnection(start, ticker, es, tmp_path):
    ticker.save(tmp_path / "model")
    records, names = mbp1_records(es), [mapping(1, "ES.v.0", "ESH5")]
    fault = dbn.ErrorMsg(0, "gateway restarting", code=dbn.ErrorCode.INTERNAL_ERROR)
    wanted, lines = expected(ticker, es.to_frame(), every="100ms"), []
    with Gateway([*names, records[: inside_a_stamp(es, 900)], fault], [*names, records]) as gateway:
        live = ("--live", "GLBX.MDP3", "ES.v.0", "--gateway", gateway.address, "--every", "100ms")
        process = start(*live, model=tmp_path / "model", env=os.environ | {"DATABENTO_API_KEY": KEY})
        while not lines or written(lines[-1:]).get(max(wanted)) != wanted[max(wanted)]:
            lines.append(orjson.loads(process.stdout.readline()))
        process.terminate()
        errors = process.communicate()[1]
    assert written(lines) == wanted
    assert b"gateway restarting" in errors and b"events, skipped" in errors
    assert {subscription["schema"] for subscription in gateway.subscriptions} == {"mbp-1"}
