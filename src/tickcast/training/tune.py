"""A search for the fit options with the lowest held-out loss, within a limit on latency."""

import contextlib
import sys
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

import polars as pl

from tickcast.config import FitOptions, check_options, check_size, pick
from tickcast.data.frames import before
from tickcast.data.options import ReadOptions
from tickcast.data.read import load
from tickcast.errors import ConfigError, TrainingError, missing_extra
from tickcast.files import PathLike, atomic
from tickcast.training.fit import fit
from tickcast.training.jobs import workers

TRIAL_SECONDS = 60.0
MAX_TRIALS = 10_000
_OF_THE_RUN = ("until", "max_time", "max_steps", "device")  # these say nothing about the model


@dataclass(frozen=True)
class Tuned:
    """The outcome of `tune`."""

    options: dict[str, Any]  # the best trial's, with those that were held fixed: keywords for `fit`
    trials: pl.DataFrame  # trial, state, latency_us, loss, to_baseline, frontier, then the options searched

    def save(self, path: PathLike) -> None:
        """Write `options` as the TOML file that `tickcast fit --config` reads."""
        import tomli_w

        with atomic(path) as partial:
            partial.write_text(tomli_w.dumps(self.options), encoding="utf-8")


def tune(
    data: Any,
    *,
    trials: int = 20,
    max_latency: float | None = None,
    study: PathLike = "tickcast-tune.db",
    parallel: int = 4,
    ray: str | None = None,
    **options: Any,
) -> Tuned:
    """Search sizes and optimiser settings on the data before `until`. Ctrl-C keeps the best so far.

    `options` are those of `fit`. Any that is given is held fixed, and `max_time` (60 by default) or
    `max_steps` bounds each trial. `max_latency` limits the median INT8 step on this machine, in µs.
    The search goes on from the SQLite file `study` until that holds `trials` trials. They are proposed
    `parallel` at a time, and run here or, given `ray` ("local" or an address), on Ray.
    """
    fitting = _check(options, trials, max_latency, parallel)
    from tickcast.training.study import Search
    from tickcast.training.trials import Job, Stopwatch, run_trial

    loaded = load(data, ReadOptions(**pick(options, ReadOptions)), fitting.target)
    frame, options = before(loaded.frame, fitting.until), options | {"tz": loaded.zone}
    given = {name: value for name, value in options.items() if value is not None and name != "progress"}
    fixed = given if fitting.max_steps else {"max_time": TRIAL_SECONDS} | given
    search, quiet = Search(study, frame, fixed, max_latency), fixed | {"progress": False}

    if len(search.finished) < trials:
        # One step finds the inputs' widths, and any fault in the data, before a trial is spent.
        stopwatch = Stopwatch(fit(frame, **quiet | search.smallest | {"max_steps": 1}).config)
        if (
            max_latency is not None
            and (least := stopwatch.microseconds(fixed | search.smallest)) > max_latency
        ):
            raise ConfigError(
                f"max_latency is {max_latency:g} µs, and the smallest network takes {least:.1f}"
            )
        with contextlib.suppress(KeyboardInterrupt), workers(ray, fitting.device) as each:
            while (done := len(finished := search.finished)) < trials:
                count = min(parallel, trials - done)
                wave = [search.propose(lambda p: stopwatch.microseconds(fixed | p)) for _ in range(count)]
                outcomes = each(run_trial, [Job(frame, quiet | trial.params, finished) for trial in wave])
                for number, (trial, outcome) in enumerate(zip(wave, outcomes, strict=True), done + 1):
                    search.record(trial, outcome)
                    if fitting.progress:
                        result = "cut short" if outcome.loss is None else f"loss {outcome.loss:.5f}"
                        print(f"trial {number} of {trials}: {result}", file=sys.stderr)

    if all(trial.state.name != "COMPLETE" for trial in search.finished):
        raise TrainingError("no trial ran to its end, so there is no best one")
    kept = {name: value for name, value in given.items() if name not in _OF_THE_RUN}
    return Tuned(kept | search.study.best_params, search.table())


def _check(options: dict[str, Any], trials: int, max_latency: float | None, parallel: int) -> FitOptions:
    check_options(options, FitOptions, ReadOptions)
    check_size("trials", trials, 1, MAX_TRIALS)
    check_size("parallel", parallel, 1, MAX_TRIALS)
    if max_latency is not None and not max_latency > 0:
        raise ConfigError(f"max_latency must be a positive number of microseconds, not {max_latency!r}")
    for name in ("init", "checkpoint", "resume"):
        if options.get(name):
            raise ConfigError(
                f"tune cannot use {name}: each trial is a new fit, and the study resumes by itself"
            )
    if not (find_spec("optuna") and find_spec("tomli_w")):
        raise ConfigError(missing_extra("tuning", "tune"))
    return FitOptions(**pick(options, FitOptions))
