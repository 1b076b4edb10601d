"""Seeded networks, and random inputs for them."""

import numpy as np
import torch

from tickcast.config import TFTConfig
from tickcast.model.tft import TemporalFusionTransformer

SMALL = TFTConfig(hidden_dim=32, num_heads=2, num_historical_features=12, lookback=20, prediction_horizon=4)
ODD = TFTConfig(
    hidden_dim=37,
    num_heads=3,
    num_layers=3,
    lookback=17,
    prediction_horizon=19,
    num_quantiles=21,
    num_static_features=3,
    num_historical_features=23,
    num_known_features=4,
    static_categories=(5,),
    historical_categories=(3, 300),
    known_categories=(7,),
    num_targets=2,
    num_extra_outputs=3,
)


def random_network(config, seed=0):
    """A network whose norms, biases and input scales are random too, so that none can be left out."""
    torch.manual_seed(seed)
    network = TemporalFusionTransformer(config).eval()
    with torch.no_grad():
        for name, x in network.state_dict().items():
            if ".norm." in name or name.endswith((".mean", "head.bias")):
                x += 0.3 * torch.randn_like(x)
            elif name.endswith(".scale"):
                x.uniform_(0.7, 1.5)
    return network


def random_inputs(config, batch, length, seed=0):
    """static[B,:], historical[B,T,:] and future[B,T,H,:]."""
    rng = np.random.default_rng(seed)

    def draw(shape, width, categories):
        x = rng.standard_normal((*shape, width), np.float32)
        for column, size in enumerate(categories, width - len(categories)):
            x[..., column] = rng.integers(size, size=shape)
        return x

    c = config
    return (
        draw((batch,), c.num_static_features, c.static_categories),
        draw((batch, length), c.num_historical_features, c.historical_categories),
        draw((batch, length, c.prediction_horizon), c.num_known_features, c.known_categories),
    )
