import subprocess
import sys
from contextlib import ExitStack
from threading import Timer
from types import SimpleNamespace

import pytest

import tickcast as tc
from support.dbn import header, parent_records, write


@pytest.fixture(scope="session")
def parent(bars, tmp_path_factory):
    """The last days of `bars` as an ES.FUT and NQ.FUT download that rolls on the evening of 22 January."""
    ids, records = parent_records(bars.filter(bars["time"].dt.day() >= 21), roll_at="2025-01-21T23:00")
    head = header("ohlcv-1m", ids)
    path = write(tmp_path_factory.mktemp("parent") / "parent.dbn", head, *records)
    return SimpleNamespace(ids=ids, records=records, header=head, path=path)


@pytest.fixture(scope="session")
def model_file(model, tmp_path_factory):
    path = tmp_path_factory.mktemp("live") / "model.safetensors"
    model.save(path)
    return path


@pytest.fixture(scope="session")
def refit(bars):
    """Another model of the same bars."""
    return tc.fit(bars, until="2025-01-21", hidden=8, max_steps=2, seed=1, calendar="none", progress=False)


@pytest.fixture
def start(model_file):
    """Starts `tickcast stream` with pipes. A process that hangs is killed, so that its test fails."""
    with ExitStack() as stack:

        def run(*arguments, model=model_file, **options):
            command = [sys.executable, "-m", "tickcast", "stream", model]
            pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE) | options
            process = stack.enter_context(subprocess.Popen([*command, *arguments], **pipes))
            watchdog = Timer(120, process.kill)
            watchdog.start()
            stack.callback(process.kill)
            stack.callback(watchdog.cancel)
            return process

        yield run
