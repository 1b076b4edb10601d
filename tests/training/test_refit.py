import time
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import tickcast as tc
from support.market import bars_from, session_minutes
from support.panels import panel, seasonal
from support.training import held_out_loss, process, run, same_weights
from tickcast.training.loop import Refit
from tickcast.training.refit import Newest, typical_move


def refit(validate=None, **changes):
    return lambda: Refit(process()[0], replace(process(300, seed=4)[0], **changes), validate)


def test_an_effect_that_only_the_newest_tenth_shows_reaches_a_panels_forecasts():
    rng, day = np.random.default_rng(0), np.arange(604)
    offer = ((day > 545) & (rng.random(604) < 0.3) & (day < 600)) | (day == 602)
    table = panel({"a": seasonal(604, 7) + 3 * offer}, offer={"a": 1.0 * offer})
    options = {"horizon": 4, "lookback": 14, "hidden": 8, "max_steps": 4, "progress": False}
    model = tc.fit(table.head(600), target="y", known="offer", **options)
    medians = model.predict(table.head(600), future=table.drop("y"))["q0.5"]
    np.testing.assert_allclose(medians, table["y"].tail(4), atol=0.5)
    assert model.validation["coverage_90"] < 0.75  # from the model that had never seen an offer


def test_a_signal_that_only_the_newest_tenth_shows_reaches_a_price_networks_forecasts():
    rng, times = np.random.default_rng(0), session_minutes("2025-01-06", "2025-01-09")
    signal, works = rng.choice([-1.0, 1.0], len(times)), np.arange(len(times)) > 0.9 * len(times)
    close = 100 * np.exp(1e-3 * (rng.normal(size=len(times)) + 2 * signal * works).cumsum())
    bars = bars_from("X", times, close).with_columns(signal=signal)
    options = {"horizon": 1, "lookback": 4, "hidden": 8, "layers": 1, "calendar": "none", "progress": False}
    model = tc.fit(bars.head(-100), known="signal", max_steps=200, patience=50, **options)
    up, down = (
        model.predict(bars.head(-100), future=bars.select("time", signal=pl.lit(sign)), returns=True)["q0.5"][
            0
        ]
        for sign in (1.0, -1.0)
    )
    assert up - down > 1e-3
    assert model.training.steps == 200
    assert model.validation["loss"] > 0.9 * model.validation["baseline_loss"]


def test_a_refit_leaves_the_run_alone_and_resumes_exactly(tmp_path):
    checkpoint, ending = str(tmp_path / "checkpoint"), refit(held_out_loss())
    plain, unbroken = run(max_steps=24), run(max_steps=24, refit=ending)
    assert same_weights(plain.network, unbroken.network) and plain.history == unbroken.history
    assert not same_weights(unbroken.refitted, unbroken.network)
    run(max_steps=13, refit=ending, checkpoint=checkpoint)
    resumed = run(max_steps=24, refit=ending, checkpoint=checkpoint, resume=True)
    assert same_weights(resumed.refitted, unbroken.refitted)


def test_a_refit_that_does_harm_on_its_probe_is_dropped():
    losses = iter([1.0, 1.5])
    trained = run(max_steps=8, refit=refit(lambda _: next(losses)))
    assert same_weights(trained.refitted, trained.network)


def test_time_is_kept_back_for_the_refit(monkeypatch):
    """On a clock that only steps move."""
    from tickcast.training.learner import Learner

    steps, update = [], Learner.update
    monkeypatch.setattr(Learner, "update", lambda *arguments: steps.append(1) or update(*arguments))
    monkeypatch.setattr(time, "monotonic", lambda: float(len(steps)))
    assert (run(max_time=20, refit=refit()).steps, len(steps)) == (16, 20)


def test_the_probe_is_not_trained_on_and_the_very_end_is():
    examples = process(400)[0]
    parts = Newest.of(examples)
    trained, probed = (np.isfinite(own.targets).all(1) for own in (parts.training, parts.probe))
    np.testing.assert_array_equal(trained, ~probed)
    assert probed.mean() == pytest.approx(0.2) and trained[-40:].all()


def test_calibration_is_told_how_far_the_refit_moved():
    errors = np.random.default_rng(0).normal(size=(50, 2, 3))
    errors[:, 1] = errors[:9] = np.nan
    np.testing.assert_allclose(typical_move(errors, errors - 0.5), [[0.5] * 3, [0] * 3])
