"""Charts for notebooks. Each function returns a Matplotlib figure, which `savefig` writes to a file."""

from typing import TYPE_CHECKING, Any

import polars as pl

from tickcast.data.frames import STAMP, parse_bound
from tickcast.data.options import format_time
from tickcast.errors import DataError
from tickcast.evaluation.charts import INK, Chart, draw_attention, draw_fan, draw_importance
from tickcast.evaluation.fans import fan_at
from tickcast.evaluation.frames import backtest_series, quantiles_of, until_resolved
from tickcast.evaluation.series import to_score_units
from tickcast.forecaster.forecaster import Forecaster, Time

if TYPE_CHECKING:
    from tickcast.forecaster.explain import Explanation


def fan_chart(
    model: Forecaster, data: Any, series: str | None = None, origin: Time = None, target: str | None = None
) -> Chart:
    """The forecast made at the last bar up to `origin`, with the bars before it and any known outcomes.

    By default it is the latest forecast of the first series and target.
    """
    frame = model.read(data)
    series = frame["series"][0] if series is None else series
    bars = frame.filter(pl.col("series") == series)
    seen = bars.select(
        STAMP if origin is None else STAMP.filter(parse_bound(frame, origin) >= STAMP)
    ).to_series()
    if seen.is_empty():
        raise DataError(f"the data has no bar of {series!r}" + ("" if origin is None else f" up to {origin}"))
    stamp = seen[-1]
    bars = until_resolved(model, bars, stamp + 1)
    forecast = next(iter(model.forecasts(bars, since=stamp)), None)
    if forecast is None or forecast.origin[0] != stamp:
        raise DataError(f"the model has no forecast of {series!r} at {format_time(stamp)}")
    own = next(backtest_series(model, bars, stamp, target))
    quantiles = to_score_units(
        own.target, quantiles_of(model, forecast, own.target)[:1], own.last[[own.start]]
    )
    fan = fan_at(own, own.start, forecast.known_at[0], quantiles[0])
    chart = draw_fan(fan, model.levels, own.target, width=8, height=4.2)
    chart.suptitle(
        f"{series}, forecast at {fan.known_at}{' UTC' * model.pipeline.dated}",
        color=INK,
        fontsize=11,
        parse_math=False,
    )
    return chart


def importance(explanation: Explanation) -> Chart:
    """The inputs that variable selection weighs most, from `model.explain(data)`."""
    return draw_importance(explanation.importance.to_dicts())


def attention(explanation: Explanation) -> Chart:
    """The share of attention that each past bar gets, from `model.explain(data)`."""
    return draw_attention(explanation.attention.to_dicts())
