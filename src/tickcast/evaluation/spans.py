"""Which origins a backtest scores: those after a saved model's fit, or folds that each get a refit."""

import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tickcast.data.options import format_time
from tickcast.errors import ConfigError, DataError
from tickcast.forecaster.forecaster import Forecaster
from tickcast.training.jobs import run_jobs

_TEST_SHARE = 0.3  # of the stamps, when `since` is not given
_BASELINE_SHARE = 0.3  # of the stamps, when the data starts too late for the baselines


def saved_start(
    stamps: np.ndarray, fitted_until: int, since: int | None, enough: int, rows: str
) -> tuple[int, list[str]]:
    """Where a saved model's test starts, and notes on why. So many stamps are `enough` for the baselines."""
    start = fitted_until if since is None else max(since, fitted_until)
    if stamps[-1] < fitted_until:
        raise DataError(
            f"the model was fitted on data up to {format_time(fitted_until)}, and this data ends before "
            "that: give later data, fit with an earlier until, or leave out the model to walk forward"
        )
    if since is None and (earliest := int(stamps[min(int(_BASELINE_SHARE * len(stamps)), enough)])) > start:
        return earliest, [
            f"Scoring starts at {format_time(earliest)}: the baselines are fitted on the {rows} before."
        ]
    if since is not None and since < start:
        return start, [f"Origins before {format_time(start)} are left out: the model was fitted on them."]
    return start, []


@dataclass(frozen=True)
class FoldSpan:
    """The origins from `since` up to `stop`, exclusive."""

    title: str
    since: int
    stop: int | None


@dataclass(frozen=True)
class Refits:
    """How to walk forward."""

    folds: int
    options: dict[str, Any]  # of each fit
    parent: Forecaster | None  # the model that each starts from
    ray: str | None
    device: str

    def spans(self, stamps: np.ndarray, since: int | None) -> list[FoldSpan]:
        """Folds with equal numbers of these stamps, from `since` on."""
        first = int((1 - _TEST_SHARE) * len(stamps)) if since is None else int(stamps.searchsorted(since))
        if len(stamps) - first < 2 * self.folds or not first:
            raise DataError(
                f"the data runs from {format_time(stamps[0])} to {format_time(stamps[-1])}, and "
                f"{1 - first / len(stamps):.1%} of its stamps are in the test: {self.folds} folds "
                "need some to fit on, and at least two each to score"
            )
        starts = [int(part[0]) for part in np.array_split(stamps[first:], self.folds)]
        starts[0] = starts[0] if since is None else since
        if self.parent and self.parent.until > starts[0]:
            raise ConfigError(
                f"the init model was fitted up to {format_time(self.parent.until)}, inside the test"
            )
        return [
            FoldSpan(f"fold {number} of {self.folds}", start, stop)
            for number, (start, stop) in enumerate(zip(starts, [*starts[1:], None], strict=True), 1)
        ]

    def run[Job, Result](self, function: Callable[[Job], Result], jobs: Iterable[Job]) -> list[Result]:
        """Each fold's job, here or on Ray."""
        return run_jobs(function, jobs, ray=self.ray, device=self.device)


def fit_fold(data: Any, span: FoldSpan, options: dict[str, Any]) -> Forecaster:
    """A model of all the data before a fold."""
    from tickcast.training.fit import fit  # torch is not needed to score an INT8-only model
    from tickcast.training.loop import INTERRUPTED

    if options.get("progress", True):
        print(f"{span.title}: fitting on data before {format_time(span.since)}", file=sys.stderr)
    model = fit(data, until=span.since, **options)
    if model.training.stopped == INTERRUPTED:  # a fit keeps its best weights, but a backtest must not go on
        raise KeyboardInterrupt
    return model
