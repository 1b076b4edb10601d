import numpy as np
import onnxruntime
import pytest
import torch

from tickcast.config import TFTConfig
from tickcast.export.forms import forecast_graph, initial_state, step_graph, window_graph
from tickcast.model.tft import TemporalFusionTransformer

SMALL = {"hidden_dim": 9, "lookback": 5, "prediction_horizon": 3, "num_historical_features": 6}
SHAPES = {
    "plain": {},
    "no static or known input": {"num_static_features": 0, "num_known_features": 0},
    "categorical": {"static_categories": (3,), "historical_categories": (4, 50), "known_categories": (7,)},
    "only categorical": {"num_static_features": 1, "static_categories": (3,)},
    "one of everything": {"lookback": 1, "prediction_horizon": 1, "num_layers": 1, "levels": (0.5,)},
    "upper levels only": {"levels": (0.6, 0.9, 0.99), "num_layers": 3, "num_heads": 1},
    "targets and extras": {"num_targets": 3, "num_extra_outputs": 2},
    "lower levels only": {"levels": (0.01, 0.1)},
}
ROWS = 12


@pytest.fixture(params=SHAPES.values(), ids=SHAPES)
def network(request):
    torch.manual_seed(0)
    tft = TemporalFusionTransformer(TFTConfig(**SMALL | request.param)).eval().requires_grad_(False)
    for tensor in tft.state_dict().values():  # so that no mean, scale or bias is left at its neutral value
        tensor += 0.3 * torch.rand_like(tensor)
    return tft


def draw(config, batch):
    rng = np.random.default_rng(batch)
    arrays = []
    for kind, shape in (
        ("static", ()),
        ("historical", (ROWS,)),
        ("known", (ROWS, config.prediction_horizon)),
    ):
        x = rng.standard_normal((batch, *shape, getattr(config, f"num_{kind}_features")), dtype=np.float32)
        for column, size in enumerate(reversed(getattr(config, f"{kind}_categories")), 1):
            x[..., -column] = rng.integers(size, size=x.shape[:-1])
        arrays.append(x)
    return arrays


def session(graph):
    model = graph.model()
    assert {node.domain for node in model.graph.node} == {""}
    return onnxruntime.InferenceSession(model.SerializeToString())


def test_the_window_graph_matches_pytorch_at_any_batch_and_length(network):
    window = session(window_graph(network.config, network.tensors()))
    for batch, rows in ((1, 1), (4, 5), (2, ROWS)):
        static, historical, future = draw(network.config, batch)
        inputs = {"static": static, "historical": historical[:, :rows], "future": future[:, 0]}
        np.testing.assert_allclose(window.run(None, inputs)[0], network(**inputs), atol=2e-5)


@pytest.mark.parametrize("fixed_static", [False, True])
def test_the_step_and_forecast_graphs_match_pytorch_at_every_row(network, fixed_static):
    static, historical, future = draw(network.config, 3)
    step = session(step_graph(network.config, network.tensors(), static=static if fixed_static else None))
    decoder = session(
        forecast_graph(network.config, network.tensors(), static=static if fixed_static else None)
    )
    expected = network.forward_sequence(static, historical, future)
    state = initial_state(network.config, 3)
    for row in range(ROWS):
        inputs = {"historical": historical[:, row], "future": future[:, row]}
        inputs |= {} if fixed_static else {"static": static}
        quantiles, *after = step.run(["quantiles", *(f"next_{name}" for name in state)], inputs | state)
        state = dict(zip(state, after, strict=True))
        np.testing.assert_allclose(quantiles, expected[:, row], atol=2e-5)
        del inputs["historical"]
        np.testing.assert_allclose(decoder.run(None, inputs | state)[0], expected[:, row], atol=2e-5)
