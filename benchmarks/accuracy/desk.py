"""What a futures desk asks of a bar model, out of sample on ES+NQ and on NQ 2019.

    python benchmarks/accuracy/desk.py DATA OUT releases horizons volume joint --max-steps 150

releases  Coverage across releases and closures: by default, with no calendar, and with one that has run out.
horizons  Pinball loss at 5m, 30m, 1h and the close, over that of filtered historical simulation.
volume    Pinball loss of cumulative volume, over that of a 20-day average curve.
joint     Each target's pinball loss in a joint model, over that of a model of its own.
"""

import warnings
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl
from cases import CASES, bars_file, parser
from scipy.ndimage import median_filter
from scipy.signal import lfilter

import tickcast as tc
from tickcast.config import DEFAULT_LEVELS, MARKET_TARGETS
from tickcast.data.events import us_releases
from tickcast.data.frames import UTC, stamps_of
from tickcast.data.options import DAY, MINUTE, parse_time
from tickcast.errors import TickcastWarning

MARKETS = {"ES+NQ": CASES["es-nq-price"], "NQ 2019": CASES["nq-2019"]}
FAR = ("5m", "30m", "1h", "close")
LEVELS = np.array(DEFAULT_LEVELS)
HALF_LIVES = ((8, 30, 150), (15, 120), (30, 150, 600), (150, 600), (600, 3000))  # FHS takes the best of these
MINUTES = DAY // MINUTE


@dataclass(frozen=True, eq=False)
class Served:
    """One series' forecasts of one target, with their outcomes. Prices are in basis points from the close."""

    bars: pl.DataFrame
    origin: np.ndarray  # [origin], from the first bar on
    times: np.ndarray  # [origin, step]
    outcome: np.ndarray
    quantiles: np.ndarray  # [origin, step, level], of the test span only

    @property
    def test(self):
        return slice(len(self.origin) - len(self.quantiles), None)

    @property
    def training(self):
        return (self.times < self.origin[self.test][0]) & np.isfinite(self.outcome)

    @cached_property
    def minute(self):
        local = self.bars["time"].dt.convert_time_zone("America/Chicago")
        return (local.dt.hour().cast(int) * 60 + local.dt.minute()).to_numpy()

    def summed(self, values):
        """[origin, step]: the total of a value for each bar, after the origin and up to the step."""
        stamps, total = stamps_of(self.bars), np.r_[0, values.cumsum()]
        first, last = (np.searchsorted(stamps, times, "right") for times in (self.origin, self.times))
        return total[last] - total[first, None]

    def inside(self, tail):
        """[origin, step]: whether the band between two tails held. A tie counts half; NaN if masked."""
        band = self.quantiles[..., np.searchsorted(LEVELS, [tail, 1 - tail - 1e-9])]
        low, high = np.moveaxis(np.sign((band - self.outcome[self.test, :, None]).round(4)), -1, 0)
        return (high - low) / 2

    def loss(self, quantiles=None):
        """[origin, step]: pinball loss."""
        return pinball(self.outcome[self.test], self.quantiles if quantiles is None else quantiles)


def pinball(outcome, quantiles):
    error = outcome[..., None] - quantiles
    return np.maximum(LEVELS * error, (LEVELS - 1) * error).mean(-1)


def fitted(market, name, **options):
    """A model of a market, fitted once, and the market's bars."""
    case, path = MARKETS[market], ARGUMENTS.out / f"{MARKETS[market].market}.{name}.safetensors"
    bars = pl.read_parquet(bars_file(case, ARGUMENTS.data, ARGUMENTS.out))
    if not path.exists():
        limits = {"max_time": ARGUMENTS.max_time, "max_steps": ARGUMENTS.max_steps}
        tc.fit(bars, until=case.until, progress=False, **limits, **options).save(path)
    return path, bars


def serve(path, bars, targets=None, **options):
    """Each target's `Served` for each series."""
    model, served = tc.load(path, **options), {}
    parts = list(model.forecasts(bars, model.until))
    for target in targets or model.targets:
        for name, own in model.outcomes(bars, target=target).items():
            shape = len(model.targets), -1, model.horizon, len(LEVELS)
            runs = [
                p.quantiles.reshape(shape)[model.targets.index(target)] for p in parts if p.series == name
            ]
            quantiles, outcome = np.concatenate(runs), own.outcome
            if target in ("price", "low", "high"):
                quantiles = 1e4 * np.log(quantiles / own.last[-len(quantiles) :, None, None])
                outcome = 1e4 * np.log(outcome / own.last[:, None])
            one = Served(bars.filter(series=name), own.origin, own.times, outcome, quantiles)
            served.setdefault(target, []).append(one)
    return served


def total(arrays):
    """The sum over origins of several series' arrays."""
    return np.nansum(np.concatenate(list(arrays)), 0)


def releases():
    calendar = us_releases()
    times, pooled = np.sort(calendar["time"].to_numpy()), {}
    for market, case in MARKETS.items():
        past = calendar.filter(pl.col("time") < parse_time(case.until)).cast({"time": UTC})
        for label, served in {
            "default": serve(*fitted(market, "price")),
            "--events none": serve(*fitted(market, "no-events", events="none")),
            "calendar run out": serve(*fitted(market, "price"), events=["none", past]),
        }.items():
            for one in served["price"]:
                origin, steps = one.origin[one.test, None], one.times[one.test]
                before, after = (np.searchsorted(times, edge + MINUTE) for edge in (origin, steps))
                to_0830 = (7 * 60 + 29 - one.minute[one.test, None]) % MINUTES  # 07:30 in Chicago
                groups = {
                    "all": np.ones(steps.shape, bool),
                    "releases": after > before,
                    "15 minutes after": (after == before) & (origin - times[before - 1] < 15 * MINUTE),
                    "08:30 on other days": (after == before) & (to_0830 < np.arange(1, 11)),
                    "halts": (steps - origin > 45 * MINUTE) & (steps - origin < DAY),
                    "weekends": steps - origin > DAY,
                }
                figures = np.stack([one.inside(0.05), one.inside(0.01), one.loss()], -1)
                for group, rows in groups.items():
                    for scope in (market, "both"):
                        pooled.setdefault((group, scope, label), []).append(figures[rows])
    print("| Steps | Data | Model | 90% band | 98% band | Pinball, bp |\n|---|---|---|---|---|---|")
    for key, figures in sorted(pooled.items()):
        held_90, held_98, loss = np.nanmean(np.concatenate(figures), 0)
        print(f"| {' | '.join(key)} | {held_90:.1%} | {held_98:.1%} | {loss:.4f} |")


def running_mean(values, half_life):
    rate = 1 - 0.5 ** (1 / half_life)
    return lfilter([rate], [1, rate - 1], values) / lfilter([rate], [1, rate - 1], np.ones(len(values)))


def shaped(one, scales):
    """For each step, the best in training of some `scales`, times the quantiles of outcomes over it."""
    quantiles = np.empty_like(one.quantiles)
    for step, rows in enumerate(one.training.T):
        rows = np.flatnonzero(rows)[20 * MINUTES :: 5]
        outcome, best = one.outcome[rows, step], np.inf
        for scale in (np.maximum(scale[:, step], 1e-9) for scale in scales):
            shape = np.quantile(outcome / scale[rows], LEVELS)
            if (loss := pinball(outcome, scale[rows, None] * shape).mean()) < best:
                best, quantiles[:, step] = loss, scale[one.test, None] * shape
    return quantiles


def filtered_historical_simulation(one):
    """Returns over a time-of-day profile and a running volatility. Closures have slots of their own."""
    stamps, same = (
        stamps_of(one.bars),
        (one.bars["contract"] == one.bars["contract"].shift()).fill_null(False),
    )
    size = 1e4 * np.abs(np.diff(np.log(one.bars["close"].to_numpy()), prepend=0)) * same.to_numpy()
    gap, past = np.diff(stamps, prepend=stamps[0]), stamps < one.origin[one.test][0]
    slot = np.where(gap > 31 * MINUTE, MINUTES + (gap > DAY), one.minute)
    relative = np.minimum(size / (running_mean(size, MINUTES) + 1e-9), 40)
    count = np.bincount(slot[past], minlength=MINUTES + 2) + 1
    mean = (np.bincount(slot[past], relative[past], MINUTES + 2) + 1) / count
    smooth = median_filter(mean, 15, mode="nearest")
    profile = np.where(mean > smooth * (1 + np.maximum(0.25, 4 / np.sqrt(count))), mean, smooth)[slot]
    rows, reach = np.searchsorted(stamps, one.origin), np.sqrt(one.summed(profile**2))
    levels = (np.mean([running_mean(size / profile, life) for life in lives], 0) for lives in HALF_LIVES)
    return shaped(one, [level[rows, None] * reach for level in levels])


def average_curve(one):
    """The mean volume of each minute of the day over the last 20 days, summed up to the step."""
    usual = pl.col("volume").shift().rolling_mean(20, min_samples=1).over("minute").fill_null(0)
    curve = one.bars.with_columns(minute=one.minute).select(usual).to_series().to_numpy()
    return shaped(one, [one.summed(curve)])


def against(target, baseline):
    print(f"| Data | Step | {target}: loss over the baseline's | 90% band, ± 2 errors |\n|---|---|---|---|")
    for market in MARKETS:
        served = serve(*fitted(market, f"far-{target}", horizon=FAR, target=target))[target]
        ratios = total(one.loss() for one in served) / total(one.loss(baseline(one)) for one in served)
        inside = np.concatenate([one.inside(0.05) for one in served])
        # A trading day's outcomes overlap, and its series move together, so each day is one sample.
        day = np.unique(np.concatenate([one.times[one.test, -1] for one in served]), return_inverse=True)[1]
        for step, ratio, held in zip(FAR, ratios, inside.T, strict=True):
            misses = np.bincount(day, np.nan_to_num(held - np.nanmean(held)))
            error = np.sqrt((misses**2).sum()) / np.isfinite(held).sum()
            print(f"| {market} | {step} | {ratio:.4f} | {np.nanmean(held):.1%} ± {2 * error:.1%} |")


def horizons():
    against("price", filtered_historical_simulation)


def volume():
    against("cumulative_volume", average_curve)


def joint():
    print("| Data | Target | Joint loss over its own model's |\n|---|---|---|")
    for market in MARKETS:
        for target, together in serve(*fitted(market, "joint", target=MARKET_TARGETS)).items():
            alone = serve(*fitted(market, target, target=target))[target]
            losses = [total(one.loss() for one in served).sum() for served in (together, alone)]
            print(f"| {market} | {target} | {losses[0] / losses[1]:.4f} |", flush=True)


if __name__ == "__main__":
    PARTS = {part.__name__: part for part in (releases, horizons, volume, joint)}
    arguments = parser(__doc__)
    arguments.add_argument("parts", nargs="+", choices=PARTS)
    arguments.add_argument("--only", choices=MARKETS, help="one of the two data sets")
    ARGUMENTS = arguments.parse_args()
    MARKETS = {name: case for name, case in MARKETS.items() if ARGUMENTS.only in (None, name)}
    warnings.simplefilter("ignore", TickcastWarning)
    for name in ARGUMENTS.parts:
        PARTS[name]()
