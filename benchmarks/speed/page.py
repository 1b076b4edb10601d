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
    runs = [results[case] for case in ("small", "lstm", "tft") if case in results]
    _draw(_distinct([race for run in runs for race in run.races]), {run.cpu for run in runs})


def fill(text: str, results: Mapping[str, Run]) -> str:
    """`text` with its marked tables rewritten."""

    def table(match: re.Match[str]) -> str:
        start, kind, cases, end = match.groups()
        runs = [results[case] for case in cases.split() if case in results]
        races = [race for run in runs for race in run.races]
        figures = [figure for run in runs for figure in run.figures]
        make = {
            "races": lambda: race_table(races),
            "peers": lambda: peer_table(_distinct(races)),
            "figures": lambda: figure_table(figures),
            "grid": lambda: grid_table(figures),
        }[kind]
        body = f"{make()}\n\n{_caption(results, cases.split())}" if runs else "Not measured."
        return f"{start}{body}\n{end}"

    return _BLOCK.sub(table, text)


def _caption(results: Mapping[str, Run], cases: Sequence[str]) -> str:
    """Which cases a table shows, and on what they ran."""
    by_machine: dict[str, list[str]] = {}
    for case in cases:
        if run := results.get(case):
            by_machine.setdefault(f"{run.cpu}; {run.versions}", []).append(f"`{case}`")
    return "\n".join(f"From {', '.join(own)} on {machine}." for machine, own in by_machine.items())


def _distinct(races: Sequence[Race]) -> list[Race]:
    """Without a race that only sets our time against the peers' times of an earlier one."""
    return [race for i, race in enumerate(races) if all(race.peers != other.peers for other in races[:i])]


def _draw(races: Sequence[Race], cpus: set[str]) -> None:
    from matplotlib.figure import Figure

    rows = -(-len(races) // 2)
    figure = Figure((11, 0.6 + 1.45 * rows), layout="constrained")
    title = "Median µs per forecast, each runtime at its fastest precision (shorter is better)"
    figure.suptitle("\n".join([title, *sorted(cpus)]))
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
