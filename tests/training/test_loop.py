import itertools
import math
import signal
from dataclasses import replace

import numpy as np
import pytest
import torch

from support.training import CONFIG, forecasts, held_out_loss, process, run, same_weights, untrained
from tickcast.errors import ConfigError, TickcastWarning, TrainingError
from tickcast.training.loop import INTERRUPTED
from tickcast.training.record import validation_interval


def scripted(*losses):
    """A `validate` that gives these losses, then the last for ever, and the networks that it saw."""
    values, seen = itertools.chain(losses, itertools.repeat(losses[-1])), []
    return lambda network: seen.append(network) or next(values), seen


@pytest.fixture(scope="module")
def learned():
    start = untrained(hidden_dim=16, dropout=0.0)
    options = {"batch_size": 8, "learning_rate": 0.01, "max_steps": 350}
    return run(start, process(20_000)[0], held_out_loss(1000), **options).network


def test_known_quantiles_are_recovered(learned):
    examples, truth = process(3000, seed=2)
    quantiles = forecasts(learned, examples).numpy()
    constant = np.quantile(examples.targets, CONFIG.levels)
    assert np.abs(quantiles - truth).mean() < 0.15 * np.abs(constant - truth).mean()
    coverage = (examples.targets[..., None] <= quantiles).mean((0, 1))
    assert coverage == pytest.approx(CONFIG.levels, abs=0.025)


@torch.no_grad()
def test_a_carried_state_stays_bounded_and_forgets(learned):
    examples, _ = process(20_000, seed=3)
    historical = torch.from_numpy(examples.historical)[None]
    historical[:, 5000:15_000] = 3  # a stuck input is what winds a cell up
    context = learned.contextualize(torch.from_numpy(examples.static))
    for end in (15_000, 15_400, 20_000):
        long, short = (
            learned.encode(context, historical[:, start:end], learned.initial_state(1)).state
            for start in (0, end - 300)
        )
        assert long.cell.abs().max() < 50
        torch.testing.assert_close(long.memory, short.memory, atol=0.01, rtol=0)


def test_training_reopens_gates_that_never_forget():
    start = untrained()
    for layer in start.encoder.layers:
        layer.bias_hh_l0.data[8:16] = 7
    network = run(start, learning_rate=0.03, max_steps=80).network
    rows, context = torch.from_numpy(process()[0].historical)[None], start.contextualize(torch.ones(1, 1))
    before, after = (
        each.encode(context, rows, each.initial_state(1), torch.tensor([0])).forget.sigmoid().median()
        for each in (start, network)
    )
    assert before > 0.998
    assert after < 0.98


def test_a_seed_repeats_and_leaves_the_user_alone(capsys):
    start, random_state = untrained(), torch.get_rng_state()
    first, again, other = (run(start, max_steps=5, seed=seed) for seed in (1, 1, 2))
    assert same_weights(first.network, again.network)
    assert not same_weights(first.network, other.network)
    assert same_weights(start, untrained())
    assert torch.equal(random_state, torch.get_rng_state())
    assert (first.steps, first.stopped) == (5, "max_steps reached")
    assert capsys.readouterr() == ("", "")


def test_a_plateau_cuts_the_rate_then_stops_and_keeps_the_best():
    validate, seen = scripted(9, 3, 1, 2)
    trained = run(validate=validate, patience=3)
    assert trained.stopped == "the validation loss stopped improving"
    assert [entry["learning_rate"] for entry in trained.history] == [3e-3] * 5 + [1.5e-3]
    assert same_weights(trained.network, seen[2])


@pytest.mark.parametrize(
    ("loss", "limit", "kept"),
    [
        (1.001, {"max_steps": 60}, True),
        (1.001, {"max_time": 1e-9}, True),
        (1.001, {"max_steps": 2}, False),
        (1.5, {"max_steps": 2}, True),
    ],
)
def test_the_start_is_kept_when_training_does_harm(loss, limit, kept):
    trained = run(validate=scripted(1, loss)[0], patience=2, **limit)
    assert same_weights(trained.network, untrained()) == kept


def test_max_time_still_takes_a_step_and_shows_progress(capsys):
    trained = run(max_time=1e-9, progress=True)
    assert (trained.steps, trained.stopped) == (1, "max_time reached")
    printed = capsys.readouterr()
    assert "step 1" in printed.err
    assert not printed.out


def test_ctrl_c_keeps_the_best():
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        trained = run(on_validation=lambda entry: entry["step"] and signal.raise_signal(signal.SIGINT))
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, previous)
    assert trained.stopped == INTERRUPTED
    assert same_weights(trained.network, run(max_steps=trained.steps).network)


def test_a_non_finite_validation_keeps_the_best():
    validate, seen = scripted(2, 1, math.nan)
    with pytest.warns(TickcastWarning, match="validation loss was non-finite"):
        assert same_weights(run(validate=validate).network, seen[1])


def test_divergence_stops_with_its_cause():
    with pytest.warns(TickcastWarning, match="non-finite.*learning_rate"):
        trained = run(learning_rate=1e30)
    assert "non-finite" in trained.stopped
    assert same_weights(trained.network, untrained())


def test_data_that_cannot_be_trained_on_is_an_error():
    examples, _ = process()
    with pytest.raises(TrainingError, match="non-finite"):
        run(examples=replace(examples, historical=examples.historical * np.inf))


def test_a_batch_too_large_for_memory_is_refused():
    with pytest.raises(ConfigError, match="smaller batch_size"):
        run(batch_size=1 << 20)


def test_bf16_learns_as_fp32_does(monkeypatch):
    start, *_, full = (entry["validation_loss"] for entry in run(max_steps=30, learning_rate=0.02).history)
    monkeypatch.setattr("tickcast.training.distributed.BF16_MIN_HIDDEN", 1)
    half = run(max_steps=30, learning_rate=0.02).history[-1]["validation_loss"]
    assert start - half > 0.9 * (start - full) > 0


def test_the_schedule_suits_small_and_large_sets():
    assert validation_interval(1000, 768) == 10
    assert 300 < validation_interval(3_000_000, 768) < 1000
