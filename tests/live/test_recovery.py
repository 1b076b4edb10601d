"""Feeds that go wrong, and restarts that come late."""

import numpy as np
import polars as pl
import pytest

import tickcast as tc
from support.dbn import bar, write
from support.live import from_lines, from_predict, json_lines, pumped
from tickcast.data.frames import STAMP, stamps_of
from tickcast.data.options import HOUR, MINUTE, format_time, parse_time
from tickcast.files import exclusive

ROLL = parse_time("2025-01-22T23:00")


def between(records, start, end):
    return [record for record in records if start <= record.ts_index < end]


def encoded(parent, records):
    return parent.header.encode() + b"".join(map(bytes, records))


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("leap", ["5h", "1y"])
def test_a_stamp_far_ahead_is_undone_by_the_bars_that_follow(model, bars, tmp_path, leap, restart):
    es, state = bars.filter(series="ES").slice(14_000, 200), tmp_path / "state"
    stream = model.stream(es[:100])
    assert (
        len(pumped(stream, *json_lines(es[100].with_columns(pl.col("time").dt.offset_by(leap))), state=state))
        == 1
    )
    stream = model.stream(state=state) if restart else stream
    assert stream.suspect("ES")
    lines = pumped(stream, *json_lines(es[100:]))
    assert from_lines(lines) == from_predict(model, es, since=es["time"][100])
    assert (stream.tally.rejected, stream.tally.replayed) == (0, 0)


def test_one_late_bar_does_not_undo_an_outage(model, bars):
    es = bars.filter(series="ES").slice(14_000, 400)
    stream = model.stream(es[:100])
    lines = pumped(stream, *json_lines(es[300]), *json_lines(es[150]), *json_lines(es[301:]))
    assert from_lines(lines) == from_predict(model, pl.concat([es[:100], es[300:]]), since=es["time"][300])
    assert stream.tally.rejected == 1


@pytest.mark.parametrize("restart", [False, True])
def test_a_back_months_record_far_ahead_costs_no_forecast(model, parent, tmp_path, restart):
    cut, state = ROLL - 8 * HOUR, tmp_path / "state"
    early, late = between(parent.records, 0, cut), between(parent.records, cut, ROLL + HOUR)
    head = encoded(parent, [*early, bar(parent.ids["ESM5"], cut + 5 * HOUR, 5000)])
    if restart:
        lines = pumped(model.stream(), head, state=state) + pumped(
            model.stream(state=state), encoded(parent, late)
        )
    else:
        lines = pumped(model.stream(), head + b"".join(map(bytes, late)))
    assert from_lines(lines) == from_predict(model, write(tmp_path / "all.dbn", parent.header, *early, *late))


@pytest.mark.parametrize("form", ["dbn", "json", "push"])
def test_the_history_fills_the_gap_after_an_old_snapshot(model, parent, tmp_path, form):
    stopped, resumed, state = ROLL - 30 * HOUR, ROLL + 2 * HOUR, tmp_path / "state"
    pumped(model.stream(), encoded(parent, between(parent.records, 0, stopped)), state=state)
    history = write(tmp_path / "history.dbn", parent.header, *between(parent.records, 0, resumed))
    stream, expected = model.stream(history, state), from_predict(model, parent.path, since=resumed)
    rest = tc.read(parent.path).filter(resumed <= STAMP)
    if form == "push":
        row = rest.with_columns(STAMP).row(0)
        assert stream.push(*row).tobytes() == expected[row[:2]][-1]
    else:
        pieces = (
            json_lines(rest)
            if form == "json"
            else [encoded(parent, between(parent.records, resumed, 1 << 62))]
        )
        assert from_lines(pumped(stream, *pieces)) == expected


@pytest.mark.parametrize("form", ["dbn", "json"])
@pytest.mark.parametrize("stamp", ["repeated", "far ahead"])
def test_an_odd_bar_at_a_restart_does_not_switch_the_history_off(model, parent, tmp_path, stamp, form):
    stopped, resumed, state = ROLL - 8 * HOUR, ROLL - 7 * HOUR, tmp_path / "state"
    front = tc.read(parent.path)

    def feed(*spans):
        if form == "dbn":
            return encoded(parent, [record for span in spans for record in between(parent.records, *span)])
        return b"".join(b"".join(json_lines(front.filter(STAMP.is_between(*s, "left")))) for s in spans)

    ahead, repeat = (ROLL - 4 * HOUR, ROLL - 4 * HOUR + MINUTE), (stopped - MINUTE, stopped)
    pumped(model.stream(), feed((0, stopped), *[ahead] * (stamp == "far ahead")), state=state)
    stream = model.stream(front.filter(resumed > STAMP), state)
    lines = pumped(stream, feed(*[repeat] * (stamp == "repeated"), (resumed, ROLL - 2 * HOUR)))
    assert from_lines(lines) == from_predict(model, front.filter(STAMP < ROLL - 2 * HOUR), since=resumed)


def test_a_restart_across_a_roll_keeps_the_historys_contract(model, parent, tmp_path):
    stopped, resumed, state = ROLL - 30 * HOUR, ROLL + HOUR, tmp_path / "state"
    pumped(model.stream(), encoded(parent, between(parent.records, 0, stopped)), state=state)
    stream = model.stream(tc.read(parent.path).filter(resumed > STAMP), state)
    lines = pumped(stream, encoded(parent, between(parent.records, resumed, 1 << 62)))
    assert from_lines(lines) == from_predict(model, parent.path, since=resumed)


def test_a_hole_between_the_snapshot_and_the_history_is_logged(model, bars, tmp_path, caplog):
    model.stream(bars[:100]).save(tmp_path / "state")
    pumped(model.stream(bars[150:200], tmp_path / "state"), *json_lines(bars[200]))
    assert (
        f"from {format_time(stamps_of(bars)[100])} until {format_time(stamps_of(bars)[150])}" in caplog.text
    )


def test_pushes_that_overtake_the_history_are_not_fed_again_at_a_later_gap(model, bars, tmp_path):
    model.stream(bars[:100]).save(tmp_path / "state")
    stream, pushed = model.stream(bars[:105], tmp_path / "state"), pl.concat([bars[:110], bars[115]])
    *_, last = (stream.push(*row) for row in pushed[100:].with_columns(STAMP).rows())
    assert last.tobytes() == from_predict(model, pushed)["ES", stamps_of(pushed)[-1]][-1]


def test_late_bars_from_before_the_daily_halt_are_only_late(model, bars):
    es = bars.filter(series="ES")
    opens = int(np.searchsorted(stamps_of(es), ROLL))
    before, late, after = es[: opens - 2], es[opens - 2 : opens], es[opens : opens + 20]
    stream = model.stream(before)
    lines = pumped(stream, *json_lines(after[:3]), *json_lines(late), *json_lines(after[3:]))
    assert from_lines(lines) == from_predict(model, pl.concat([before, after]), since=ROLL)
    assert stream.tally.rejected == 2


def test_a_stamp_off_the_grid_costs_no_other_bar(model, bars, caplog):
    stray = bars[100].with_columns(pl.col("time").dt.offset_by("17s"))
    lines = pumped(model.stream(bars[:100]), *json_lines(stray), *json_lines(bars[101:110]))
    whole = pl.concat([bars[:100], bars[101:110]])
    assert from_lines(lines) == from_predict(model, whole, since=bars["time"][101])
    assert "off the grid" in caplog.text


def test_a_model_whose_training_stamps_strayed_takes_such_stamps(bars):
    es = bars.filter(series="ES")[:3000]
    es = pl.concat([es[:500], es[500].with_columns(pl.col("time").dt.offset_by("17s")), es[503:]])
    model = tc.fit(es, calendar="none", hidden=8, max_steps=2, progress=False)
    assert es["time"][500] in model.predict(es, since="2000-01-01")["origin"]


def test_the_command_fails_if_every_bar_is_rejected(start):
    process = start()
    assert b"every bar was rejected" in process.communicate(b"not a bar\n")[1]
    assert process.returncode == 1


def test_the_history_is_not_read_if_there_is_no_gap(model, bars, tmp_path):
    model.stream(bars[:100]).save(tmp_path / "state")
    assert len(pumped(model.stream("no such file", tmp_path / "state"), *json_lines(bars[90:110]))) == 10


def test_an_empty_snapshot_gives_way_to_the_history(model, bars, tmp_path):
    model.stream().save(tmp_path / "state")
    assert pumped(model.stream(bars[:100], tmp_path / "state"), *json_lines(bars[100]))[0]["quantiles"]


def test_with_no_volumes_of_the_day_before_the_first_bar_chooses_the_contract(model, parent):
    stream = model.stream(tc.read(parent.path).filter(STAMP < ROLL))
    lines = pumped(stream, encoded(parent, between(parent.records, ROLL, ROLL + HOUR)))
    assert {line["contract"] for line in lines} == {"ESM5", "NQM5"}


@pytest.mark.parametrize("lost", [4, 12, 16])
def test_a_record_that_a_reconnection_cuts_short_is_not_served(model, parent, lost):
    stream, records = model.stream(), between(parent.records, 0, parent.records[0].ts_index + 90 * MINUTE)
    front = [record for record in records if record.instrument_id == parent.ids["ESH5"]]
    with pytest.raises(tc.DataError, match="damaged"):
        pumped(stream, encoded(parent, front)[:-lost] + encoded(parent, records))
    assert stream.last_time("ES") == front[-2].ts_index


def test_only_keeps_a_model_to_its_series_in_files_and_feeds(parent):
    model = tc.fit(parent.path, only="NQ", calendar="none", hidden=8, max_steps=2, progress=False)
    stream = model.stream()
    assert from_lines(pumped(stream, parent.path.read_bytes())) == from_predict(model, parent.path)
    assert (model.series, stream.tally.rejected) == (("NQ",), 0)


def test_one_process_has_a_state_file_at_a_time(start, tmp_path):
    state, left = tmp_path / "state", tmp_path / ".state.0a1b2c3d.tmp"
    left.touch()
    with exclusive(state):
        assert not left.exists()
        second = start("--state", state)
        assert second.wait() == 1
        assert b"in use by another" in second.stderr.read()


def test_nanoseconds_may_come_as_text(model, bars):
    lines = bars[100:103].with_columns(STAMP.cast(pl.String)).write_ndjson().encode()
    assert np.shape([line["quantiles"] for line in pumped(model.stream(bars[:100]), lines)]) == (3, 10, 15)
