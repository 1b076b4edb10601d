import os
import signal
import sys
from ipaddress import ip_address

import pytest

import tickcast as tc
from tickcast.errors import DataError
from tickcast.training.jobs import _resources, run_jobs, workers
from tickcast.training.tune import tune

SMALL = {"hidden": 8, "max_steps": 3, "calendar": "none", "progress": False}


@pytest.fixture(scope="module")
def ray():
    ray = pytest.importorskip("ray")
    ray.cloudpickle.register_pickle_by_value(sys.modules[__name__])
    with workers("local"):
        yield ray
    assert not ray.is_initialized()


def test_jobs_run_here_and_in_order_by_default():
    assert run_jobs(lambda job: (job, os.getpid()), range(3)) == [(job, os.getpid()) for job in range(3)]


@pytest.mark.parametrize(("device", "cpus", "gpus"), [("cpu", 8, 0), ("auto", 4, 1), ("cuda", 4, 1)])
def test_only_jobs_that_may_use_a_gpu_reserve_one(device, cpus, gpus):
    nodes = [{"CPU": 4, "GPU": 1}, {"CPU": 16}]
    assert _resources(nodes, 8, device) == {"num_cpus": cpus, "num_gpus": gpus}


def test_a_local_ray_keeps_to_loopback_and_reports_nothing(ray):
    from ray._common.usage.usage_lib import usage_stats_enabled

    assert [ip_address(node["NodeManagerAddress"]).is_loopback for node in ray.nodes()] == [True]
    assert run_jobs(lambda _: usage_stats_enabled(), [0], "local") == [False]
    assert "dashboard" not in ray._private.worker._global_node.all_processes


def test_an_error_comes_back_as_it_was_raised(ray):
    def fail(_):
        raise DataError("too short")

    with pytest.raises(DataError, match=r"^too short$"):
        run_jobs(fail, [0], "local")


def test_folds_equal_the_serial_run_though_a_worker_is_killed(ray, bars, tmp_path, monkeypatch):
    def with_a_death(function, jobs, **where):
        def die_once(job):
            if not (tmp_path / "died").exists():
                (tmp_path / "died").touch()
                os.kill(os.getpid(), signal.SIGKILL)
            return function(job)

        return run_jobs(die_once, jobs, **where)

    serial = tc.backtest(bars.head(6000), folds=2, **SMALL)
    monkeypatch.setattr(sys.modules["tickcast.evaluation.spans"], "run_jobs", with_a_death)
    assert tc.backtest(bars.head(6000), folds=2, ray="local", **SMALL).to_dict() == serial.to_dict()
    assert (tmp_path / "died").exists()


def test_trials_equal_the_serial_run(ray, bars, tmp_path):
    serial, parallel = (
        tune(bars.head(4000), trials=3, parallel=2, study=tmp_path / str(where), ray=where, **SMALL)
        for where in (None, "local")
    )
    assert parallel.options == serial.options
    assert parallel.trials.sort("trial")["loss"].equals(serial.trials.sort("trial")["loss"])
