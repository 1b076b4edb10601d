"""What a case measures, and the JSON file that keeps the latest run of each."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path

from tickcast.files import atomic

ROOT = Path(__file__).parents[2]
RESULTS = Path(__file__).with_name("results.json")
CACHE = ROOT / "build" / "bench"


@dataclass(frozen=True)
class Timing:
    """Microseconds per forecast, and the largest error as a share of the largest FP32 output."""

    p50: float
    p99: float
    error: float | None = None  # None for a different network, which has nothing to be compared with


@dataclass(frozen=True)
class Race:
    """One piece of work, done by tickcast and by each peer in turn."""

    work: str
    ours: Timing
    peers: dict[str, Timing]
    wrong: dict[str, float]  # peers left out for their error

    @property
    def fastest(self) -> str:
        return min(self.peers, key=lambda name: self.peers[name].p50)

    @property
    def speedup(self) -> float:
        return self.peers[self.fastest].p50 / self.ours.p50


@dataclass(frozen=True)
class Figure:
    """One number."""

    work: str
    value: float
    unit: str


@dataclass(frozen=True)
class Run:
    """The rows of one case, and where they were measured."""

    cpu: str
    versions: str  # of the libraries that ran
    races: list[Race]
    figures: list[Figure]

    @classmethod
    def of(cls, cpu: str, versions: str, rows: Iterable[Race | Figure]) -> Run:
        rows = list(rows)
        return cls(
            cpu, versions, *([row for row in rows if isinstance(row, kind)] for kind in (Race, Figure))
        )


def load_results(path: Path) -> dict[str, Run]:
    """The runs in `path` by case; none if there is no such file."""

    def race(row: dict) -> Race:
        peers = {name: Timing(**timing) for name, timing in row["peers"].items()}
        return Race(**row | {"ours": Timing(**row["ours"]), "peers": peers})

    def run(row: dict) -> Run:
        return Run.of(
            row["cpu"], row["versions"], [*map(race, row["races"]), *(Figure(**f) for f in row["figures"])]
        )

    stored = json.loads(path.read_text(encoding="utf-8")) if path.exists() else {}
    return {case: run(row) for case, row in stored.items()}


def merge_result(path: Path, case: str, run: Run) -> None:
    """Replace one case's run in `path`, and keep the others."""
    runs = {name: asdict(run) for name, run in (load_results(path) | {case: run}).items()}
    with atomic(path) as partial:
        partial.write_text(json.dumps(runs, indent=1) + "\n", encoding="utf-8")
