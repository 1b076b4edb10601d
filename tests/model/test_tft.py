from dataclasses import replace

import numpy as np
import pytest
import torch

from support.networks import SMALL, random_inputs, random_network
from support.training import CONFIG, same_weights, untrained
from tickcast.errors import InputError, ModelError
from tickcast.model.tft import CHUNK, TemporalFusionTransformer

SIZES = [
    {},
    {
        "num_static_features": 0,
        "static_categories": (),
        "num_known_features": 0,
        "num_historical_features": 1,
    },
    {"hidden_dim": 7, "num_layers": 3, "num_heads": 3, "lookback": 1, "prediction_horizon": 1},
    {"historical_categories": (5, 300), "known_categories": (2,), "lookback": 200},
]


def inputs(config, rows, batch=2):
    """Static, historical and future inputs, the last for every origin."""
    rng, arrays = np.random.default_rng(0), []
    for kind, shape in (
        ("static", ()),
        ("historical", (rows,)),
        ("known", (rows, config.prediction_horizon)),
    ):
        x = rng.standard_normal((batch, *shape, getattr(config, f"num_{kind}_features")), np.float32)
        for column, size in enumerate(getattr(config, f"{kind}_categories")[::-1], 1):
            x[..., -column] = rng.integers(size, size=x.shape[:-1])
        arrays.append(x)
    return arrays


@pytest.mark.parametrize("sizes", SIZES)
def test_a_sequence_equals_its_prefixes_so_nothing_looks_ahead(sizes):
    network = untrained(**sizes)
    static, historical, future = inputs(network.config, 2 * CHUNK + 9)
    every = network.forward_sequence(static, historical, future)
    origins = [0, 5, CHUNK - 1, 2 * CHUNK + 3]
    some = network.forward_sequence(static, historical, future[:, origins], origins)
    windows = torch.stack([network(static, historical[:, : t + 1], future[:, t]) for t in origins], 1)
    torch.testing.assert_close(every[:, origins], windows)
    torch.testing.assert_close(some, windows)


def test_a_step_ignores_the_known_inputs_of_later_steps():
    network = untrained()
    static, historical, future = inputs(CONFIG, 8)
    future[:, 1, :2] = future[:, 0, :2]
    first, second = (network(static, historical, future[:, i]) for i in (0, 1))
    assert torch.equal(first[:, :2], second[:, :2])
    assert not torch.equal(first[:, 2], second[:, 2])


def test_training_mode_differs_only_by_dropout():
    network, arrays = untrained(dropout=0.0), inputs(CONFIG, 8)
    torch.testing.assert_close(network.forward_sequence(*arrays), network.train().forward_sequence(*arrays))


def test_every_weight_gets_a_gradient():
    network = untrained(num_known_features=3).train()
    static, historical, future = inputs(network.config, 8)
    network.compute_quantile_loss(network(static, historical, future[:, 0]), np.ones((2, 3))).backward()
    assert [name for name, x in network.named_parameters() if not x.grad.any()] == []


def test_predict_horizons_has_no_dropout_and_keeps_the_mode():
    network = untrained(levels=(), num_quantiles=9)
    static, historical, future = inputs(CONFIG, 8)
    expected = network(static, historical, future[:, 0])
    result = network.train().predict_horizons(static, historical, future[:, 0])
    assert network.training
    torch.testing.assert_close(result.quantiles, expected)
    assert torch.equal(result.predictions, result.quantiles[..., 4])
    assert (result.confidence_intervals.lower < result.quantiles[..., 0]).all()


def test_start_at():
    network, wanted = untrained(), np.outer([1, 2, 3], [-2, -0.5, 0.1, 0.1, 3])
    network.start_at(wanted)
    assert np.abs(network.forward_sequence(*inputs(CONFIG, 20)).detach().numpy() - wanted).max() < 0.06


def test_standardizing_removes_units_and_survives_a_constant():
    static, historical, future = inputs(CONFIG, 50)
    historical[..., 1] = 0
    results = []
    for x in (historical, 1000 * historical + 0.1):
        network = untrained()
        network.standardize(static, x, future)
        results.append(network.forward_sequence(static, x, future))
    torch.testing.assert_close(*results)


@pytest.mark.parametrize("sizes", SIZES)
def test_explain_gives_a_share_to_each_variable_and_lag(sizes):
    network = untrained(**sizes)
    arrays = inputs(network.config, 20)
    weights = network.explain(*arrays)
    assert [len(x) for x in weights] == [*(x.shape[-1] for x in arrays), network.config.lookback]
    assert all(x.sum() == pytest.approx(1) for x in weights if len(x))
    assert (weights.attention[:20] > 0).all()
    assert not weights.attention[20:].any()


def test_tensors_round_trip_without_touching_the_random_state():
    network, before = untrained(), torch.get_rng_state()
    assert same_weights(network, TemporalFusionTransformer.from_tensors(CONFIG, network.tensors()))
    assert torch.equal(before, torch.get_rng_state())


@pytest.mark.parametrize("bias", [None, np.zeros((3, 4), np.float32), np.full((3, 5), np.nan, np.float32)])
def test_a_missing_or_bad_weight_is_named(bias):
    tensors = {name: x for name, x in (untrained().tensors() | {"head.bias": bias}).items() if x is not None}
    with pytest.raises(ModelError, match=r"head\.bias"):
        TemporalFusionTransformer.from_tensors(CONFIG, tensors)


@pytest.mark.parametrize(
    ("which", "spoil", "cause"),
    [
        (1, lambda x: x[0], "historical must have the 3-D shape"),
        (1, lambda x: x[None], "historical must have the 3-D shape"),
        (1, lambda x: x[..., :2], "width=3"),
        (1, lambda x: x[:, :0], "empty"),
        (1, lambda x: x * np.nan, "historical holds NaN"),
        (2, lambda x: x + np.inf, "future holds NaN or Inf"),
        (2, lambda x: x[:, :2], "horizon=3"),
        (0, lambda x: x[:1], "batch=2"),
        (0, lambda x: x + 3, "codes 0 to 2"),
        (0, lambda x: x * 0 + 0.5, "codes 0 to 2"),
    ],
)
def test_bad_input_names_its_cause(which, spoil, cause):
    arrays = inputs(CONFIG, 8)
    arrays[2] = arrays[2][:, 0]
    arrays[which] = spoil(arrays[which])
    with pytest.raises(InputError, match=cause):
        untrained()(*arrays)


@pytest.mark.parametrize("origins", [None, [3, 1], [1, 8], [-1, 2], [1.5, 2], [1]])
def test_bad_origins_are_refused(origins):
    static, historical, future = inputs(CONFIG, 8)
    with pytest.raises(InputError, match="origins"):
        untrained().forward_sequence(static, historical, future[:, :2], origins)


@torch.no_grad()
def test_each_target_has_ordered_quantiles_and_extra_outputs_are_free():
    config = replace(SMALL, num_targets=2, num_extra_outputs=3)
    network, (static, historical, future) = random_network(config), random_inputs(config, 8, 5)
    outputs = network(static, historical, future[:, -1])
    assert outputs.shape == (8, 4, 33)
    quantiles = network.predict_horizons(static, historical, future[:, -1]).quantiles
    assert quantiles.equal(outputs[..., :30].unflatten(-1, (2, 15))) and (quantiles.diff() >= 0).all()
    assert (outputs[..., 30:].diff() < 0).any()

    start = torch.cat([torch.linspace(-2, 2, 15), torch.linspace(-9, -5, 15), torch.tensor([3.0, -1, 0])])
    network.start_at(start.expand(4, -1))
    assert (network(static, historical, future[:, -1]) - start).abs().max() < 0.3


def test_the_lstms_get_contiguous_states_as_cudnn_needs():
    network, contiguous = random_network(SMALL), []
    for layer in [*network.encoder.layers, *network.decoder.layers]:
        layer.register_forward_pre_hook(lambda _, x: contiguous.extend(s.is_contiguous() for s in x[1]))
    network.forward_sequence(*random_inputs(SMALL, 2, 140))  # two chunks
    assert len(contiguous) == 16 and all(contiguous)
