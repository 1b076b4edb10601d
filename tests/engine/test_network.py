import copy
from dataclasses import replace

import numpy as np
import pytest
import torch

from support.networks import ODD, SMALL, random_inputs, random_network
from tickcast.config import TFTConfig
from tickcast.engine.horizons import Horizons
from tickcast.engine.network import QuantizedTemporalFusionTransformer
from tickcast.engine.quantize import quantize
from tickcast.engine.threads import set_num_threads
from tickcast.errors import ConfigError, InputError, ModelError

CONFIGS = {
    "small": SMALL,
    "odd": ODD,
    "reference": TFTConfig(num_quantiles=9),
    "one step": replace(SMALL, prediction_horizon=1, num_layers=1, lookback=1, num_quantiles=1, levels=()),
    "long": replace(SMALL, prediction_horizon=70, lookback=200, hidden_dim=16, num_heads=5),
    "tick": replace(SMALL, prediction_horizon=3, num_layers=1, num_known_features=41, num_extra_outputs=3),
    "bare": replace(SMALL, num_static_features=0, num_known_features=0, num_historical_features=1),
    "codes only": replace(SMALL, num_known_features=2, known_categories=(4, 9), hidden_dim=80),
}


@pytest.fixture(scope="module")
def small():
    return random_network(SMALL).quantize()


@pytest.mark.parametrize("config", CONFIGS.values(), ids=CONFIGS)
def test_it_matches_pytorch_and_never_crosses(config):
    network, inputs = random_network(config), random_inputs(config, 2, 75)
    with torch.no_grad():
        expected = network.forward_sequence(*inputs).numpy()
    got = network.quantize().forward_sequence(*inputs)
    assert np.abs(got - expected).mean() < 0.015 * expected.std((0, 1)).mean() + 0.002 * expected.std()
    assert np.abs(got - expected).max() < 0.05 * np.abs(expected).max()
    assert (np.diff(Horizons.of(got, config).quantiles) >= 0).all()


@pytest.mark.parametrize("config", CONFIGS.values(), ids=CONFIGS)
def test_bits_do_not_depend_on_method_batch_or_threads(config):
    int8, (static, historical, future) = random_network(config).quantize(), random_inputs(config, 8, 130)
    whole = int8.forward_sequence(static, historical, future)
    stream = int8.stream(static[5])
    np.testing.assert_array_equal(
        [stream.step(*row) for row in zip(historical[5], future[5], strict=True)], whole[5]
    )
    for threads in (1, 3):
        set_num_threads(threads)
        for batch, length in ((1, 130), (2, 1), (7, 61), (8, 130)):
            given = static[:batch], historical[:batch, :length]
            expected = whole[:batch, :length]
            np.testing.assert_array_equal(int8.forward(*given, future[:batch, length - 1]), expected[:, -1])
            np.testing.assert_array_equal(int8.forward_sequence(*given, future[:batch, :length]), expected)


def test_the_encoder_lstm_matches_pytorch():
    network, (static, historical, _) = random_network(ODD), random_inputs(ODD, 7, 65)
    with torch.no_grad():
        context, start = network.contextualize(torch.tensor(static)), network.initial_state(7)
        selected, _ = network.historical(torch.tensor(historical), context.selection)
        expected = network.encoder(selected, start.hidden, start.cell).output.numpy()
    int8 = network.quantize()
    got = int8.forward_historical_lstm(historical, static)
    np.testing.assert_allclose(got, expected, atol=0.02 * np.abs(expected).max())
    static[:, :2], static[:, 2] = network.static.inputs.mean, 0
    np.testing.assert_array_equal(*(int8.forward_historical_lstm(historical, s) for s in (None, static)))


def test_int8_costs_under_a_thousandth_of_the_pinball_loss():
    network, inputs = random_network(SMALL), random_inputs(SMALL, 16, 100)
    with torch.no_grad():
        exact = network.forward_sequence(*inputs)
    targets = exact[..., SMALL.center] + 2 * torch.randn(exact.shape[:-1])
    fp32, int8 = (
        network.compute_quantile_loss(y, targets)
        for y in (exact, network.quantize().forward_sequence(*inputs))
    )
    assert abs(int8 / fp32 - 1) < 0.001


def test_the_reference_tensors_shrink_by_72_percent():
    network = random_network(CONFIGS["reference"])
    assert network.quantize().nbytes < 0.28 * sum(x.nbytes for x in network.tensors().values())


def test_any_array_of_numbers_gives_the_same_result(small):
    static, historical, future = random_inputs(SMALL, 3, 20)
    inputs = static, historical, future[:, -1]
    expected = small(*inputs)
    forms = (
        lambda x: torch.tensor(x, requires_grad=True),
        lambda x: x.astype(">f8"),
        np.asfortranarray,
        np.ndarray.tolist,
        lambda x: np.frombuffer(b"\0" + x.tobytes(), np.float32, offset=1).reshape(x.shape),
    )
    for form in forms:
        np.testing.assert_array_equal(small.forward(*map(form, inputs)), expected)
    np.testing.assert_array_equal(copy.deepcopy(small).predict_horizons(*inputs).quantiles, expected)


@pytest.mark.parametrize(("index", "name"), list(enumerate(["static", "historical", "future"])))
def test_bad_input_is_refused_by_name(index, name):
    int8, (static, historical, future) = random_network(ODD).quantize(), random_inputs(ODD, 3, 5)
    good = [static, historical, future[:, 0]]
    x = good[index]

    def with_value(column, value):
        changed = x.copy()
        changed.reshape(-1, x.shape[-1])[-1, column] = value
        return changed

    cases = [
        (x[0], "shape"),
        (x[None], "shape"),
        (x[..., 1:], "width"),
        (x.astype(str), "real"),
        (x + 1j, "real"),
    ]
    cases += [(with_value(1, value), "NaN, Inf") for value in (np.nan, np.inf, -1e20)]
    cases += [(with_value(-1, code), "categorical") for code in (-1, 0.5, 300, np.nan)]
    for bad, cause in cases:
        with pytest.raises(InputError, match=cause) as error:
            int8.forward(*good[:index], bad, *good[index + 1 :])
        assert name in str(error.value)


def test_the_largest_inputs_give_ordered_finite_forecasts(small):
    static, historical, future = (1e8 * x for x in random_inputs(SMALL, 2, 30))
    got = small.forward_sequence(static, historical, future)
    assert np.isfinite(got).all() and (np.diff(got) >= 0).all()


def test_inputs_far_from_their_means_lose_no_digits_in_a_norm():
    config = replace(SMALL, num_known_features=32)
    network, (static, historical, future) = random_network(config), random_inputs(config, 2, 10)
    with torch.no_grad():
        network.known.inputs.mean.zero_()
        network.known.inputs.scale.fill_(1)
        network.known.scores.linear.weight.zero_()
        expected = network.double().forward_sequence(static, historical, future + 3000).numpy()
    got = network.quantize().forward_sequence(static, historical, future + 3000)
    assert np.abs(got - expected).max() < 0.05 * np.abs(expected).max()


def test_every_tensor_is_checked():
    tensors = random_network(ODD).quantize().tensors
    for name, x in tensors.items():
        spoiled = np.full_like(x, -128 if x.dtype == np.int8 else np.nan)
        others = {key: value for key, value in tensors.items() if key != name}
        for change in ({}, {name: x[1:]}, {name: x.astype(np.float64)}, {name: spoiled}):
            with pytest.raises(ModelError, match=name):
                QuantizedTemporalFusionTransformer(ODD, others | change)
    with pytest.raises(ModelError, match="stray"):
        QuantizedTemporalFusionTransformer(ODD, tensors | {"stray": np.zeros(1)})


@pytest.mark.parametrize("name", ["head.bias", "lstm_gate.linear.weight", "encoder.layers.1.bias_hh_l0"])
def test_quantize_names_a_missing_weight(name):
    tensors = random_network(SMALL).tensors()
    del tensors[name]
    with pytest.raises(ModelError, match=name):
        quantize(SMALL, tensors)


def test_weights_that_overflow_are_an_error(small):
    huge = small.tensors | {"head.linear.weight.scales": np.full(SMALL.num_quantiles, 1e38, np.float32)}
    with pytest.raises(ModelError, match="overflow"):
        QuantizedTemporalFusionTransformer(SMALL, huge).forward_sequence(*random_inputs(SMALL, 1, 3))


@pytest.mark.parametrize("count", [0, -1, 1.5, True, 10**6])
def test_a_bad_thread_count_is_refused(count):
    with pytest.raises(ConfigError, match="threads"):
        set_num_threads(count)
