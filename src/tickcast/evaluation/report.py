"""The HTML report of a backtest of bars or a panel."""

from collections.abc import Sequence

import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.ticker import MaxNLocator

from tickcast.data.options import STEP_PREFIX
from tickcast.evaluation import charts
from tickcast.evaluation.charts import BLUE, MUTED, Chart, canvas, legend
from tickcast.evaluation.coverage import TOLERANCE
from tickcast.evaluation.page import fill, page, series_title
from tickcast.evaluation.score_table import MODEL
from tickcast.evaluation.scores import percent
from tickcast.evaluation.skill import LABELS, Skill, ratio
from tickcast.evaluation.summary import Summary

_SHORT_LABELS = {
    "fhs": "FHS",
    "fhs_tick": "FHS on ticks",
    "naive": "naive",
    "seasonal_naive": "seasonal naive",
}
_TABLE_ROWS = 48  # of series; the JSON has the rest
_RIVALS_DRAWN = 3  # weaker baselines would flatten the scale
_ROLLING_BLOCKS = 5


def render(result: Summary) -> str:
    """The page for `result`, with a section for each target."""
    return page(result.series, {part.target: _section(part) for part in (result, *result.other_targets)})


def _section(result: Summary) -> Markup:
    rivals = dict(list(result.skill.items())[:_RIVALS_DRAWN])
    steps, levels = np.arange(1, result.horizon + 1), np.array(result.levels)
    fans = [*result.fans, *filter(None, [result.worst])]
    return fill(
        "report.html",
        names=series_title(result.series),
        r=result,
        dated=_is_dated(result),
        labels=LABELS,
        limit=_TABLE_ROWS,
        tolerance=TOLERANCE,
        whiskers=_whiskers(result.skill),
        fans=[
            (fan, charts.draw_fan(fan, result.levels, result.target, 10.6 / len(fans), 2.7)) for fan in fans
        ],
        gain=_gain(result, list(rivals)),
        by_step=_skill_lines("step", steps, {name: skill.by_step for name, skill in rivals.items()}),
        by_level=_skill_lines("level", levels, {name: skill.by_level for name, skill in rivals.items()}),
        reliability=_reliability(result),
        pit=_pit(result),
        rolling=_rolling_coverage(result),
        importance=charts.draw_importance(result.importance) if result.importance else None,
        attention=charts.draw_attention(result.attention) if result.attention else None,
    )


def _label(name: str) -> str:
    return _SHORT_LABELS.get(name, LABELS[name])


def _whiskers(skills: dict[str, Skill]) -> dict[str, list[float]]:
    """Where zero, the low end, the skill and the high end lie across a table cell, in percent."""
    points = {name: [0, s.low, s.skill, s.high] for name, s in skills.items() if np.isfinite(s.low)}
    drawn = np.array(list(points.values())[:_RIVALS_DRAWN] or [[0.0]])
    low, reach = drawn.min(), np.ptp(drawn) or 1
    return {
        name: np.clip(8 + 76 * (np.array(p) - low) / reach, 0, 100).tolist() for name, p in points.items()
    }


def _percent_canvas(xlabel: str, ylabel: str, line: float, width: float = 5.2) -> tuple[Chart, Axes]:
    chart, axes = canvas(xlabel, ylabel, width, height=2.9)
    axes.axhline(line, color=MUTED, lw=0.9, ls=(0, (4, 3)))
    axes.yaxis.set_major_formatter(percent)
    return chart, axes


def _skill_lines(by: str, places: np.ndarray, lines: dict[str, list[float]]) -> Chart:
    chart, axes = _percent_canvas(by, "skill", 0)
    for name, skill in lines.items():
        axes.plot(places, skill, ".-", label=_label(name))
    if by == "step":
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    legend(chart)
    return chart


def _is_dated(result: Summary) -> bool:
    return not result.timeline.end[0].startswith(STEP_PREFIX)


def _over_time(result: Summary, ylabel: str, line: float) -> tuple[Chart, Axes, np.ndarray]:
    chart, axes = _percent_canvas("", ylabel, line, width=10.6)

    def places(times: list[str]) -> np.ndarray:
        kind = "datetime64[us]" if _is_dated(result) else "int64"
        return np.array([time.removeprefix(STEP_PREFIX) for time in times]).astype(kind)

    if _is_dated(result):
        axes.xaxis.set_major_locator(locator := AutoDateLocator())
        axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))
    axes.xaxis.get_offset_text().set_fontsize(9)
    axes.margins(x=0.01)
    for start in places([fold.first_origin for fold in result.folds])[1:]:
        axes.axvline(start, color=MUTED, lw=0.6)
    return chart, axes, places(result.timeline.end)


def _gain(result: Summary, rivals: Sequence[str]) -> Chart:
    chart, axes, times = _over_time(result, "skill earned so far", 0)
    loss = result.timeline.loss
    for name in rivals:
        saved = np.cumsum(loss[name]) - np.cumsum(loss[MODEL])
        axes.plot(times, ratio(saved, sum(loss[name])), label=_label(name))
    legend(chart)
    return chart


def _rolling_coverage(result: Summary) -> Chart:
    low, high = result.calibration.band
    chart, axes, times = _over_time(result, "coverage", high - low)
    coverage, outcomes = np.array(result.timeline.coverage), np.array(result.timeline.outcomes)
    window = np.ones(max(_ROLLING_BLOCKS, len(times) // 15))
    inside, total = (
        np.convolve(v, window)[: len(times)] for v in (np.nan_to_num(coverage) * outcomes, outcomes)
    )
    sizes = 4 + 16 * outcomes / outcomes.max()
    axes.scatter(times, coverage, sizes, color=BLUE, alpha=0.35, lw=0, label="each stretch")
    axes.plot(times, ratio(inside, total), color=BLUE, label=f"the last {len(window)} stretches")
    legend(chart)
    return chart


def _reliability(result: Summary) -> Chart:
    chart, axes = _percent_canvas("level", "share below, minus the level", 0)
    levels, ties = np.array(result.levels), np.array(result.calibration.ties)
    excess = result.calibration.below - levels
    if ties.max() > 1e-3:
        axes.vlines(levels, excess - ties / 2, excess + ties / 2, color=BLUE, alpha=0.25, lw=5)
    axes.plot(levels, excess, ".-", color=BLUE)
    reach = max(0.02, 1.1 * np.max(np.abs(excess) + ties / 2))
    axes.set(xlim=(-0.02, 1.02), ylim=(-reach, reach))
    return chart


def _pit(result: Summary) -> Chart:
    chart, axes = canvas("probability integral transform", "density", height=2.9)
    edges = np.r_[0, result.levels, 1]
    axes.bar(edges[:-1], result.calibration.pit, np.diff(edges), align="edge", color="#a9c6ea", ec="white")
    axes.axhline(1, color=MUTED, lw=0.9, ls=(0, (4, 3)))
    axes.margins(x=0.02, y=0.2)
    return chart
