"""Results as Markdown tables, and as lines for the terminal."""

from collections.abc import Iterable, Sequence

from benchmarks.speed.results import Figure, Race, Timing


def number(value: float) -> str:
    """Three significant digits, or all the whole ones."""
    return f"{value:,.0f}" if value >= 99.95 or value == int(value) else f"{value:#.3g}"


def describe(row: Race | Figure) -> str:
    """One row in full, for the terminal."""
    if isinstance(row, Figure):
        return f"{row.work}: {number(row.value)} {row.unit}"
    ranked = sorted(row.peers.items(), key=lambda peer: peer[1].p50)
    peers = ", ".join([f"{name} {number(timing.p50)}" for name, timing in ranked] + _wrong(row))
    return f"{row.work}: p50 / p99 {_times(row.ours)} µs, {row.speedup:.2f}x\n    {peers}"


def race_table(races: Sequence[Race]) -> str:
    """tickcast beside the fastest peer of each race."""
    header = "Work", "tickcast, µs", "Fastest peer", "Its time, µs", "Speed-up"
    rows = [
        (
            race.work,
            _times(race.ours),
            race.fastest,
            _times(race.peers[race.fastest]),
            f"{number(race.speedup)}x",
        )
        for race in races
    ]
    wrong = [f"{peer} ({race.work})" for race in races for peer in _wrong(race)]
    return _table(header, rows) + (f"\n\nLeft out: {'; '.join(wrong)}." if wrong else "")


def peer_table(races: Sequence[Race]) -> str:
    """Every contender's median in each race, with its error."""
    entrants = [{"tickcast": race.ours} | race.peers for race in races]
    names = dict.fromkeys(name for timings in entrants for name in timings)
    rows = [[name, *(_with_error(timings.get(name)) for timings in entrants)] for name in names]
    return _table(["µs (error)", *(race.work for race in races)], rows)


def figure_table(figures: Sequence[Figure]) -> str:
    rows = [(f.work, f"{number(f.value)} {f.unit}") for f in figures]
    return _table(("Work", "Measured"), rows)


def grid_table(figures: Sequence[Figure]) -> str:
    """Figures named `row: column`, with those of one name in one cell."""
    cells: dict[str, dict[str, list[str]]] = {}
    for figure in figures:
        row, _, column = figure.work.rpartition(": ")
        cells.setdefault(row, {}).setdefault(column, []).append(f"{number(figure.value)} {figure.unit}")
    columns = list(dict.fromkeys(column for row in cells.values() for column in row))
    rows = [[name, *(", ".join(row.get(column, [])) for column in columns)] for name, row in cells.items()]
    return _table(["Work", *columns], rows)


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def _times(timing: Timing) -> str:
    return f"{number(timing.p50)} / {number(timing.p99)}"


def _with_error(timing: Timing | None) -> str:
    return f"{number(timing.p50)} ({timing.error:.1%})" if timing else ""


def _wrong(race: Race) -> list[str]:
    return [f"{name}, off by {error:.0%}" for name, error in race.wrong.items()]
