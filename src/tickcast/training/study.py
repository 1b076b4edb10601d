"""A search's trials in SQLite: proposing them, recording them, and going on after a stop."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import optuna
import orjson
import polars as pl
import sqlalchemy
from optuna.trial import FrozenTrial, Trial, TrialState

from tickcast.config import FitOptions
from tickcast.errors import ModelError
from tickcast.files import PathLike, check_writable
from tickcast.training.trials import SMALLEST, SPACE, Outcome

_RANDOM_TRIALS = 6  # before the sampler starts to follow the results
_PROPOSALS = 50  # that may be too slow in a row
_STATES = {TrialState.COMPLETE: "complete", TrialState.PRUNED: "pruned", TrialState.FAIL: "failed"}


class Search:
    """The study of this data, these fixed options and this limit. One file can hold many studies."""

    def __init__(self, path: PathLike, frame: pl.DataFrame, fixed: dict[str, Any], max_latency: float | None):
        self.space = {name: choices for name, choices in SPACE.items() if name not in fixed}
        self.smallest = {name: size for name, size in SMALLEST.items() if name in self.space}
        self.seed, self.max_latency = fixed.get("seed", FitOptions.seed), max_latency
        name = hashlib.sha256(orjson.dumps([fixed, max_latency], default=str, option=orjson.OPT_SORT_KEYS))
        for part in frame.iter_slices():
            name.update(part.write_csv().encode())
        check_writable(path)
        url = sqlalchemy.URL.create("sqlite", database=str(Path(path).resolve())).render_as_string()
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        try:
            self.study = optuna.create_study(
                storage=url, study_name=name.hexdigest()[:16], load_if_exists=True
            )
        except sqlalchemy.exc.DatabaseError as error:
            raise ModelError(f"{path} is not a study file: {error.orig}") from error
        for trial in self.study.get_trials(states=[TrialState.RUNNING]):  # left by a run that was stopped
            self.study.enqueue_trial(trial.params)
            self.study.tell(trial.number, state=TrialState.FAIL)
        if not self.study.trials:
            self.study.enqueue_trial({name: getattr(FitOptions, name) for name in self.space})

    @property
    def finished(self) -> list[FrozenTrial]:
        """The trials that were fitted, whether to the end or not."""
        return [
            trial for trial in self.study.trials if "fitted" in trial.user_attrs and trial.state.is_finished()
        ]

    def propose(self, microseconds: Callable[[dict[str, Any]], float]) -> Trial:
        """The next trial within the latency limit. Slower ones are entered as pruned, without a fit."""
        proposals = 0
        while True:
            # Seeded by the count, or a resumed search would propose its first trials again.
            seed = (self.seed + len(self.study.get_trials(deepcopy=False))) % (1 << 32)
            self.study.sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=_RANDOM_TRIALS)
            if proposals >= _PROPOSALS:
                self.study.enqueue_trial(self.smallest)
            trial = self.study.ask(self.space)
            trial.set_user_attr("latency", latency := microseconds(trial.params))
            if self.max_latency is None or latency <= self.max_latency:
                return trial
            self.study.tell(trial, state=TrialState.PRUNED)
            proposals += 1

    def record(self, trial: Trial, outcome: Outcome) -> None:
        """Store how `trial` went."""
        for index, loss in enumerate(outcome.curve):
            trial.report(loss, index)
        trial.set_user_attr("fitted", {"baseline_loss": outcome.baseline_loss})
        self.study.tell(trial, outcome.loss, outcome.state)

    def table(self) -> pl.DataFrame:
        """A row per fitted trial, fastest first. `frontier` marks those that no faster one beats."""
        rows = []
        for trial in self.finished:
            loss = trial.value if trial.state == TrialState.COMPLETE else None
            baseline = trial.user_attrs["fitted"]["baseline_loss"]
            ratio = loss / baseline if loss is not None and baseline else None
            row = trial.number, _STATES[trial.state], trial.user_attrs["latency"], loss, ratio
            rows.append((*row, *(trial.params[name] for name in self.space)))
        losses = {"loss": pl.Float64, "to_baseline": pl.Float64}
        names = ["trial", "state", "latency_us", *losses, *self.space]
        table = pl.DataFrame(rows, names, schema_overrides=losses, orient="row")
        frontier = (pl.col("loss") == pl.col("loss").cum_min()).fill_null(False).alias("frontier")
        return table.sort("latency_us", "loss", nulls_last=True).insert_column(5, frontier)
