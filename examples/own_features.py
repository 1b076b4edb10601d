"""Train the network on your own 210 features, then serve it in INT8 through the array interface.

    python examples/own_features.py

The data is generated: the first feature sets the spread of the next outcomes, and the rest are noise.
"""

import argparse

import numpy as np
import torch

import tickcast as tc

ROWS, SPLIT = 6000, 5000
SEGMENTS, ORIGINS = 8, 24  # a batch; the origins of a segment share one pass of the encoder


def make_data(config: tc.TFTConfig, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
    """Put your own here. Row t holds only what is known at t, scaled to about mean 0 and variance 1."""
    steps = config.prediction_horizon
    static = rng.standard_normal((1, config.num_static_features), dtype=np.float32)
    historical = rng.standard_normal((ROWS, config.num_historical_features), dtype=np.float32)
    future = rng.standard_normal((ROWS, steps, config.num_known_features), dtype=np.float32)
    historical[:, 0] = 1.4 * np.sin(np.arange(ROWS) / 40)
    targets = np.exp(0.7 * historical[:, :1]) * rng.standard_normal((ROWS, steps), dtype=np.float32)
    return static, historical, future, targets


def train(
    tft: tc.TemporalFusionTransformer, data: tuple[np.ndarray, ...], steps: int, rng: np.random.Generator
) -> None:
    """Fit on random segments. The rows just before the split are left out: their outcomes lie beyond it."""
    static, historical, future, targets = data
    config = tft.config
    origins = config.lookback - 1 + np.arange(ORIGINS)
    tft.start_at(np.quantile(targets[: SPLIT - config.prediction_horizon], config.levels, axis=0).T)
    optimizer = torch.optim.AdamW(tft.parameters(), lr=3e-3)
    for _ in range(steps):
        starts = rng.integers(SPLIT - config.prediction_horizon - origins[-1], size=(SEGMENTS, 1))
        rows, at = starts + np.arange(origins[-1] + 1), starts + origins
        forecasts = tft.forward_sequence(static.repeat(SEGMENTS, 0), historical[rows], future[at], origins)
        optimizer.zero_grad()
        tft.compute_quantile_loss(forecasts, targets[at]).backward()
        torch.nn.utils.clip_grad_norm_(tft.parameters(), 1.0)
        optimizer.step()


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hidden", type=int, default=32)
    parser.add_argument("--steps", type=int, default=150)
    options = parser.parse_args(arguments)

    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    config = tc.TFTConfig(
        hidden_dim=options.hidden,
        num_static_features=5,
        num_historical_features=210,
        num_known_features=10,
        levels=(0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95),
    )
    static, historical, future, targets = data = make_data(config, rng)
    tft = tc.TemporalFusionTransformer(config)
    train(tft, data, options.steps, rng)

    # A backtest takes every origin in one call. Live, a stream takes one row at a time.
    int8 = tft.eval().quantize()
    backtest = int8.forward_sequence(static, historical[None], future[None])[0]
    stream = int8.stream(static[0])
    live = np.stack([stream.step(row, ahead) for row, ahead in zip(historical, future, strict=True)])

    forecasts, outcomes = live[SPLIT:], targets[SPLIT:]
    constant = np.broadcast_to(np.quantile(targets[:SPLIT], config.levels), forecasts.shape)
    inside = (forecasts[..., 0] <= outcomes) & (outcomes <= forecasts[..., -1])
    print(f"held-out loss: {tc.quantile_loss(forecasts, outcomes, config.levels):.4f}")
    print(f"loss of constant quantiles: {tc.quantile_loss(constant, outcomes, config.levels):.4f}")
    print(f"coverage of the 90% band: {inside.mean():.3f}")
    print(f"live equals backtest: {np.array_equal(live, backtest)}")


if __name__ == "__main__":
    main()
