"""Each compiled block against the PyTorch block of the same name."""

import numpy as np
import pytest
import torch

from support.kernels import buffer_of
from support.networks import ODD, random_inputs, random_network
from tickcast.compiled.jit import entry
from tickcast.compiled.struct import F32
from tickcast.engine import activations
from tickcast.engine.advance import Engine
from tickcast.engine.attention import attend, remember
from tickcast.engine.layers import embed, gate, gated_residual, no_context, quantiles, select
from tickcast.engine.packing import Packer
from tickcast.engine.planning import new_engine
from tickcast.engine.products import copy, linear, quantize
from tickcast.engine.quantize import quantize_tensors
from tickcast.engine.rows import Buffer, below, rows, view
from tickcast.engine.vector import LANES
from tickcast.engine.workspace import ENRICHMENT

SELECTION, GATE, GATED_RESIDUAL, ATTENTION, HEAD = range(5)
ROWS, HIDDEN = ODD.prediction_horizon, ODD.hidden_dim


@entry
def run_block(
    block: int, engine: Engine, first: Buffer, second: Buffer, count: int, raw: F32, result: Buffer
) -> None:
    net, work = engine.network, engine.pool.workspaces[0]
    x, y, out, scratch = view(first), view(second), view(result), work.scratch
    quantize(ROWS, x, net.width)
    quantize(count, y, net.width)
    if block == SELECTION:
        embed(ROWS, net.static.inputs, raw, out)
        select(ROWS, net.static, out, no_context(net.static.scores), scratch)
        linear(ROWS, net.static_projection, out, view(work.skip))  # reads the INT8 form, as every user does
        copy(ROWS, view(work.skip), net.width, out)
    elif block == GATE:
        gate(ROWS, net.lstm_gate, x, y, scratch, out)
    elif block == GATED_RESIDUAL:
        linear(ROWS, net.contexts[ENRICHMENT], y, view(work.skip))
        gated_residual(ROWS, net.enrichment, x, view(work.skip), scratch, out)
    elif block == ATTENTION:
        layer, memory, key_value = net.attention, work.spare[0].memory, view(work.key_value)
        linear(count, layer.key_value, y, key_value)
        remember(count, layer, memory, key_value)
        linear(ROWS, layer.query, x, view(work.query))
        linear(ROWS, layer.key_value, x, key_value)
        attend(layer, view(work.query), key_value, memory, work.scores, out)
    else:
        quantiles(net.head, x, scratch, raw)


@pytest.fixture(scope="module")
def network():
    return random_network(ODD).requires_grad_(False)


def compiled(network, block, x, y, raw=None):
    engine = new_engine(Packer(quantize_tensors(network.tensors())).network(ODD))
    first, second, out = buffer_of(x), buffer_of(y), buffer_of(np.zeros((ROWS, HIDDEN)))
    run_block(block, engine.address, first.address, second.address, len(y), raw, out.address)
    return out.data


def random_rows(count, seed):
    return torch.randn(count, HIDDEN, generator=torch.Generator().manual_seed(seed))


def assert_close(got, expected):
    error = got[:, : expected.shape[1]] - expected.numpy()
    assert np.linalg.norm(error) < 0.012 * expected.norm()
    assert np.abs(error).max() < 0.02 * expected.abs().max()


X, Y = random_rows(ROWS, 1), random_rows(ROWS, 2)


def test_selection(network):
    static = random_inputs(ODD, ROWS, 1)[0]
    selected, _ = network.static(torch.tensor(static))
    assert_close(compiled(network, SELECTION, X, Y, static), network.static_projection(selected))


def test_gate(network):
    assert_close(compiled(network, GATE, X, Y), network.lstm_gate(X, Y))


def test_gated_residual(network):
    assert_close(compiled(network, GATED_RESIDUAL, X, Y), network.enrichment(X, Y))


@pytest.mark.parametrize("seen", [1, 5, ODD.lookback, 40])
def test_attention(network, seen):
    past = random_rows(seen, 3)
    memory = network.attention.key_value(past[-ODD.lookback :])[None]
    expected, _ = network.attention(X[None, None], memory, torch.ones(1, 1, memory.shape[1]))
    assert_close(compiled(network, ATTENTION, X, past), expected[0, 0])


def test_head(network):
    out = np.zeros((ROWS, ODD.num_outputs), np.float32)
    compiled(network, HEAD, X, Y, out)
    assert_close(out, network.head(X))


@entry
def apply_activations(x: F32, count: int, out: F32) -> None:
    given, results = rows(x, 0), rows(out, count)
    for i in range(0, count, LANES):
        results[i] = activations.tanh(given[i])
        below(results, 1)[i] = activations.sigmoid(given[i])
        below(results, 2)[i] = activations.elu(given[i])
        below(results, 3)[i] = activations.softplus(given[i])


def test_activations_are_accurate_and_keep_their_bounds():
    x = np.append(np.linspace(-30, 30, 159_994), [0, -3e38, 3e38, -100, -88, 1e-30]).astype(np.float32)
    out = np.zeros((4, len(x)), np.float32)
    apply_activations(x, len(x), out)
    f = torch.nn.functional
    for got, function in zip(out, (torch.tanh, torch.sigmoid, f.elu, f.softplus), strict=True):
        np.testing.assert_allclose(got, function(torch.tensor(x).double()), atol=1e-5, rtol=1e-6)
    tanh, sigmoid, elu, softplus = out
    assert np.abs(tanh).max() < 1 and 0 < sigmoid.min() <= sigmoid.max() < 1 and softplus.min() >= 0
    assert not tanh[x == 0].any() and not elu[x == 0].any()  # padding stays zero
