import os
import subprocess
import sys

import numpy as np
import pytest
import torch

import tickcast as tc
from support import ranks
from tickcast.errors import ConfigError
from tickcast.training.distributed import Rank, choose_device, is_main


@pytest.fixture(scope="module")
def folder(tmp_path_factory, bars):
    folder = tmp_path_factory.mktemp("ranks")
    bars.head(4000).write_parquet(folder / "bars.parquet")
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-m", "support.ranks", folder], env=environment, check=True, timeout=900)
    return folder


def test_two_ranks_gradients_match_one_process(folder):
    for rank in "01":
        parallel = np.load(folder / rank / "gradients.npz")
        for name, expected in ranks.gradients().items():
            np.testing.assert_allclose(parallel[name], expected, rtol=1e-4, atol=1e-6, err_msg=name)


def test_the_ranks_end_with_one_processs_weights(folder):
    first, second = (np.load(folder / rank / "weights.npz") for rank in "01")
    assert all(np.array_equal(first[name], second[name]) for name in first)
    np.testing.assert_allclose(first["head.bias"], ranks.short_run()["head.bias"], atol=1e-4)


def test_only_rank_0_writes(folder):
    written = [{path.name for path in (folder / rank).iterdir() if path.suffix != ".npz"} for rank in "01"]
    assert written == [{"checkpoint", "model"}, set()]
    assert tc.load(folder / "0" / "model").training.steps == 2


def test_a_stray_rank_variable_does_not_silence_a_lone_process(monkeypatch):
    monkeypatch.setenv("RANK", "3")
    assert is_main()


@pytest.mark.parametrize("name", ["tpu", "cuda:", "cuda:x", "cuda:99"])
def test_a_device_that_is_not_there_is_refused(name):
    with pytest.raises(ConfigError, match="device"):
        choose_device(name)


def test_each_rank_needs_a_segment():
    with pytest.raises(ConfigError, match="too few segments"):
        Rank(torch.device("cpu"), 0, 4).part(3)
