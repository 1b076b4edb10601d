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
    target: float | None  # the speed-up to reach over the fastest peer

    @property
    def fastest(self) -> str:
        return min(self.peers, key=lambda name: self.peers[name].p50)

    @property
    def speedup(self) -> float:
        return self.peers[self.fastest].p50 / self.ours.p50

    @property
    def met(self) -> bool | None:
        return None if self.target is None else self.speedup >= self.target


@dataclass(frozen=True)
class Figure:
    """One number, and the bound that it should keep, if any."""

    work: str
    value: float
    unit: str
    under: float | None = None
    over: float | None = None

    @property
    def met(self) -> bool | None:
        if self.under is not None:
            return self.value < self.under
        return None if self.over is None else self.value > self.over


@dataclass(frozen=True)
class Run:
    """The rows of one case, and where they were measured."""

    machine: str
    races: list[Race]
    figures: list[Figure]

    @classmethod
    def of(cls, machine: str, rows: Iterable[Race | Figure]) -> Run:
        rows = list(rows)
        return cls(machine, *([row for row in rows if isinstance(row, kind)] for kind in (Race, Figure)))


def load_results(path: Path) -> dict[str, Run]:
    """The runs in `path` by case; none if there is no such file."""

    def race(row: dict) -> Race:
        peers = {name: Timing(**timing) for name, timing in row["peers"].items()}
        return Race(**row | {"ours": Timing(**row["ours"]), "peers": peers})

    stored = json.loads(path.read_text(encoding="utf-8")) if path.exists() else {}
    return {
        case: Run(run["machine"], [race(row) for row in run["races"]], [Figure(**f) for f in run["figures"]])
        for case, run in stored.items()
    }


def merge_result(path: Path, case: str, run: Run) -> None:
    """Replace one case's run in `path`, and keep the others."""
    runs = {name: asdict(run) for name, run in (load_results(path) | {case: run}).items()}
    with atomic(path) as partial:
        partial.write_text(json.dumps(runs, indent=1) + "\n", encoding="utf-8")
