import tomllib

import polars as pl
import pytest
from optuna.trial import TrialState, create_trial

import tickcast as tc
from tickcast.cli.app import main
from tickcast.errors import ConfigError, ModelError
from tickcast.training import trials
from tickcast.training.tune import tune

QUICK = {"max_steps": 2, "batch_size": 2, "calendar": "none", "progress": False}


@pytest.fixture
def data(bars):
    return bars.head(3000)


@pytest.fixture
def study(tmp_path):
    return tmp_path / "a study?%20.db"


def results(tuned):
    return tuned.trials.drop("latency_us", "frontier").sort("trial")


def test_the_command_writes_what_fit_reads(data, tmp_path, capsys):
    data.write_parquet(path := tmp_path / "bars.parquet")
    out, model = tmp_path / "tuned.toml", tmp_path / "model"
    options = "--max-steps", "2", "--horizon", "3", "--calendar", "none", "--layers", "1"
    with pytest.raises(SystemExit, match="0"):
        main(["tune", str(path), "-o", str(out), "--trials", "2", *options])
    assert capsys.readouterr().out.split()[:4] == ["trial", "state", "latency_us", "loss"]
    assert (tmp_path / "tuned.toml.db").is_file()
    with pytest.raises(SystemExit, match="0"):
        main(["fit", str(path), "-o", str(model), "--config", str(out), "--max-steps", "1"])
    config = tc.load(model).config
    assert (config.prediction_horizon, config.num_layers) == (3, 1)
    assert config.hidden_dim == tomllib.loads(out.read_text())["hidden"]


def test_a_stopped_search_goes_on_and_redoes_its_unfinished_trial(data, study, monkeypatch):
    fitted, run_trial = [], trials.run_trial

    def stop_at_second(job):
        fitted.append(job.options)
        if len(fitted) == 2:
            raise KeyboardInterrupt
        return run_trial(job)

    monkeypatch.setattr(trials, "run_trial", stop_at_second)
    assert len(tune(data, trials=3, parallel=1, study=study, **QUICK).trials) == 1
    tuned = tune(data, trials=3, parallel=1, study=study, **QUICK)
    assert study.is_file()
    assert len(fitted) == 4
    assert fitted[0] != fitted[1] == fitted[2] != fitted[3]
    best = tuned.trials.sort("loss").row(0, named=True)
    assert best["frontier"]
    assert best["learning_rate"] == tuned.options["learning_rate"]


def test_nothing_past_until_is_seen(bars, data, tmp_path):
    until = data["time"][-1]
    changed = bars.head(4000).with_columns(volume=pl.col("volume") * (1 + 9 * (pl.col("time") >= until)))
    cut, longer = (
        tune(frame, trials=2, until=until, study=tmp_path / str(len(frame)), **QUICK)
        for frame in (data, changed)
    )
    assert results(cut).equals(results(longer))
    assert "until" not in cut.options


def test_other_data_starts_another_study(bars, data, study):
    first, second = (tune(frame, trials=1, study=study, **QUICK) for frame in (data, bars.head(3500)))
    assert first.trials["loss"].item() != second.trials["loss"].item()


def test_networks_over_the_latency_limit_are_not_fitted(data, study, monkeypatch):
    monkeypatch.setattr(trials.Stopwatch, "microseconds", lambda _, options: float(options["hidden"]))
    assert tune(data, trials=2, max_latency=16, study=study, **QUICK).trials["hidden"].max() <= 16


def test_an_impossible_latency_is_refused(data, study):
    with pytest.raises(ConfigError, match="smallest network takes"):
        tune(data, max_latency=1e-6, study=study, **QUICK)


def test_a_trial_that_falls_behind_is_pruned(data):
    better = [create_trial(value=0.0, intermediate_values=dict.fromkeys(range(9), 0.0))] * 3
    options = QUICK | {"max_steps": 500, "batch_size": 16, "hidden": 8, "horizon": 2}
    outcome = trials.run_trial(trials.Job(data, options, better))
    assert (outcome.state, len(outcome.curve)) == (TrialState.PRUNED, 4)


def test_another_kind_of_file_is_not_a_study(data, study):
    study.write_text("time,close\n" * 100)
    with pytest.raises(ModelError, match="not a study"):
        tune(data, study=study, **QUICK)
