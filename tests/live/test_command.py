"""`tickcast stream` as a process: signals, pipes, and Databento's real client against a mock gateway."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import databento_dbn as dbn
import numpy as np
import orjson
import pytest

from support.dbn import as_trades, header, heartbeat, mapping, write
from support.gateway import KEY, Gateway
from support.live import from_lines, from_predict, json_lines, parsed, pumped
from tickcast.data.options import HOUR, MINUTE
from tickcast.live.gateway import replay_start

ENVIRONMENT = os.environ | {"DATABENTO_API_KEY": KEY}


def read_lines(process, count):
    return [orjson.loads(process.stdout.readline()) for _ in range(count)]


def test_each_bar_is_answered_at_once_and_sigterm_saves(start, model, bars, tmp_path):
    bars[:500].write_parquet(tmp_path / "a.parquet")
    bars[500:900].write_parquet(tmp_path / "b.parquet")
    process = start(
        "--history", tmp_path / "a.parquet", tmp_path / "b.parquet", "--state", tmp_path / "state"
    )
    for line in json_lines(bars[900:903]):
        process.stdin.write(line)
        process.stdin.flush()
        assert read_lines(process, 1)[0]["quantiles"]
    process.terminate()
    assert process.wait() == 0
    assert b"served 3 bars" in process.stderr.read()
    assert model.stream(state=tmp_path / "state").last_time("ES") == bars["time"].dt.epoch("ns")[902]


@pytest.mark.parametrize("reader", ["closed", "stalled"])
def test_a_reader_that_has_gone_ends_it_cleanly(start, model, parent, tmp_path, reader):
    with parent.path.open("rb") as file:
        process = start("--state", tmp_path / "state", stdin=file)
        read_lines(process, 1)
        process.stdout.close() if reader == "closed" else process.terminate()
        assert process.wait() == 0
    assert b"Error" not in process.stderr.read()
    resumed = from_lines(pumped(model.stream(state=tmp_path / "state"), parent.path.read_bytes()))
    assert resumed == from_predict(model, parent.path)


def test_kill_and_replay_give_the_bits_of_an_unbroken_run(start, model, parent, tmp_path):
    path = write(tmp_path / "t.dbn", header("trades", parent.ids), *as_trades(parent.records))
    random, lines = np.random.default_rng(0), []
    for _ in range(3):
        with path.open("rb") as file:
            process = start("--state", tmp_path / "state", stdin=file)
            for _ in range(4):  # a slow reader holds the process back, so that snapshots fall due
                lines += read_lines(process, random.integers(200, 450))
                time.sleep(0.15)
            process.send_signal(signal.SIGKILL)
            lines += parsed(process.stdout.read().rpartition(b"\n")[0])
    output, errors = start("--state", tmp_path / "state").communicate(path.read_bytes())
    expected = from_predict(model, path)
    assert from_lines(lines + parsed(output)) == expected
    assert from_lines(lines).items() <= expected.items()
    assert b"skipped 0 " not in errors


def test_live_reconnects_with_a_replay_and_never_shows_the_key(start, model, parent, tmp_path):
    trades = as_trades(parent.records[:800])
    names = [mapping(number, f"{symbol[:2]}.FUT", symbol) for symbol, number in parent.ids.items()]
    fault = dbn.ErrorMsg(0, "gateway restarting", code=dbn.ErrorCode.INTERNAL_ERROR)
    close = heartbeat(trades[-1].ts_recv + MINUTE)
    head = header("trades", parent.ids, end=close.ts_event)
    path = write(tmp_path / "t.dbn", head, *trades)
    with Gateway(
        [*names, *trades[:1001], fault], [*names, *trades[:2002]], [*names, *trades, close]
    ) as gateway:
        live = ("--live", "GLBX.MDP3", "ES.FUT", "NQ.FUT", "--gateway", gateway.address)
        process = start(*live, "--schema", "trades", env=ENVIRONMENT)
        lines = read_lines(process, len(model.read(path)))
        process.terminate()
        rest, errors = process.communicate()
    assert (process.returncode, rest) == (0, b"")
    assert from_lines(lines) == from_predict(model, path)
    assert b"gateway restarting" in errors
    assert KEY[3:-5].encode() not in errors
    asked = {(s["schema"], s["stype_in"], s["symbols"], s["start"]) for s in gateway.subscriptions}
    assert (asked, len(gateway.subscriptions)) == ({("trades", "parent", "ES.FUT,NQ.FUT", "0")}, 3)
    assert gateway.logins[0]["slow_reader_behavior"] == "warn"


@pytest.mark.parametrize(
    ("key", "cause"),
    [("", b"needs a Databento key"), (KEY[::-1], b"refused the key"), (KEY, b"no such schema")],
)
def test_live_stops_when_trying_again_cannot_help(start, key, cause):
    with Gateway([dbn.ErrorMsg(0, "no such schema", code=dbn.ErrorCode.INVALID_SUBSCRIPTION)], []) as gateway:
        live = ("--live", "GLBX.MDP3", "ES.v.0", "--gateway", gateway.address)
        process = start(*live, env=ENVIRONMENT | {"DATABENTO_API_KEY": key})
        errors = process.communicate()[1]
    assert process.returncode == 1
    assert cause in errors.splitlines()[-1]
    assert b"Traceback" not in errors
    assert not key or key[5:-5].encode() not in errors


def test_a_replay_starts_before_the_open_bar_if_the_gateway_has_it():
    now = 1000 * HOUR
    starts = [replay_start(time, now) for time in (now - HOUR, now - 30 * HOUR, None)]
    assert starts == [now - HOUR - MINUTE, 0, 0]


def test_the_example_runs_against_the_mock(model_file, parent):
    names = [mapping(number, "ES.FUT", symbol) for symbol, number in parent.ids.items()]
    example = Path(__file__).parents[2] / "examples" / "databento_live.py"
    with Gateway([*names, *parent.records[:600]], []) as gateway:
        address = ["--gateway", gateway.host, "--port", str(gateway.port)]
        command = [sys.executable, example, model_file, "ES.FUT", *address]
        result = subprocess.run(
            command, env=ENVIRONMENT, capture_output=True, text=True, check=True, timeout=120
        )
    *bands, tally = result.stdout.splitlines()
    assert len(bands) > 100
    assert bands[-1].endswith("(ok)")
    assert tally.endswith("rejected 0")
