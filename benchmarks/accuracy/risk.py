"""Portfolio VaR and touch probabilities out of sample, against their usual baselines.

    python -m benchmarks.accuracy.risk DATA OUT [--cases es-nq-price nq-2019]

Each case's model, of the targets price, low and high, is kept in OUT and used again.
"""

from dataclasses import replace

import numpy as np
import polars as pl
from scipy.special import ndtr

import tickcast as tc
from benchmarks.accuracy.cases import CASES, bars_file, parser
from tickcast.data.frames import split_series, stamps_of
from tickcast.data.options import DAY, MINUTE, parse_time
from tickcast.risk.adapter import price_forecasts
from tickcast.risk.book import Book
from tickcast.risk.distribution import Distribution
from tickcast.risk.forecasts import Figures, PriceForecasts
from tickcast.risk.measures import RATES
from tickcast.risk.realised import Closes, realised_profit
from tickcast.risk.touch import touch

TESTED = ("es-nq-price", "nq-2019")
TICK = 0.25
ZONE = "America/New_York"
BOOKS = ({"ES": 2, "NQ": 1}, {"ES": 3, "NQ": -2}, {"ES": 1}, {"NQ": 1}, {"NQ": -1})
BARRIERS = {"ES": ((4, 7), (2, 2), (10, 5)), "NQ": ((4, 7), (16, 28), (10, 10))}
HALF_LIVES = (8, 30, 150)


def forecast(model: tc.Forecaster, bars: pl.DataFrame) -> tuple[PriceForecasts, np.ndarray, np.ndarray]:
    """One series' forecasts from every origin, and the low and high of each origin's bar."""
    runs = [price_forecasts(model.pipeline, run) for run in model.forecasts(bars, bars["time"][0])]
    arrays = [name for name, part in vars(runs[0]).items() if isinstance(part, np.ndarray)]
    whole = replace(
        runs[0], **{name: np.concatenate([getattr(run, name) for run in runs]) for name in arrays}
    )
    own = bars[stamps_of(bars).searchsorted(whole.origin)]
    return whole, own["low"].to_numpy(), own["high"].to_numpy()


def filtered_simulation(figures: Figures, profit: np.ndarray, since: int, seasonal: bool) -> np.ndarray:
    """[origin, step, rate] VaR from the book's own past profits, over their EWMA size.

    `seasonal` adds a profile by the minute of the New York day, and for the first bar after a closure.
    """
    stamps = np.column_stack([figures.origin, figures.times])
    size, past = np.abs(np.nan_to_num(np.r_[0, profit[:-1, 0]])), figures.times[:, -1] < since
    season = np.ones(stamps.shape)
    if seasonal:
        local = pl.Series(stamps.ravel()).cast(pl.Datetime("ns", "UTC")).dt.convert_time_zone(ZONE)
        slot = (
            local.dt.replace_time_zone(None).dt.epoch("ns").to_numpy().reshape(stamps.shape) % DAY // MINUTE
        )
        gap = np.diff(stamps, prepend=np.r_[stamps[0, 0], stamps[:-1, 0]][:, None])
        slot = np.where(gap > 30 * MINUTE, 1440 + (gap > DAY), slot)
        relative = size / np.maximum(pl.Series(size).ewm_mean(half_life=1440).to_numpy(), 1e-9)
        sums, counts = (np.bincount(slot[past, 0], w, 1442) for w in (relative[past], None))
        season = ((sums + 1) / (counts + 1))[slot]
    adjusted = pl.Series(size / season[:, 0])
    level = np.mean([adjusted.ewm_mean(half_life=life).to_numpy() for life in HALF_LIVES], 0) + 1e-9
    scale = level[:, None] * np.sqrt(np.cumsum(season[:, 1:] ** 2, 1))
    return -scale[..., None] * np.nanquantile((profit / scale)[past], RATES, axis=0).T


def books(runs: dict[str, PriceForecasts], since: int) -> pl.DataFrame:
    """For each book and rate, over all steps: breaches, shortfall, and pinball loss over the baselines'."""
    closes, rows = {name: Closes(run.origin, run.last, run.contract) for name, run in runs.items()}, []
    for positions in (book for book in BOOKS if book.keys() <= runs.keys()):
        book = Book(positions, next(iter(runs.values())).times.shape[1], MINUTE, ZONE)
        figures = book.update(runs.values())[-1]
        profit = realised_profit(figures, book.positions, closes)
        scored = ~np.isnan(profit) & (figures.origin >= since)[:, None]
        baselines = [
            filtered_simulation(figures, profit, since, seasonal)[scored] for seasonal in (False, True)
        ]
        loss, step = -profit[scored], np.nonzero(scored)[1]
        for k, rate in enumerate(RATES):
            var, shortfall = figures[f"var{rate}"][scored], figures[f"es{rate}"][scored]
            ours, plain, seasonal = (
                ((loss - v) * ((loss > v) - rate)).mean() for v in (var, *(b[:, k] for b in baselines))
            )
            hit = loss > var
            rows.append(
                {
                    "book": " ".join(f"{name}={quantity}" for name, quantity in positions.items()),
                    "rate": rate,
                    "breached %": 100 * hit.mean(),
                    "first step": 100 * hit[step == 0].mean(),
                    "last step": 100 * hit[step == step.max()].mean(),
                    "loss / ES": loss[hit].mean() / shortfall[hit].mean(),
                    "over FHS": ours / plain,
                    "over seasonal FHS": ours / seasonal,
                }
            )
    return pl.DataFrame(rows)


def first_touches(
    run: PriceForecasts, low: np.ndarray, high: np.ndarray, rows: np.ndarray, barriers: tuple
) -> np.ndarray:
    """[row, step, 4] outcomes, in the order of `touch`. A bar that touches both counts half for each."""
    steps = run.times.shape[1]
    ahead = rows[:, None] + np.arange(1, steps + 1)
    last = run.last[rows, None]
    down, up = (
        np.maximum.accumulate(h, 1)
        for h in (low[ahead] <= last - barriers[0], high[ahead] >= last + barriers[1])
    )
    lead = np.sign(down.sum(1) - up.sum(1))[:, None]
    return np.stack([down, up, down * (1 + lead) / 2, up * (1 - lead) / 2], -1)


def brownian_first(own: float, other: float, deviation: np.ndarray) -> np.ndarray:
    """The chance that Brownian motion has reached `own` before `other`, on the other side."""
    starts = own + 2 * (own + other) * np.arange(40)
    return sum(2 * (ndtr(-start / deviation) - ndtr(-(start + 2 * other) / deviation)) for start in starts)


def decile_error(chance: np.ndarray, outcome: np.ndarray) -> float:
    """The mean distance in points between chance and outcome, over the deciles of the chance."""
    deciles = np.array_split(chance.ravel().argsort(), 10)
    return 100 * float(
        np.mean([abs(chance.ravel()[at].mean() - outcome.ravel()[at].mean()) for at in deciles])
    )


def touches(run: PriceForecasts, low: np.ndarray, high: np.ndarray, since: int) -> pl.DataFrame:
    """First-touch probabilities from every fifth origin whose steps all have bars."""
    steps = run.times.shape[1]
    rows = np.flatnonzero(run.origin >= since)[:-steps:5]
    rows = rows[
        (run.origin[rows + steps] == run.times[rows, -1]) & (run.contract[rows + steps] == run.contract[rows])
    ]
    joint = replace(
        run, **{name: part[rows] for name, part in vars(run).items() if isinstance(part, np.ndarray)}
    )
    spread = np.diff(
        Distribution(joint.price, run.levels).quantile(np.array([0.1, 0.9])[:, None, None]), axis=0
    )[0]
    deviation, table = np.maximum(spread, TICK / 10) / 2.5631, []  # of the normal with the same 80% band
    for below, above in BARRIERS[run.series]:
        outcome = first_touches(run, low, high, rows, (below, above))[..., 2:]
        chances = {
            "low and high": touch(joint, below, above).values[..., 2:],
            "price alone": touch(replace(joint, low=None, high=None), below, above).values[..., 2:],
            "Brownian": np.stack(
                [brownian_first(*pair, deviation) for pair in ((below, above), (above, below))], -1
            ),
        }
        for name, chance in chances.items():
            errors = [
                decile_error(chance[:, at, side], outcome[:, at, side])
                for at in (slice(None), -1)
                for side in (0, 1)
            ]
            table.append(
                {
                    "case": f"{run.series} -{below} +{above}",
                    "from": name,
                    "decile error": max(errors[:2]),
                    "last step": max(errors[2:]),
                    "Brier": ((chance - outcome) ** 2).mean(),
                    "over Brownian": ((chance - outcome) ** 2).mean()
                    / ((chances["Brownian"] - outcome) ** 2).mean(),
                }
            )
    return pl.DataFrame(table)


def main() -> None:
    """Prints both tables for each case."""
    arguments = parser(__doc__)
    arguments.add_argument("--cases", nargs="+", choices=TESTED, default=TESTED)
    options = arguments.parse_args()
    pl.Config(
        tbl_rows=-1, tbl_cols=-1, float_precision=4, tbl_formatting="ASCII_MARKDOWN", tbl_width_chars=150
    )
    for case in map(CASES.__getitem__, options.cases):
        bars = pl.read_parquet(bars_file(case, options.data, options.out))
        if not (path := options.out / f"{case.market}.risk.safetensors").exists():
            limits = {"max_time": options.max_time, "max_steps": options.max_steps}
            tc.fit(bars, target=["price", "low", "high"], until=case.until, **limits).save(path)
        model, since = tc.load(path), parse_time(case.until)
        found = {name: forecast(model, own) for name, own in split_series(bars).items()}
        print(books({name: parts[0] for name, parts in found.items()}, since))
        print(pl.concat(touches(*parts, since) for parts in found.values()))


if __name__ == "__main__":
    main()
