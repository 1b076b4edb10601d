import databento_dbn as dbn
import numpy as np
import polars as pl
import pytest

import tickcast as tc
from support.dbn import as_trades, bar, header, heartbeat, mapping, trade, write
from support.live import from_predict, from_updates
from tickcast.data.options import HOUR, MINUTE, SECOND, parse_time
from tickcast.errors import InputError, ModelError
from tickcast.files import load_tensors, save_tensors

ROLL = parse_time("2025-01-22T23:00")
MONDAY = parse_time("2025-01-27T15:00")


def run(stream, *records):
    return [update for record in records for update in stream.on_record(record)]


def mappings(ids):
    return [mapping(number, f"{symbol[:2]}.FUT", symbol, time=1 << 62) for symbol, number in ids.items()]


def between(records, start, end):
    return [record for record in records if start <= record.ts_index < end]


def test_records_give_the_bits_of_predict_across_a_roll(model, parent):
    updates = run(model.stream(), *mappings(parent.ids), *parent.records)
    assert from_updates(updates) == from_predict(model, parent.path)
    assert {u.contract for u in updates if u.origin >= ROLL} == {"ESM5", "NQM5"}
    assert (updates[0].status, updates[0].quantiles, updates[-1].status) == ("not_ready", None, "ok")


def test_history_carries_the_volumes_that_the_next_roll_needs(model, parent, tmp_path):
    history = write(tmp_path / "h.dbn", parent.header, *between(parent.records, 0, ROLL))
    stream = model.stream(history)
    replay = between(parent.records, ROLL - 3 * HOUR, ROLL + HOUR)
    updates = run(stream, *mappings(parent.ids), *replay)
    assert from_updates(updates).items() <= from_predict(model, parent.path).items()
    assert (updates[0].origin, updates[0].contract[2:], stream.tally.rejected) == (ROLL, "M5", 0)
    assert stream.tally.replayed > 0


def test_a_frame_as_history_keeps_its_contract(model, parent):
    cut = ROLL - 5 * HOUR
    stream = model.stream(tc.read(parent.path).filter(pl.col("time").dt.epoch("ns") < cut))
    updates = run(stream, *mappings(parent.ids), *between(parent.records, cut - HOUR, ROLL + HOUR))
    assert from_updates(updates).items() <= from_predict(model, parent.path).items()
    assert (updates[0].origin, updates[-1].contract[2:], stream.tally.rejected) == (cut, "M5", 0)


@pytest.mark.parametrize("replay", [True, False])
def test_snapshots_inside_a_bar_of_trades_change_nothing(model, parent, tmp_path, replay):
    trades = as_trades(between(parent.records, ROLL - 4 * HOUR, ROLL + HOUR))
    head = header("trades", parent.ids)
    expected = from_predict(model, write(tmp_path / "t.dbn", head, *trades))
    stream, updates, done = model.stream(), [], 0
    run(stream, head)
    for cut in [*sorted(np.random.default_rng(0).integers(len(trades), size=12)), len(trades)]:
        first = trades[max(done - 50, 0)].ts_recv
        again = between(trades[:done], first, 1 << 62) if replay else []
        # Without a replay, trades that share a stamp with the snapshot's last must still count.
        updates += run(stream, *again, *trades[done:cut])
        stream.save(tmp_path / "state")
        stream, done = model.stream(state=tmp_path / "state"), cut
    assert from_updates(updates) == expected
    assert len(expected) > 100


@pytest.mark.parametrize("closer", ["advance", "heartbeat", "spread", "status"])
def test_a_bar_of_trades_closes_on_anything_later(model, bars, parent, closer):
    stream, end = model.stream(bars), MONDAY + MINUTE
    ids = {"ESH5": 1, "ESH5-ESM5": 2}
    assert not run(
        stream, *mappings(ids), trade(1, MONDAY, 6000), trade(1, end - 1, 6001), heartbeat(end - 1)
    )
    assert not run(stream, dbn.SystemMsg(end + HOUR, "ack", dbn.SystemCode.SUBSCRIPTION_ACK), *mappings(ids))
    later = {"heartbeat": heartbeat(end), "spread": trade(2, end, 1), "status": dbn.StatusMsg(1, 1, end, end)}
    (update,) = stream.advance(end) if closer == "advance" else stream.on_record(later[closer])
    assert (update.origin, update.known_at) == (MONDAY, end)
    assert not run(stream, trade(1, end - 1, 6002), heartbeat(end + HOUR))
    assert stream.tally.rejected == 1


def test_a_heartbeat_does_not_overtake_the_last_of_a_bars_parts(model, bars):
    stream, end = model.stream(bars), MONDAY + MINUTE
    second = [bar(1, time, 6000, 1, dbn.RType.OHLCV_1S) for time in (MONDAY, end - SECOND, end)]
    assert not run(stream, *mappings({"ESH5": 1}), second[0], heartbeat(end + SECOND))
    assert [update.origin for update in run(stream, second[1], second[2])] == [MONDAY]
    done = dbn.SystemMsg(end + MINUTE, "End of interval for ohlcv-1s", dbn.SystemCode.END_OF_INTERVAL)
    assert [update.origin for update in run(stream, done)] == [end]


def test_a_continuous_symbol_follows_its_mapping(model, bars):
    first = [mapping(1, "ES.v.0", "ESH5"), bar(1, MONDAY, 6000)]
    updates = run(model.stream(bars), *first, mapping(2, "ES.v.0", "ESM5"), bar(2, MONDAY + MINUTE, 6050))
    assert [(u.series, u.contract) for u in updates] == [("ES", "ESH5"), ("ES", "ESM5")]


def test_bad_records_are_logged_and_change_nothing(model, bars, caplog):
    good = [bar(1, MONDAY + i * MINUTE, 6000 + i) for i in range(3)]
    bad = [good[1], good[0], bar(1, good[1].ts_event, 1), bar(1, MONDAY + HOUR, None), bar(9, MONDAY, 1)]
    bad.append(bar(1, good[2].ts_event, -5))
    clean, dirty = model.stream(bars), model.stream(bars)
    names = mappings({"ESH5": 1})
    expected = run(clean, *names, *good)
    assert from_updates(run(dirty, *names, *good[:2], *bad, good[2])) == from_updates(expected)
    for cause in ("duplicate", "late", "other values", "undefined", "no symbol mapping"):
        assert cause in caplog.text
    assert dirty.tally.rejected == len(bad)
    assert expected[0].status.startswith("missed:")
    with pytest.raises(InputError, match="Databento record"):
        clean.on_record({"close": 1})


@pytest.mark.parametrize("shock", ["bad print", "frozen hour", "outage"])
def test_forecasts_stay_finite_and_return_to_normal(model, bars, shock):
    calm = bars.filter(series="ES").with_row_index()
    row, prices, at = pl.col("index"), pl.col("open", "high", "low", "close"), 3000
    shocked = {
        "bad print": calm.with_columns(prices * pl.when(row == at).then(10).otherwise(1)),
        "frozen hour": calm.with_columns(
            pl.when(~row.is_between(at, at + 60)).then(prices).otherwise(calm["close"][at]).name.keep()
        ),
        "outage": calm.filter(~row.is_between(at, at + 5 * 1380)),
    }[shock]
    widths = []
    for frame in (calm, shocked):
        stream = model.stream()
        rows = frame.select("series", pl.col("time").dt.epoch("ns"), prices, "volume", "contract").rows()
        forecasts = np.array([q for bar in rows if (q := stream.push(*bar)) is not None])
        assert np.isfinite(forecasts).all()
        widths.append(np.mean(forecasts[-1000:, :, -1] - forecasts[-1000:, :, 0]))
    assert widths[1] == pytest.approx(widths[0], rel=0.1)


def test_state_wins_over_history(model, bars, tmp_path):
    model.stream(bars.filter(pl.col("time").dt.day() < 9)).save(tmp_path / "state")
    assert model.stream(bars, tmp_path / "state").last_time("ES") < parse_time("2025-01-09")
    assert model.stream(bars, tmp_path / "not yet").last_time("ES") > parse_time("2025-01-23")


def test_foreign_and_damaged_snapshots_are_refused(model, parent, model_file, tmp_path):
    path = tmp_path / "state"
    model.stream(parent.path).save(path)
    meta, tensors = load_tensors(path, "snapshot")
    rowless = {name: array for name, array in tensors.items() if not name.startswith("recent/")}
    save_tensors(path, "snapshot", meta | {"model": "0" * 64}, rowless)
    with pytest.raises(ModelError, match="another model"):
        model.stream(state=path)
    for name in tensors:
        save_tensors(path, "snapshot", meta, tensors | {name: np.zeros((3, 1, 5), np.int16)})
        with pytest.raises(ModelError):
            model.stream(state=path)
    with pytest.raises(ModelError, match="not a snapshot"):
        model.stream(state=model_file)
    with pytest.raises(ModelError, match="no snapshot file"):
        model.stream(state=tmp_path / "missing")
