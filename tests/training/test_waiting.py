import os
import threading
from pathlib import Path

import pytest
import torch

from support.training import run, same_weights
from tickcast.training.waiting import passive_waiting


@pytest.fixture(autouse=True)
def two_threads(monkeypatch):
    monkeypatch.delenv("OMP_WAIT_POLICY", raising=False)
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


@pytest.mark.skipif(not Path("/proc/self/task").exists(), reason="counts Linux's threads")
def test_openmp_has_more_threads_than_cpus_for_a_while():
    def native_threads():
        return {task.name for task in Path("/proc/self/task").iterdir()} - {
            str(thread.native_id) for thread in threading.enumerate()
        }

    native, own = native_threads(), threading.active_count()
    with passive_waiting():
        assert len(native_threads() - native) >= os.cpu_count()
        assert torch.get_num_threads() == 2
    assert threading.active_count() == own


def test_the_weights_do_not_depend_on_it(monkeypatch):
    parked = run(max_steps=2)
    monkeypatch.setenv("OMP_WAIT_POLICY", "ACTIVE")
    assert same_weights(parked.network, run(max_steps=2).network)
