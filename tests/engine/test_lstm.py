import copy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from support.kernels import lstm_equations
from tickcast.engine.lstm import Int8LSTM
from tickcast.engine.threads import set_num_threads
from tickcast.errors import ConfigError, InputError, ModelError


def seeded(*sizes, batch_first=True, **options):
    torch.manual_seed(0)
    return torch.nn.LSTM(*sizes, batch_first=batch_first, **options).requires_grad_(False)


def in_int8(x, axis=-1):
    scale = np.maximum(np.abs(x).max(axis, keepdims=True), 1e-20) / 127
    return np.rint(x / scale) * scale


@pytest.mark.parametrize("per_channel", [True, False])
def test_it_follows_the_cell_equations_on_rounded_weights_and_inputs(per_channel):
    lstm = seeded(13, 21, 2)
    lstm.weight_ih_l0[::2] *= 5  # so that the two kinds of scale differ
    x = expected = torch.randn(3, 6, 13).double().numpy()
    for weights in lstm.all_weights:
        w_ih, w_hh, b_ih, b_hh = (w.double().numpy() for w in weights)
        matrices = (in_int8(w, -1 if per_channel else None) for w in (w_ih, w_hh))
        expected = lstm_equations(expected, *matrices, b_ih + b_hh, in_int8)
    error = np.abs(Int8LSTM.from_torch(lstm, per_channel)(x) - expected)
    assert np.median(error) < 1e-6 and error.max() < 1e-3  # a rare code rounds the other way


def test_the_reference_size_is_small_and_accurate():
    lstm, x = seeded(210, 256, 2), torch.randn(2, 60, 210)
    int8, expected = Int8LSTM.from_torch(lstm), lstm(x)[0].numpy()
    assert int8.nbytes <= 0.26 * sum(4 * w.numel() for w in lstm.parameters())
    assert np.abs(int8(x) - expected).max() < 0.02 * np.abs(expected).max()


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("bidirectional", [True, False])
@pytest.mark.parametrize("batch_first", [True, False])
@pytest.mark.parametrize(("inputs", "hidden", "layers"), [(1, 1, 1), (7, 33, 2), (40, 16, 3), (5, 100, 4)])
def test_any_lstm_matches_torch(inputs, hidden, layers, batch_first, bidirectional, bias):
    lstm = seeded(inputs, hidden, layers, batch_first=batch_first, bidirectional=bidirectional, bias=bias)
    int8, x = Int8LSTM.from_torch(lstm), torch.randn(14, 17, inputs)
    start = tuple(torch.randn(2, layers * (1 + bidirectional), 14 if batch_first else 17, hidden))
    for state in (None, start):
        (output, last), (wanted, wanted_last) = int8.run(x, state), lstm(x, state)
        for got, expected in zip((output, *last), (wanted, *wanted_last), strict=True):
            np.testing.assert_allclose(got, expected, atol=0.05 * expected.abs().max().item())
        np.testing.assert_array_equal(int8(x, state), output)


@pytest.mark.parametrize("bidirectional", [False, True])
def test_bits_do_not_depend_on_batch_or_threads(bidirectional):
    int8, x = Int8LSTM.from_torch(seeded(50, 130, 3, bidirectional=bidirectional)), torch.randn(27, 70, 50)
    whole = int8(x)
    for threads in (1, 2, 3, 8):
        set_num_threads(threads)
        for batch in (1, 2, 13, 27):
            np.testing.assert_array_equal(int8(x[-batch:]), whole[-batch:])
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(np.concatenate(list(pool.map(int8, x.split(1)))), whole)


def test_a_carried_state_gives_the_bits_of_one_pass():
    int8, x = Int8LSTM.from_torch(seeded(9, 20, 2)), torch.randn(3, 100, 9)
    first, state = int8.run(x[:, :37])
    np.testing.assert_array_equal(np.concatenate([first, copy.deepcopy(int8)(x[:, 37:], state)], 1), int8(x))


@pytest.mark.parametrize("size", [0.0, 1e-30, 1e-4, 1e30])
def test_inputs_of_any_size_give_finite_outputs(size):
    assert np.abs(Int8LSTM.from_torch(seeded(9, 20, 2))(size * torch.randn(2, 5, 9))).max() < 1


def test_bad_input_is_refused():
    int8, good = Int8LSTM.from_torch(seeded(9, 20)), np.zeros((2, 5, 9))
    for x, cause in [
        (good[0], "3-D"),
        (good[None], "3-D"),
        (good[..., 1:], "width=9"),
        (good[:, :0], "empty"),
    ]:
        with pytest.raises(InputError, match=cause):
            int8(x)
    for value in (np.nan, -np.inf, 1e300):
        bad = good.copy()
        bad[-1, -1, -1] = value
        with pytest.raises(InputError, match="NaN or Inf"):
            int8(bad)
    state = np.zeros((1, 2, 20))
    for bad, cause in [(state, "pair"), ((state, state[:, 1:]), "batch=2"), ((state, state + np.nan), "NaN")]:
        with pytest.raises(InputError, match=cause):
            int8(good, bad)


def test_other_modules_and_bad_weights_are_refused():
    with pytest.raises(ConfigError, match="projections"):
        Int8LSTM.from_torch(seeded(4, 8, proj_size=2))
    with pytest.raises(ConfigError, match="GRU"):
        Int8LSTM.from_torch(torch.nn.GRU(4, 8))
    broken = seeded(4, 8)
    broken.weight_hh_l0[0, 0] = np.nan
    with pytest.raises(ModelError, match="weight_hh_l0"):
        Int8LSTM.from_torch(broken)
