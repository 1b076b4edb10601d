"""Doors from Python to the engine's kernels. As a script, it checks the CPU path that Numba is set to."""

import numpy as np

from tickcast.compiled.jit import entry
from tickcast.engine.cpu import cpu_path
from tickcast.engine.dot import QUAD, coding, fit_weights
from tickcast.engine.lstm import Int8LSTM
from tickcast.engine.memory import Arena
from tickcast.engine.packing import Packer
from tickcast.engine.products import Linear, linear, quantize, quantized_width
from tickcast.engine.quantize import quantize_tensors
from tickcast.engine.rows import Buffer, view


def buffer_of(x, width=0):
    """The rows of `x` in a buffer with room for their INT8 form, or for that of `width` columns."""
    buffer = Arena().buffer(len(x), quantized_width(max(x.shape[1], width)))
    buffer.data[:, : x.shape[1]] = x
    return buffer


@entry
def _multiply(count: int, layer: Linear, x: Buffer, out: Buffer) -> None:
    quantize(count, view(x), layer.inputs)
    linear(count, layer, view(x), view(out))


def integer_product(codes, weights):
    """The engine's sums for `codes @ weights.T`. Each row of codes must reach the largest code."""
    outputs, inputs = weights.shape
    limit, _ = coding(inputs)
    tensors = {
        "w.weight": weights.astype(np.int8),
        "w.weight.scales": np.full(outputs, limit, np.float32),
        "w.bias": np.zeros(outputs, np.float32),
    }
    layer = Packer(tensors).linear("w", inputs, outputs)
    x, out = buffer_of(codes / 128), buffer_of(np.zeros((len(codes), outputs)))
    _multiply(len(codes), layer.address, x.address, out.address)
    return np.rint(out.data[:, :outputs].astype(np.float64) * 128 / limit)


def extreme_products():
    """Pairs of codes and weights for every tile shape, with the largest sums of both signs among them."""
    rng = np.random.default_rng(0)
    sizes = [(1, 1, 1), (1, 3 * QUAD, 112), (13, 210, 113), (27, 64, 48), (3, 65, 96), (4, 255, 64)]
    for rows, inputs, outputs in sizes:
        limit, _ = coding(inputs)
        for draw in (
            lambda n, size: rng.choice([-n, n], size),
            lambda n, size: rng.integers(-n, n + 1, size),
        ):
            codes, weights = draw(limit, (rows, inputs)), draw(127, (outputs, inputs))
            codes[:, 0], codes[0], codes[-1] = limit, limit, -limit
            fullest = np.resize([127, 127, 127, 127, 4, 0, 0, 4], inputs)  # of 16-bit sums
            for i, row in enumerate((127, -127, fullest, -fullest)):
                weights[i % outputs] = row
            yield codes, fit_weights(weights, np.ones(outputs))[0].astype(int)


def lstm_weights(inputs, hidden, seed=0):
    """One layer's FP32 weights, by their names in `nn.LSTM`."""
    rng = np.random.default_rng(seed)
    shapes = {"weight_ih": (inputs,), "weight_hh": (hidden,), "bias_ih": (), "bias_hh": ()}
    return {f"{name}_l0": rng.uniform(-0.3, 0.3, (4 * hidden, *rest)) for name, rest in shapes.items()}


def lstm_equations(x, weight_ih, weight_hh, bias, rounded=lambda rows: rows):
    """One LSTM layer on `x[B,T,:]`, in float64. `rounded` is applied to each product's input."""
    hidden = cell = np.zeros((len(x), weight_hh.shape[1]))
    outputs = []
    for row in x.swapaxes(0, 1):
        gates = rounded(row) @ weight_ih.T + rounded(hidden) @ weight_hh.T + bias
        write, forget, _, output = np.split(1 / (1 + np.exp(-gates)), 4, 1)
        cell = forget * cell + write * np.tanh(np.split(gates, 4, 1)[2])
        outputs.append(hidden := output * np.tanh(cell))
    return np.stack(outputs, 1)


def check_this_path():
    """Exact sums, and an LSTM that follows its equations and does not depend on its batch."""
    for codes, weights in extreme_products():
        np.testing.assert_array_equal(integer_product(codes, weights), codes @ weights.T)
    for inputs, hidden, tolerance in ((19, 21, 0.015), (70, 9, 0.05)):
        w = lstm_weights(inputs, hidden)
        lstm = Int8LSTM(quantize_tensors(w), batch_first=True)
        x = np.random.default_rng(1).standard_normal((7, 9, inputs), np.float32)
        expected = lstm_equations(x, w["weight_ih_l0"], w["weight_hh_l0"], w["bias_ih_l0"] + w["bias_hh_l0"])
        np.testing.assert_allclose(lstm(x), expected, atol=tolerance)
        np.testing.assert_array_equal(lstm(x)[3], lstm(x[3:4])[0])


if __name__ == "__main__":
    check_this_path()
    print(cpu_path())
