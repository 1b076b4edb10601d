"""Independent jobs, such as folds and trials: in this process, or on Ray."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any
from unittest.mock import patch

from tickcast.errors import ConfigError, TickcastError, TrainingError, missing_extra

type Mapper = Callable[[Callable[[Any], Any], Iterable[Any]], Iterator[Any]]

RETRIES = 3  # of a job whose worker died
_NO_REPORTS = {"RAY_USAGE_STATS_ENABLED": "0"}
_LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}  # or Ray listens on the outward address


def run_jobs[Job, Result](
    function: Callable[[Job], Result], jobs: Iterable[Job], ray: str | None = None, device: str = "auto"
) -> list[Result]:
    """`[function(job) for job in jobs]`. `ray` is None, "local" or the address of a Ray cluster."""
    with workers(ray, device) as each:
        return list(each(function, jobs))


@contextmanager
def workers(ray: str | None, device: str = "auto") -> Iterator[Mapper]:
    """Yield a function like `map` that runs its jobs where `ray` says. They train on `device`.

    A Ray session that the program has opened itself is used as it is, and left open.
    """
    if ray is None:
        yield map
        return
    each = partial(_ray_map, device=device)
    # Ray reads both at import, and its own processes inherit them.
    with patch.dict(os.environ, _NO_REPORTS | (_LOOPBACK if ray == "local" else {})):
        try:
            import ray as library
        except ImportError as error:
            raise ConfigError(missing_extra("running on Ray", "ray")) from error
        if library.is_initialized():
            yield each
            return
        try:
            _start_local() if ray == "local" else _connect(ray)
            yield each
        finally:
            library.shutdown()


def _start_local() -> None:
    """A Ray of our own, which listens on loopback and contacts nothing outside."""
    import ray
    from ray._private import node, ray_constants

    # Ray has no setting for either. The first covers a Ray that was imported before we set its
    # environment. The second is a process that starts even with the dashboard and usage reporting off,
    # only to ask the cloud providers' metadata addresses where it is running.
    with (
        patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
        patch.object(node.Node, "start_api_server", lambda *_, **__: None),
    ):
        ray.init("local", include_dashboard=False, logging_level="error")


def _connect(address: str) -> None:
    import ray

    try:
        ray.init(address, logging_level="error")
    except (ConnectionError, ValueError) as error:
        raise ConfigError(f"cannot reach a Ray cluster at {address!r}: {error}") from error


def _resources(nodes: list[dict[str, float]], threads: int, device: str) -> dict[str, float]:
    """What one job reserves, among nodes that have these resources."""
    gpus = int(device != "cpu" and any(node.get("GPU") for node in nodes))
    most = max((node.get("CPU", 0) for node in nodes if node.get("GPU") or not gpus), default=0)
    return {"num_cpus": min(threads, most) or threads, "num_gpus": gpus}


def _ray_map[Job, Result](
    function: Callable[[Job], Result], jobs: Iterable[Job], device: str
) -> Iterator[Result]:
    import ray
    import torch

    from tickcast.training.threads import VARIABLE

    # Sums round differently on different numbers of threads, so each job gets as many as it would here.
    threads, asked = torch.get_num_threads(), os.environ.get(VARIABLE, "")
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    task = ray.remote(**_resources(nodes, threads, device), max_retries=RETRIES)(_run)
    pending = [task.remote(function, job, threads, asked) for job in jobs]
    try:
        while pending:
            yield ray.get(pending[0])
            del pending[0]
    except ray.exceptions.RayTaskError as error:
        raise error.cause if isinstance(error.cause, TickcastError) else error from None
    except (ray.exceptions.WorkerCrashedError, ray.exceptions.OutOfMemoryError) as error:
        raise TrainingError(f"a job's Ray worker died each time it was tried: {error}") from error
    finally:
        for job in pending if ray.is_initialized() else ():
            ray.cancel(job, force=True)


def _run[Job, Result](function: Callable[[Job], Result], job: Job, threads: int, asked: str) -> Result:
    import torch

    from tickcast.training.threads import VARIABLE

    torch.set_num_threads(threads)
    with patch.dict(os.environ, {VARIABLE: asked}):  # Ray sets its own, which is not the user's wish
        return function(job)
