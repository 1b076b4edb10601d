"""Rewrite the tables and the chart of docs/performance.md.

The page marks each table with `<!-- speed: KIND CASE... -->` and `<!-- end -->`.
"""

import re
from collections.abc import Mapping, Sequence

from benchmarks.speed.markdown import figure_table, grid_table, number, peer_table, race_table
from benchmarks.speed.results import ROOT, Race, Run
from tickcast.files import atomic

PAGE = ROOT / "docs" / "performance.md"
CHART = PAGE.with_name("speed.png")
_BLOCK = re.compile(r"(<!-- speed: (\w+) ([\w -]+) -->\n).*?(<!-- end -->)", re.DOTALL)
_COLOURS = {"tickcast": "#0b6bcb", "ONNX Runtime": "#8a8f98", "OpenVINO": "#b4b9c1", "PyTorch": "#d9dce1"}


def rewrite_page(results: Mapping[str, Run]) -> None:
    """Fill every marked table from `results`, and draw the chart."""
    text = fill(PAGE.read_text(encoding="utf-8"), results)
    with atomic(PAGE) as partial:
        partial.write_text(text, encoding="utf-8")
    _draw(_distinct([race for case in ("lstm", "tft") if case in results for race in results[case].races]))


def fill(text: str, results: Mapping[str, Run]) -> str:
    """`text` with its marked tables rewritten."""

    def table(match: re.Match[str]) -> str:
        start, kind, cases, end = match.groups()
        runs = [results[case] for case in cases.split() if case in results]
        races = [race for run in runs for race in run.races]
        figures = [figure for run in runs for figure in run.figures]
        make = {
            "machine": lambda: "\n".join(f"- {machine}" for machine in sorted({run.machine for run in runs})),
            "races": lambda: race_table(races),
            "peers": lambda: peer_table(_distinct(races)),
            "figures": lambda: figure_table(figures),
            "grid": lambda: grid_table(figures),
        }[kind]
        return f"{start}{make() if runs else 'Not measured.'}\n{end}"

    return _BLOCK.sub(table, text)


def _distinct(races: Sequence[Race]) -> list[Race]:
    """Without a race that only sets our time against the peers' times of an earlier one."""
    return [race for i, race in enumerate(races) if all(race.peers != other.peers for other in races[:i])]


def _draw(races: Sequence[Race]) -> None:
    from matplotlib.figure import Figure

    rows = -(-len(races) // 2)
    figure = Figure((11, 0.4 + 1.45 * rows), layout="constrained")
    figure.suptitle("Median µs per forecast, each runtime at its fastest precision (shorter is better)")
    for i, race in enumerate(races):
        timings = sorted(({"tickcast": race.ours} | race.peers).items(), key=lambda entry: entry[1].p50)
        best = [next(entry for entry in timings if entry[0].startswith(runtime)) for runtime in _COLOURS]
        axes = figure.add_subplot(rows, 2, i + 1)
        bars = axes.barh([name for name, _ in best], [t.p50 for _, t in best], color=list(_COLOURS.values()))
        axes.bar_label(bars, fmt=number, padding=3)
        axes.set_title(race.work, loc="left", fontsize=10, fontweight="bold")
        axes.set(xticks=[], xmargin=0.14)
        axes.invert_yaxis()
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    with atomic(CHART) as partial:
        figure.savefig(partial, format="png", dpi=90)
