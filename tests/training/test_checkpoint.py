import os
import signal
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

import tickcast as tc
from support.training import process, run, same_weights, untrained
from tickcast.errors import ConfigError, ModelError, TickcastWarning

KILLED = """
import os, signal, sys
from support.training import run
kill = lambda entry: entry["step"] > 30 and os.kill(os.getpid(), signal.SIGKILL)
run(max_steps=50, checkpoint=sys.argv[1], on_validation=kill)
"""


@pytest.fixture(scope="module")
def unbroken():
    return run(max_steps=50)


@pytest.fixture
def checkpoint(tmp_path):
    return str(tmp_path / "checkpoint")


def test_resume_after_kill_9_equals_an_unbroken_run(unbroken, checkpoint):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    assert (
        subprocess.run([sys.executable, "-c", KILLED, checkpoint], env=environment).returncode
        == -signal.SIGKILL
    )
    seen = []
    resumed = run(max_steps=50, checkpoint=checkpoint, resume=True, on_validation=seen.append)
    assert seen[0]["step"] > 0
    assert resumed.history == unbroken.history
    assert same_weights(resumed.network, unbroken.network)


def test_a_finished_run_can_be_extended_or_repeated(unbroken, checkpoint):
    run(max_steps=25, checkpoint=checkpoint)
    for _ in range(2):
        resumed = run(max_steps=50, checkpoint=checkpoint, resume=True)
        assert resumed.history == unbroken.history
        assert same_weights(resumed.network, unbroken.network)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"seed": 1}, "seed"),
        ({"examples": process(seed=5)[0]}, "data"),
        ({"network": untrained(lookback=9)}, "lookback"),
    ],
)
def test_another_fits_checkpoint_is_refused(checkpoint, change, cause):
    run(max_steps=1, checkpoint=checkpoint)
    with pytest.raises(ModelError, match=f"other {cause}"):
        run(max_steps=2, checkpoint=checkpoint, resume=True, **change)


@pytest.mark.parametrize("resume", [False, True])
def test_another_kind_of_file_is_refused_and_kept(tmp_path, resume):
    (path := tmp_path / "bars.csv").write_text("time,close")
    with pytest.raises(ModelError, match="not a tickcast checkpoint"):
        run(max_steps=1, checkpoint=str(path), resume=resume)
    assert path.read_text() == "time,close"


def test_a_checkpoint_of_version_1_with_other_inputs_says_so(tmp_path):
    saved = Path(__file__).parents[1] / "fixtures" / "v1" / "checkpoints" / "panel.safetensors"
    table = pl.read_parquet(saved.with_suffix(".parquet")).with_columns(offer=pl.int_range(pl.len()) % 5)
    sizes = {"horizon": 3, "lookback": 12, "levels": (0.05, 0.5, 0.95), "hidden": 8, "layers": 1}
    with pytest.raises(ModelError, match=r"0\.1\.0, whose network took other inputs"):
        tc.fit(
            table, target="y", known="offer", checkpoint=str(saved.copy_into(tmp_path)), resume=True, **sizes
        )


def test_resume_with_nothing_saved(checkpoint):
    with pytest.raises(ConfigError, match="needs a checkpoint"):
        run(max_steps=1, resume=True)
    with pytest.warns(TickcastWarning, match="starts from the beginning"):
        assert run(max_steps=1, checkpoint=checkpoint, resume=True).steps == 1
