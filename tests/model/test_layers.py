import math

import pytest
import torch

from support.training import CONFIG, untrained
from tickcast.model.layers import dropout, ordered
from tickcast.training.distributed import seeded


@pytest.fixture(autouse=True)
def _seed():
    with seeded(0):
        yield


@pytest.mark.parametrize("center", [0, 2, 4])
def test_raw_zeros_give_gaps_of_ln_2(center):
    expected = [(i - center) * math.log(2) for i in range(5)]
    assert ordered(torch.zeros(5), center).tolist() == pytest.approx(expected)


@pytest.mark.parametrize("scale", [1e-3, 1, 30, 1e6])
def test_quantiles_never_cross(scale):
    assert (ordered(scale * torch.randn(2000, 15), 7).diff() >= 0).all()


@pytest.mark.parametrize("rate", [0.01, 0.1, 0.75])
def test_dropout_has_its_rate_and_keeps_the_mean(rate):
    y = dropout(torch.ones(401, 501), rate)
    assert (y == 0).float().mean() == pytest.approx(rate, rel=0.05)
    assert y.mean() == pytest.approx(1, abs=0.01)


def test_selection_starts_near_uniform():
    selection = untrained(num_historical_features=40).historical
    _, weights = selection(torch.randn(100, 40), torch.randn(1, CONFIG.hidden_dim))
    assert torch.allclose(weights.sum(-1), torch.ones(100))
    assert (weights * 40 - 1).abs().max() < 0.6


def test_attention_matches_pytorch():
    attention = untrained(hidden_dim=9).attention  # two heads of 5
    x, memory, visible = torch.randn(2, 3, 4, 9), torch.randn(2, 6, 15), torch.rand(2, 3, 6) > 0.4
    result, _ = attention(x, memory, visible.float())
    for b, o in ((0, 0), (0, 2), (1, 1)):
        *keys, values = torch.cat([memory[b], attention.key_value(x[b, o])]).split(5, -1)
        mask = torch.cat([visible[b, o].expand(4, -1), torch.ones(4, 4).tril().bool()], 1)
        heads = [
            torch.nn.functional.scaled_dot_product_attention(q, k, values, mask)
            for q, k in zip(attention.query(x[b, o]).split(5, -1), keys, strict=True)
        ]
        torch.testing.assert_close(result[b, o], sum(heads) / 2)


def test_every_rows_state_and_its_gradients_match_stepping():
    lstm = untrained().encoder.double()
    shapes = (2, 6, 3), (2, 2, 8), (2, 2, 8)
    x, hidden, cell = inputs = [
        torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes
    ]
    whole = lstm.every_row(x, hidden, cell)
    stepped = []
    for row in x.split(1, 1):
        _, hidden, cell, _ = lstm(row, hidden, cell)
        stepped.append(torch.stack([hidden, cell]))
    mix = torch.randn(2, 2, 2, 6, 8)
    results = [
        (states, torch.autograd.grad((states * mix).sum(), [*inputs, *lstm.parameters()]))
        for states in (torch.stack([whole.hidden, whole.cell]), torch.stack(stepped, 3))
    ]
    torch.testing.assert_close(*results)
