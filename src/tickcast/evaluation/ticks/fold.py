"""Scores one tick model, and the baselines beside it, on a sample of the origins that it has not seen."""

from dataclasses import dataclass
from importlib.util import find_spec

import numpy as np
import polars as pl

from tickcast.data.options import SECOND, format_time
from tickcast.errors import DataError, listed, missing_extra
from tickcast.evaluation.baselines.given import Given
from tickcast.evaluation.score_table import MODEL
from tickcast.evaluation.scores import band, pinball
from tickcast.evaluation.ticks.baselines import Moves, binned_baselines
from tickcast.evaluation.ticks.boosting import LEAST_ROWS, Inputs, boosted
from tickcast.evaluation.ticks.quotes import Quotes, look_up
from tickcast.evaluation.ticks.sample import block_length
from tickcast.evaluation.ticks.served import Served, Source, gather
from tickcast.forecaster.forecaster import Forecaster

DELAYS = (0, SECOND // 1000, SECOND // 100, SECOND // 10)
REFERENCE = "activity"
_LEAST_TRAINING = 200  # origins of a series, to fit its baselines
_DIGITS = 6  # of a move in ticks: what differs by less is a tie


@dataclass(frozen=True)
class StepTable:
    """One horizon's record. Moves and losses are in ticks."""

    # series, origin, half_spread; by forecaster loss:NAME, mean:NAME and p_up:NAME; and by delay
    # move:DELAY, and late:DELAY:NAME for the model and the reference
    origins: pl.DataFrame
    below: np.ndarray  # [Q] how many outcomes lay strictly below the model's quantile,
    at_most: np.ndarray  # [Q] and on or below it
    inside: float  # how many lay in the 90% band, its ends included
    form: str | None  # of LightGBM


@dataclass(frozen=True)
class TickFold:
    """How one model did."""

    checksum: str
    until: int
    levels: np.ndarray
    horizons: tuple[int, ...]
    steps: list[StepTable]
    notes: list[str]
    sampled: float  # the share of its origins that was drawn


@dataclass(frozen=True, eq=False)
class _Series:
    """One series' sampled origins that have every outcome."""

    name: str
    tick: float
    quotes: Quotes
    served: Served
    moves: np.ndarray  # [n, delay, step] in ticks
    past: np.ndarray  # [n] whether baselines may learn from it
    test: np.ndarray  # [n]

    def inputs(self, rows: np.ndarray, step: int, code: int) -> Inputs:
        values = self.served.inputs[rows, step]
        coded = np.column_stack([values, np.full(len(values), code, np.float32)])
        return Inputs(coded, self.served.scale[rows, step] / self.tick)

    def in_ticks(self, prices: np.ndarray) -> np.ndarray:
        """Moves to these prices, which have a row for each origin of the test."""
        return ((prices.T - self.quotes.mid[self.test]).T / self.tick).round(_DIGITS)


def score_fold(
    model: Forecaster,
    source: Source,
    since: int,
    stop: int,
    shares: tuple[float, float],
    yours: Given | None = None,
) -> TickFold:
    """Scores the origins from `since` up to `stop`. `shares` are sampled of those before, and of those."""
    horizons, levels = model.pipeline.featurizer.offsets, np.asarray(model.levels)
    served, suspect = gather(model, source, since, stop, *shares)
    offsets = np.add.outer(DELAYS, (0, *horizons))
    origins = {name: own.origin for name, own in served.items()}
    quotes = look_up(source.events(model), origins, suspect, offsets.ravel())
    every = [_series(model, name, quotes[name], served.pop(name), offsets, since) for name in origins]
    usable = [own for own in every if own.past.sum() >= _LEAST_TRAINING and own.test.any()]
    if not usable:
        raise DataError(
            f"nothing to score from {format_time(since)} on: a series needs known outcomes after that time, "
            f"and {_LEAST_TRAINING} before it to fit the baselines on, past the first 5 minutes of a session"
        )
    notes = []
    if left_out := [own.name for own in every if own.test.any() and own not in usable]:
        notes.append(f"Left out for having too few quotes before {format_time(since)}: {listed(left_out)}.")
    if count := sum(int(((since <= stamps) & (stamps < stop)).sum()) for stamps in suspect.values()):
        notes.append(f"Origins left out as suspect, for a far jump in price, size or time: {count:,}.")
    obstacle = _why_no_trees(usable, horizons[-1])
    steps = [_step(usable, step, horizons[-1], levels, not obstacle, yours) for step in range(len(horizons))]
    notes += filter(None, [obstacle])
    return TickFold(model.checksum, model.until, levels, horizons, steps, notes, shares[1])


def _series(
    model: Forecaster, name: str, quotes: Quotes, served: Served, offsets: np.ndarray, since: int
) -> _Series:
    known = ~np.isnan(quotes.mid) & ~np.isnan(quotes.later).any(1)
    past = known & (quotes.origin + offsets.max() < since)
    test = known & (quotes.origin >= since)
    tick = model.tick(name) or (float(np.quantile(quotes.spread[past], 0.01)) if past.any() else 1.0)
    mids = quotes.later.reshape(-1, *offsets.shape)
    moves = ((mids[..., 1:] - mids[..., :1]) / tick).round(_DIGITS)
    return _Series(name, tick, quotes, served, moves, past, test)


def _blocks(series: list[_Series], horizon: int) -> np.ndarray:
    origin = np.concatenate([own.quotes.origin[own.past] for own in series])
    return np.unique(origin // block_length(origin, horizon), return_inverse=True)[1]


def _why_no_trees(series: list[_Series], horizon: int) -> str | None:
    if not find_spec("lightgbm"):
        return missing_extra("The LightGBM baseline is left out, since it", "lightgbm")
    if len(blocks := _blocks(series, horizon)) < LEAST_ROWS or not blocks.any():
        return "The LightGBM baseline is left out: there is too little data before the test."
    return None


def _step(
    series: list[_Series], step: int, longest: int, levels: np.ndarray, trees: bool, yours: Given | None
) -> StepTable:
    parts = [_forecasts(own, step, levels) for own in series]
    forecasts = {name: _joined([part[name] for part in parts]) for name in parts[0]}
    form = None
    if trees:
        past, test = (
            _joined([own.inputs(getattr(own, span), step, code) for code, own in enumerate(series)])
            for span in ("past", "test")
        )
        learnt = np.concatenate([own.moves[own.past, 0, step] for own in series])
        forecasts["lightgbm"], form = boosted(past, learnt, _blocks(series, longest), test, levels)
    moves = np.concatenate([own.moves[own.test, :, step] for own in series])
    columns = {"half_spread": np.concatenate([own.quotes.spread[own.test] / own.tick / 2 for own in series])}
    for name, forecast in forecasts.items():
        columns[f"loss:{name}"] = pinball(moves[:, 0], forecast.quantiles, levels).mean(1)
        columns |= {f"mean:{name}": forecast.mean, f"p_up:{name}": forecast.p_up}
    if yours is not None:
        given = np.concatenate([own.in_ticks(_given(yours, own, step)) for own in series])
        columns["loss:yours"] = pinball(moves[:, 0], given, levels).mean(1)
    for delay, move in zip(DELAYS, moves.T, strict=True):
        columns[f"move:{delay}"] = move
        for name in (MODEL, REFERENCE):
            columns[f"late:{delay}:{name}"] = pinball(move, forecasts[name].quantiles, levels).mean(1)
    keys = pl.concat(
        pl.DataFrame({"series": own.name, "origin": own.quotes.origin[own.test]}) for own in series
    )
    gap, (low, high) = forecasts[MODEL].quantiles - moves[:, :1], band(levels)
    inside = float(((gap[:, low] <= 0) & (gap[:, high] >= 0)).sum())
    return StepTable(keys.hstack(pl.DataFrame(columns)), (gap > 0).sum(0), (gap >= 0).sum(0), inside, form)


def _forecasts(own: _Series, step: int, levels: np.ndarray) -> dict[str, Moves]:
    served, at = own.served, (own.test, step)
    ours = Moves(own.in_ticks(served.quantiles[at]), own.in_ticks(served.mean[at]), served.p_up[at])
    past, test = own.quotes[own.past], own.quotes[own.test]
    return {MODEL: ours} | binned_baselines(past, own.moves[own.past, 0, step], test, levels)


def _given(yours: Given, own: _Series, step: int) -> np.ndarray:
    origin = own.quotes.origin[own.test]
    given = yours.get(f"{own.name}/{step + 1}/mid")
    absent = ~np.isin(origin, given.origin[~np.isnan(given.quantiles).any(1)] if given else ())
    if not given or absent.any():
        which = f"{own.name} for step {step + 1} from {format_time(origin[absent][0])}"
        raise DataError(
            f"in --against, the forecast of {which} is absent or incomplete: give every origin of the "
            "test, or narrow it with --since and --until"
        )
    return given.quantiles[given.origin.searchsorted(origin)]


def _joined[T: (Moves, Inputs)](parts: list[T]) -> T:
    return type(parts[0])(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))
