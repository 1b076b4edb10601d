"""Independent jobs, such as folds and trials: in this process, or on Ray."""

from collections.abc import Callable, Iterable
from typing import TypeVar

Job = TypeVar("Job")
Result = TypeVar("Result")


def run_jobs(function: Callable[[Job], Result], jobs: Iterable[Job], ray: str | None = None) -> list[Result]:
    """`[function(job) for job in jobs]`."""
    return [function(job) for job in jobs]
