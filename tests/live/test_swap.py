"""Another model takes over a running stream, or a snapshot."""

import shutil
import signal
import time
from dataclasses import replace
from itertools import groupby
from threading import Event, Thread

import numpy as np
import orjson
import polars as pl
import pytest

import tickcast as tc
from support.live import from_lines, from_predict, json_lines, parsed, pumped, pushes
from tickcast.data.frames import STAMP
from tickcast.errors import ModelError
from tickcast.live import watch
from tickcast.live.watch import ModelWatcher
from tickcast.serving import recent

TINY = {"hidden": 8, "lookback": 8, "horizon": 3, "max_steps": 2, "progress": False}


@pytest.fixture(scope="module")
def days(bars):
    return bars.filter(pl.col("time").dt.day().is_between(21, 22)).sort("time", "series")


def ordered(frame):
    return frame.sort("series", "time")


def test_a_swap_gives_the_bits_of_the_new_models_predict(model, refit, days):
    stream = model.stream(ordered(days[:1000]))
    push = stream.push
    for bar in pushes(days[1000:1200]):
        push(*bar)
    handover = stream.prepare()(refit)
    old = pumped(stream, *json_lines(days[1200:1300]))
    stream.hand_over(handover)
    new, expected = pumped(stream, *json_lines(days[1300:-1])), from_predict(refit, ordered(days))
    last = pushes(days[-1])[0]
    assert push(*last).tobytes() == expected[last[:2]][-1]
    assert from_lines(new).items() <= expected.items()
    assert [line["model"] for line in old + new] == [model.checksum] * 100 + [refit.checksum] * len(new)
    assert sum(own.rows for own in stream.health().series) == len(days) - 1000 == len(old + new) + 201


def test_a_new_calendar_takes_effect_and_keeps_the_state(model, days):
    es = days.filter(series="ES")
    renewed = model.with_events(pl.DataFrame({"time": es["time"][1500:1501], "event": "auction"}))
    stream = model.stream(es[:1400])
    stream.swap(renewed)
    lines = from_lines(pumped(stream, *json_lines(es[1400:1600])))
    assert lines == from_predict(renewed, es[:1600], since=es["time"][1400])
    assert lines != from_predict(model, es[:1600], since=es["time"][1400])


def test_a_ring_that_has_gone_round_warms_on_its_last_rows(model, refit, days, monkeypatch):
    monkeypatch.setattr(recent, "_MOST_ROWS", 500)
    es = days.filter(series="ES")
    stream = replace(model, pipeline=replace(model.pipeline)).stream(es[:700])
    handover = stream.prepare()(refit)
    pumped(stream, *json_lines(es[700:1333]))
    stream.hand_over(handover)
    lines = pumped(stream, *json_lines(es[1333:1400]))
    assert from_lines(lines) == from_predict(refit, es[833:1400], since=es["time"][1333])


def test_a_restart_with_a_refitted_model_skips_the_replay_and_misses_nothing(model, refit, parent, tmp_path):
    data = parent.header.encode() + b"".join(map(bytes, parent.records[:3001]))
    before = pumped(model.stream(), data, state=tmp_path / "state")
    after = pumped(refit.stream(state=tmp_path / "state"), parent.path.read_bytes())
    assert len(before) + len(after) == len(model.read(parent.path))
    assert from_lines(after).items() <= from_predict(refit, parent.path).items()
    assert all(line["quantiles"] for line in after)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"interval": "5m"}, "rows 5m apart, not 1m"),
        ({"target": "volume"}, "forecasts volume, not price"),
        ({"only": "NQ"}, "fitted on NQ, not on ES"),
        ({"lookback": 200}, "needs more rows of ES"),
        ({"observed": "extra"}, "has not kept: extra"),
    ],
)
def test_a_model_that_does_not_suit_changes_nothing(model, days, tmp_path, options, cause):
    data = ordered(days).with_columns(extra=pl.col("volume").sqrt())
    other, stream = tc.fit(data, calendar="none", **TINY | options), model.stream(ordered(days[:300]))
    stream.save(tmp_path / "state")
    for attempt in (lambda: stream.swap(other), lambda: other.stream(state=tmp_path / "state")):
        with pytest.raises(ModelError, match=cause):
            attempt()
    lines = pumped(stream, *json_lines(days[300:320]))
    assert from_lines(lines) == from_predict(model, ordered(days[:320]), since=days["time"][300])


def test_a_panels_inputs_are_scaled_anew_for_its_successor(tmp_path):
    random = np.random.default_rng(0)
    times = pl.datetime_range(pl.datetime(2025, 1, 1), pl.datetime(2025, 1, 31), "1h", eager=True)
    panel = pl.concat(
        pl.DataFrame({"series": name, "time": times, "value": values + 5, "heat": values + random.normal()})
        .with_columns(price=pl.Series(random.uniform(1, 2, len(times)) * size), area=size)
        .with_columns(sky=pl.Series(random.choice(["sun", "rain", None], len(times)).tolist()))
        for name, size, values in zip("ab", (1.0, 9.0), random.normal(size=(2, len(times))), strict=True)
    )
    panel[100, "heat"] = None
    roles = {"target": "value", "observed": ("heat", "sky"), "known": "price", "static": "area"}
    old, new = (tc.fit(panel, until=until, **roles, **TINY) for until in ("2025-01-15", "2025-01-25"))
    history, rest = (panel.filter(pl.col("time").is_between(*times[span])) for span in ([0, 650], [651, 700]))
    future = panel.select("series", "time", "price")
    old.stream(history, future=future).save(tmp_path / "state")
    served, expected = (
        [line["quantiles"] for line in pumped(stream, *json_lines(rest))]
        for stream in (
            new.stream(state=tmp_path / "state", future=future),
            new.stream(history, future=future),
        )
    )
    np.testing.assert_allclose(served, expected, atol=1e-3)
    with pytest.raises(ModelError, match="needs known inputs"):
        new.stream(state=tmp_path / "state")


def test_a_watcher_passes_over_a_damaged_file_and_takes_the_next(
    model, refit, days, tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr(watch, "LOOK_SECONDS", 0)
    path, stream = tmp_path / "model", model.stream(ordered(days[:300]))
    model.save(path)
    watcher = ModelWatcher(path, tc.load)
    path.write_bytes(path.read_bytes()[:-9])
    while not caplog.records:
        assert not watcher.poll(stream)
    assert f"model {model.checksum[:12]} goes on" in caplog.text and "damaged" in caplog.text
    path.unlink()
    assert not watcher.poll(stream)
    refit.save(path)
    while not watcher.poll(stream):
        time.sleep(0.001)
    assert (stream.model, len(caplog.records)) == (refit.checksum, 1)


def test_swaps_under_load_and_a_kill_during_one_lose_no_bar(start, model, refit, model_file, bars, tmp_path):
    path, state = shutil.copy(model_file, tmp_path / "model"), tmp_path / "state"
    rows = bars.filter(pl.col("time").dt.day() >= 17)
    feed, models, over = json_lines(rows), {own.checksum: own for own in (model, refit)}, Event()
    process = start("--watch", "--state", state, model=path, bufsize=0)

    def send():
        for line in feed:
            if over.wait(0.0005):
                break
            process.stdin.write(line)

    (sender := Thread(target=send)).start()
    with open(process.stdout.fileno(), "rb", closefd=False) as output:
        lines = [orjson.loads(output.readline()) for _ in range(300)]
        for successor in (refit, model):
            successor.save(path)
            while lines[-1]["model"] != successor.checksum:
                lines.append(orjson.loads(output.readline()))
        refit.save(path)
        over.set()
        lines += [orjson.loads(line) for line in [output.readline()]]
        sender.join()
        process.send_signal(signal.SIGKILL)
        lines += parsed(output.read().rpartition(b"\n")[0])
    keys = [(line["series"], line["origin"]) for line in lines]
    assert keys == [(line["series"], line["origin"]) for line in pumped(model.stream(), *feed[: len(keys)])]
    assert [name for name, _ in groupby(line["model"] for line in lines)][:3] == [*models, model.checksum]

    lines += pumped(tc.load(path).stream(state=state), b"".join(feed))
    for name, own in models.items():
        assert from_lines(x for x in lines if x["model"] == name).items() <= from_predict(own, rows).items()
    assert len({(line["series"], line["origin"]) for line in lines}) == len(rows.select(STAMP))
