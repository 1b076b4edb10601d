"""A process whose quantiles are known, and short training runs on it."""

import time
from dataclasses import replace

import numpy as np
import torch
from scipy.signal import lfilter
from scipy.stats import norm

from tickcast.config import FitOptions, TFTConfig
from tickcast.model.tft import TemporalFusionTransformer
from tickcast.training.distributed import seeded
from tickcast.training.loop import train
from tickcast.training.segments import Examples

CONFIG = TFTConfig(
    hidden_dim=8,
    prediction_horizon=3,
    lookback=8,
    num_static_features=1,
    num_historical_features=3,
    num_known_features=1,
    num_heads=2,
    levels=(0.1, 0.25, 0.5, 0.75, 0.9),
    static_categories=(3,),
)


def process(rows=2000, seed=0):
    """Examples, and their true quantiles [rows, step, level].

    The mean is the known input of the step. The log of the spread is the first observed input of the
    row before the origin, so it takes memory. The other observed inputs are noise.
    """
    rng = np.random.default_rng(seed)
    observed = lfilter([0.87], [1, -0.5], rng.standard_normal((rows, 3)), axis=0)
    mean = np.sin((np.arange(rows)[:, None] + np.arange(1, 4)) / 3)
    spread = np.exp(0.5 * np.roll(observed[:, :1], 1))
    targets = mean + spread * rng.standard_normal((rows, 3))
    arrays = (x.astype(np.float32) for x in (observed, mean[..., None], targets, np.ones(rows)))
    truth = mean[..., None] + spread[..., None] * norm.ppf(CONFIG.levels)
    return Examples(np.ones((1, 1), np.float32), np.array([0, rows]), *arrays), truth


def untrained(config=CONFIG, seed=0, **sizes):
    with seeded(seed):
        return TemporalFusionTransformer(replace(config, **sizes)).eval()


@torch.no_grad()
def forecasts(network, examples):
    return network.forward_sequence(examples.static, examples.historical[None], examples.future[None])[0]


def held_out_loss(rows=100):
    examples, _ = process(rows, seed=1)
    return lambda network: float(
        network.compute_quantile_loss(forecasts(network, examples), examples.targets)
    )


def run(network=None, examples=None, validate=None, on_validation=None, refit=None, **options):
    """`train`, small and quiet unless `options` say otherwise."""
    optimiser = {"batch_size": 4, "learning_rate": 3e-3, "weight_decay": 0.05, "patience": 6}
    options = FitOptions(**optimiser | {"progress": False, "device": "cpu"} | options)
    arguments = network or untrained(), examples or process()[0], validate or held_out_loss(), options
    return train(*arguments, started=time.monotonic(), on_validation=on_validation, refit=refit)


def same_weights(a, b):
    first, second = a.tensors(), b.tensors()
    return all(np.array_equal(first[name], second[name]) for name in first)
