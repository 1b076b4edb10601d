import pytest
import torch

from support.training import run, same_weights
from tickcast.config import FitOptions
from tickcast.training.jobs import _run
from tickcast.training.threads import VARIABLE, training_threads


@pytest.fixture(autouse=True)
def two_threads(monkeypatch):
    monkeypatch.delenv(VARIABLE, raising=False)
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


def threads_for(hidden):
    with training_threads(hidden, FitOptions().batch_size):
        return torch.get_num_threads()


def test_only_a_large_network_or_the_user_gets_more_than_one(monkeypatch):
    assert [threads_for(hidden) for hidden in (FitOptions().hidden, 128)] == [1, 2]
    monkeypatch.setenv(VARIABLE, "2")
    assert threads_for(FitOptions().hidden) == 2


def test_training_gives_one_threads_weights_and_puts_the_count_back():
    seen = set()
    trained = run(max_steps=2, on_validation=lambda _: seen.add(torch.get_num_threads()))
    assert (seen, torch.get_num_threads()) == ({1}, 2)
    torch.set_num_threads(1)
    assert same_weights(trained.network, run(max_steps=2).network)


def test_a_ray_worker_follows_the_callers_setting_and_not_rays(monkeypatch):
    monkeypatch.setenv(VARIABLE, "2")
    assert [_run(threads_for, 32, 2, asked) for asked in ("", "2")] == [1, 2]
