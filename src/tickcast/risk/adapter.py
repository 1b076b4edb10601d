"""From what serving gives to what `risk/` takes, for whole histories and for streams alike."""

from collections.abc import Sequence

import numpy as np

from tickcast.compiled.jit import entry
from tickcast.compiled.struct import I64
from tickcast.data.schedule import Timetable, next_stamp
from tickcast.errors import ConfigError, listed
from tickcast.risk.book import Book
from tickcast.risk.forecasts import PriceForecasts, contract_codes
from tickcast.risk.positions import Positions
from tickcast.serving.batch import Forecasts
from tickcast.serving.pipeline import Pipeline


def require_prices(pipeline: Pipeline) -> None:
    """Refuse a model that does not forecast the price of bars."""
    require_price(pipeline.featurizer.targets)


def require_price(targets: Sequence[str]) -> None:
    """`require_prices`, for a model that is yet to be fitted."""
    if "price" not in targets:
        raise ConfigError(
            f"risk and touch need a model of bars with the target price; this one forecasts {listed(targets)}"
        )


def open_book(pipeline: Pipeline, positions: Positions) -> Book:
    """An empty book for a model's forecasts. Its times of day are on the first position's clock."""
    require_prices(pipeline)
    featurizer = pipeline.featurizer
    schedule = featurizer.schedules[featurizer.codes.get(positions.series[0], 0)]
    return Book(positions, featurizer.horizon, featurizer.interval, schedule.zone)


def price_forecasts(pipeline: Pipeline, forecasts: Forecasts) -> PriceForecasts:
    """The forecasts of a model that has passed `require_prices`, with its lows and highs if it has them."""
    featurizer = pipeline.featurizer
    code, targets = featurizer.codes.get(forecasts.series, 0), featurizer.targets
    quantiles = dict(zip(targets, forecasts.quantiles if targets[1:] else [forecasts.quantiles], strict=True))
    origin = np.ascontiguousarray(forecasts.origin, np.int64)
    next_bar = np.empty_like(origin)
    _next_stamps(featurizer.schedules[code].timetable.address, len(origin), origin, next_bar)
    return PriceForecasts(
        series=forecasts.series,
        levels=pipeline.network.config.levels,
        tick=featurizer.kind.tick(code),
        origin=origin,
        known_at=forecasts.known_at,
        last=forecasts.last,
        contract=contract_codes(forecasts.contract),
        suspect=forecasts.suspect,
        next_bar=next_bar,
        times=forecasts.times,
        price=quantiles["price"],
        low=quantiles.get("low"),
        high=quantiles.get("high"),
    )


@entry
def _next_stamps(table: Timetable, count: int, origin: I64, out: I64) -> None:
    for row in range(count):
        out[row] = next_stamp(table, origin[row], origin[row])[0]
