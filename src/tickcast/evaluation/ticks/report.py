"""The HTML report of a tick backtest, and its charts."""

import numpy as np
from matplotlib.axes import Axes

from tickcast.evaluation.charts import BLUE, INK, MUTED, ORANGE, PALETTE, Chart, canvas, legend, style
from tickcast.evaluation.page import fill, page, series_title
from tickcast.evaluation.score_table import MODEL
from tickcast.evaluation.scores import percent
from tickcast.evaluation.skill import LABELS
from tickcast.evaluation.ticks.horizon import Gain
from tickcast.evaluation.ticks.summary import TickSummary
from tickcast.evaluation.ticks.verdict import MISCALIBRATION, NO_PROFIT

_BARS = {
    MODEL: ("tickcast", BLUE),
    "lightgbm": ("LightGBM, same inputs", ORANGE),
    "yours": ("your own", PALETTE[2]),
    "imbalance": ("book imbalance", "#a7b1bf"),
}
_HORIZON_COLORS = ("#1d2733", *PALETTE[2:])
_LEAST_DRAWN = 50  # origins in a range of `p_up`


def render(result: TickSummary) -> str:
    """The page for `result`."""
    charts = {}
    for name, draw in (("skill", _skill), ("r_squared", _r_squared), ("late", _late), ("reliability", _p_up)):
        charts[name], axes = canvas()
        draw(axes, result)
        legend(charts[name], columns=4)
    values = {"labels": LABELS, "no_profit": NO_PROFIT, "most_off": MISCALIBRATION, "charts": charts}
    return page(
        result.series, {"mid": fill("ticks.html", r=result, names=series_title(result.series), **values)}
    )


def draw_skill(result: TickSummary) -> Chart:
    """One picture: each forecaster's skill by horizon, and what is left of the model's when it is late."""
    chart = Chart(figsize=(10, 4.2), layout="constrained")
    left, right = chart.subplots(1, 2, width_ratios=(3, 2))
    for axes, draw, title, corner in (
        (left, _skill, "Pinball loss saved on a baseline of volatility and spread", "upper right"),
        (right, _late, "tickcast's skill when acted on late", "lower left"),
    ):
        style(axes)
        draw(axes, result)
        axes.set_title(title, loc="left", color=INK, fontsize=10.5)
        axes.legend(frameon=False, fontsize=9, labelcolor=INK, loc=corner)
    days = dict.fromkeys((result.folds[0].first_origin[:10], result.folds[-1].last_origin[:10]))
    chart.suptitle(
        f"Forecasting the mid price of {series_title(result.series)}: {result.origins:,} unseen quotes, "
        f"{' to '.join(days)}, with 95% intervals",
        color=INK,
        fontsize=11.5,
        parse_math=False,
    )
    return chart


def _label(axes: Axes, xlabel: str, ylabel: str) -> None:
    axes.set(xlabel=xlabel, ylabel=ylabel)
    axes.yaxis.set_major_formatter(percent)


def _parts(gains: list[Gain]) -> np.ndarray:
    """The values, and the lows and highs of their intervals."""
    return np.array([(gain.value, gain.low, gain.high) for gain in gains]).T


def _bars(axes: Axes, result: TickSummary, gains: list[dict[str, Gain]], ylabel: str) -> None:
    names, places = [name for name in _BARS if name in gains[0]], np.arange(len(gains))
    width = 0.8 / len(names)
    for k, name in enumerate(names):
        (label, color), at = _BARS[name], places + (k + 0.5) * width - 0.4
        value, low, high = _parts([own[name] for own in gains])
        axes.bar(at, value, 0.92 * width, color=color, label=label)
        axes.vlines(at, low, high, color=INK, lw=0.9)
        for x, own, top in zip(at, value, np.fmax(np.fmax(value, high), 0), strict=True):
            text = f"{own:z.1%}" if np.isfinite(own) and len(gains) * len(names) <= 12 else ""
            axes.annotate(text, (x, top), (0, 3), textcoords="offset points", ha="center", color=INK, size=8)
    axes.set_xticks(places, [horizon.name for horizon in result.horizons])
    axes.margins(y=0.18)
    _label(axes, "horizon", ylabel)


def _skill(axes: Axes, result: TickSummary) -> None:
    _bars(
        axes,
        result,
        [h.over_activity for h in result.horizons],
        "skill",
    )


def _r_squared(axes: Axes, result: TickSummary) -> None:
    _bars(axes, result, [h.r_squared for h in result.horizons], "R² of the mean")


def _late(axes: Axes, result: TickSummary) -> None:
    axes.set_prop_cycle(color=_HORIZON_COLORS)
    for horizon in result.horizons:
        delays, (value, low, high) = [d.delay for d in horizon.late], _parts([d.skill for d in horizon.late])
        (line,) = axes.plot(delays, value, ".-", label=f"{horizon.name} ahead")
        axes.fill_between(delays, low, high, color=line.get_color(), alpha=0.12, lw=0)
    axes.axhline(0, color=MUTED, lw=0.9, ls=(0, (4, 3)))
    _label(axes, "delay", "skill")


def _p_up(axes: Axes, result: TickSummary) -> None:
    axes.set_prop_cycle(color=_HORIZON_COLORS)
    axes.axline((0, 0), slope=1, color=MUTED, lw=0.9, ls=(0, (4, 3)))
    for horizon in result.horizons:
        rows = [(r.forecast, r.seen, r.low, r.high) for r in horizon.reliability if r.origins >= _LEAST_DRAWN]
        forecast, seen, low, high = np.reshape(rows, (-1, 4)).T
        (line,) = axes.plot(forecast, seen, ".-", lw=1.1, label=f"{horizon.name} ahead")
        axes.vlines(forecast, low, high, color=line.get_color(), alpha=0.3)
    axes.xaxis.set_major_formatter(percent)
    _label(axes, "p_up", "share that rose")
