"""The look of tickcast's charts, and the three that both notebooks and the report show."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from tickcast.evaluation.fans import Fan
from tickcast.evaluation.scores import nearest, percent
from tickcast.evaluation.series import PRICE_TARGETS

INK, MUTED, GRID = "#1d2733", "#667385", "#e6eaf0"
BLUE, ORANGE = "#2563b8", "#d9622b"
PALETTE = (BLUE, ORANGE, "#2f9a72", "#8a5cc2", "#b8931c", MUTED)
_FAN_TAILS = (0.01, 0.05, 0.1, 0.25)
_INPUTS_SHOWN = 14
_LABEL_LENGTH = 32


class Chart(Figure):
    """A Matplotlib figure that a notebook shows without pyplot, which would keep it alive."""

    def svg(self) -> str:
        """The chart as an SVG document."""
        text = io.StringIO()
        with matplotlib.rc_context({"svg.hashsalt": "tickcast"}):  # or ids differ from run to run
            self.savefig(text, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
        return text.getvalue()

    _repr_svg_ = svg


def canvas(xlabel: str = "", ylabel: str = "", width: float = 5.2, height: float = 3.1) -> tuple[Chart, Axes]:
    """An empty chart. Its size is in inches."""
    chart = Chart(figsize=(width, height), layout="constrained")
    style(axes := chart.add_subplot(), xlabel, ylabel)
    return chart, axes


def style(axes: Axes, xlabel: str = "", ylabel: str = "") -> None:
    """Gives axes the look of all the charts."""
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.spines["bottom"].set_color(MUTED)
    axes.grid(axis="y", color=GRID)
    axes.set_axisbelow(True)
    axes.set_prop_cycle(color=PALETTE)
    axes.tick_params(colors=MUTED, labelsize=9, length=0, pad=5)
    axes.set_xlabel(xlabel, color=MUTED, fontsize=9)
    axes.set_ylabel(ylabel, color=MUTED, fontsize=9)


def legend(chart: Chart, columns: int = 3) -> None:
    """Adds a legend below the axes, where it hides nothing."""
    tight = {"handlelength": 1.2, "handletextpad": 0.4, "columnspacing": 1.1}
    chart.legend(
        loc="outside lower center", ncols=columns, frameon=False, fontsize=8.5, labelcolor=INK, **tight
    )


def draw_fan(
    fan: Fan, levels: Sequence[float], target: str, width: float = 5.2, height: float = 3.1
) -> Chart:
    """A forecast's bands, with the bars before it and the outcomes that are known."""
    label = {"volatility": "volatility, bp", "column": "value"}.get(target, target.replace("_", " "))
    chart, axes = canvas("bars from the origin", "price" if target in PRICE_TARGETS else label, width, height)
    order = np.argsort(fan.bars_ahead, kind="stable")  # the close may come before other steps
    grid, steps = np.asarray(levels), np.r_[0, np.take(fan.bars_ahead, order)]
    # Volatility adds up from nothing; every other target goes on from its last value.
    start = 0.0 if target == "volatility" else fan.history[-1]
    quantiles = np.vstack([np.full(len(grid), start), np.take(fan.quantiles, order, 0)])
    bands = dict.fromkeys((nearest(grid, tail), nearest(grid, 1 - tail)) for tail in _FAN_TAILS)
    for depth, (low, high) in enumerate(pair for pair in bands if pair[0] < pair[1]):
        shade = matplotlib.colormaps["Blues"](0.12 + 0.13 * depth)
        share = percent(grid[high] - grid[low])
        axes.fill_between(steps, quantiles[:, low], quantiles[:, high], color=shade, lw=0, label=share)
    axes.plot(steps, quantiles[:, nearest(grid, 0.5)], color=BLUE, lw=1.3)
    axes.plot(np.arange(1 - len(fan.history), 1), fan.history, color=INK, lw=1.2)
    if not np.isnan(fan.outcome).all():
        axes.plot(
            steps,
            [start, *np.take(fan.outcome, order)],
            ".-",
            color=ORANGE,
            lw=1.2,
            markevery=slice(1, None),
            label="outcome",
        )
    axes.ticklabel_format(axis="y", useOffset=False)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    axes.margins(x=0.01)
    if axes.get_legend_handles_labels()[0]:
        legend(chart, columns=5)
    return chart


def draw_importance(rows: Sequence[Mapping[str, Any]]) -> Chart:
    """The inputs with the most selection weight. Each row has a kind, an input and a weight."""
    ranked = sorted(rows, key=lambda row: -row["weight"])
    kinds = ("historical", "known", "static")
    # Weights add up to one within a kind, so a kind with few inputs would crowd out the rest.
    shown = {
        kind: [row for row in ranked if row["kind"] == kind][: _INPUTS_SHOWN if kind == kinds[0] else 4]
        for kind in kinds
    }
    names = [row["input"] for group in shown.values() for row in group]
    chart, axes = canvas("share of selection weight within its kind", height=1.1 + 0.17 * len(names))
    place = 0
    for (kind, group), color in zip(shown.items(), PALETTE, strict=False):
        if group:
            axes.barh(
                place + np.arange(len(group)), [row["weight"] for row in group], color=color, label=kind
            )
            place += len(group)
    printable = ["".join(filter(str.isprintable, name))[:_LABEL_LENGTH] for name in names]
    axes.set_yticks(range(len(names)), printable, color=INK, fontsize=8.5, parse_math=False)
    axes.set_ylim(len(names) - 0.4, -0.6)
    axes.grid(axis="y", visible=False)
    axes.grid(axis="x", color=GRID)
    axes.xaxis.set_major_formatter(percent)
    legend(chart)
    return chart


def draw_attention(rows: Sequence[Mapping[str, Any]]) -> Chart:
    """Mean attention by lag. Each row has a lag and a weight."""
    chart, axes = canvas("bars before the origin", "share of attention")
    axes.bar([row["lag"] for row in rows], [row["weight"] for row in rows], color=BLUE)
    axes.invert_xaxis()
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.yaxis.set_major_formatter(percent)
    return chart
