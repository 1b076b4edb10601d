"""A stop-loss and a take-profit for a long position, with promised against realised hit rates.

    python examples/stops.py DATA [--since 2025-04-01] [--rate 0.05] [--max-time 60]

A quantile of the close is no stop level: prices touch it about twice as often as they close
beyond it. The `low` and `high` targets forecast the extremes on the way, which is what an order meets.
"""

import argparse

import numpy as np
import polars as pl

import tickcast as tc

ORDERS = {"low": "stop-loss", "high": "take-profit"}


def round_outward(prices: np.ndarray, tick: float, target: str) -> np.ndarray:
    """Order prices on the tick grid, moved away from the market so that they are hit no more often."""
    if not tick:
        return prices
    ticks = np.round(prices / tick, 6)  # a price already on the grid must not slip a tick
    return tick * (np.floor(ticks) if target == "low" else np.ceil(ticks))


def hit_rates(model: tc.Forecaster, bars: pl.DataFrame, rate: float) -> list[dict]:
    """For each series, how often an order that stands for the whole horizon was hit, on unseen bars."""
    low = model.target == "low"
    level = int(np.abs(np.array(model.levels) - (rate if low else 1 - rate)).argmin())
    quantiles: dict[str, list[np.ndarray]] = {}
    for chunk in model.forecasts(bars, since=model.until):
        quantiles.setdefault(chunk.series, []).append(chunk.quantiles[:, -1, level])
    rows = []
    for series, known in model.outcomes(bars, since=model.until).items():
        prices = round_outward(np.concatenate(quantiles[series]), model.tick(series), model.target)
        extremes = known.outcome[-len(prices) :, -1]  # NaN across a roll, and at the end of the data
        hit = np.isclose(extremes, prices, rtol=1e-10, atol=0) | (
            extremes < prices if low else extremes > prices
        )
        realised = hit[~np.isnan(extremes)].mean()
        order = {
            "series": series,
            "order": ORDERS[model.target],
            "close": known.last[-1],
            "price": prices[-1],
        }
        rows.append(order | {"promised": rate, "realised": round(realised, 4)})
    return rows


def main(arguments: list[str] | None = None) -> pl.DataFrame:
    """Fits both models, and prints the latest order prices beside their record."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", help="a file, folder or glob of bars")
    parser.add_argument("--since", help="start of the test; default: the last quarter of the bars")
    parser.add_argument("--rate", type=float, choices=(0.01, 0.05, 0.1), default=0.05, help="hit rate")
    parser.add_argument("--max-time", type=float, default=60, help="seconds for each of the two fits")
    parser.add_argument("--max-steps", type=int, help="optimiser steps for each fit")
    options = parser.parse_args(arguments)

    bars = tc.read(options.data)
    since = options.since or bars["time"].sort()[len(bars) * 3 // 4]
    rows = []
    for target in ORDERS:
        model = tc.fit(
            bars, target=target, until=since, max_time=options.max_time, max_steps=options.max_steps
        )
        rows += hit_rates(model, bars, options.rate)
    table = pl.DataFrame(rows).sort("series", "order")
    print(table)
    return table


if __name__ == "__main__":
    main()
