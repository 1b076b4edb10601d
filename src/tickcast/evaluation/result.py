"""The result of a backtest, and the files that it can be saved as."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import orjson
import polars as pl

from tickcast import __version__
from tickcast.data.options import format_interval, format_time
from tickcast.evaluation.coverage import Calibration, calibration
from tickcast.evaluation.fans import Fan
from tickcast.evaluation.ledger import FP32, MODEL, Ledger, merge
from tickcast.evaluation.report import render
from tickcast.evaluation.scores import band
from tickcast.evaluation.significance import time_blocks
from tickcast.evaluation.skill import Scores, Skill, compare, ratio, score
from tickcast.evaluation.span import Span
from tickcast.evaluation.tape import unit_name
from tickcast.evaluation.verdict import Verdict, judge
from tickcast.files import PathLike, atomic

_TIMELINE_POINTS = 150


@dataclass(frozen=True)
class Fold:
    """One model, and the origins that it was scored on. Times are UTC."""

    checksum: str
    fitted_until: str
    first_origin: str
    last_origin: str
    origins: int
    skill: float  # against the strongest baseline


@dataclass(frozen=True)
class Timeline:
    """The test span in consecutive stretches."""

    end: list[str]  # the last origin of each
    outcomes: list[int]
    coverage: list[float]  # of the 90% band
    loss: dict[str, list[float]]  # each forecaster's summed pinball loss


@dataclass(frozen=True, repr=False)
class Backtest:
    """Every figure of a backtest. `to_dict` and `save_json` give these fields under the same names."""

    verdict: str
    findings: Verdict
    notes: list[str]
    target: str
    units: str
    interval: str
    levels: list[float]
    horizon: int
    series: list[str]
    origins: int
    outcomes: int
    blocks: int  # stretches of time that the intervals take as independent
    folds: list[Fold]
    scores: dict[str, Scores]  # of "model", "fp32" and each baseline
    skill: dict[str, Skill]  # against each baseline
    int8_against_fp32: Skill | None
    calibration: Calibration
    timeline: Timeline
    fans: list[Fan]  # the last scored forecast of the first few series
    worst: Fan | None  # the forecast with the largest loss
    importance: list[dict[str, Any]]  # kind, input, weight
    attention: list[dict[str, Any]]  # lag, weight
    version: str = __version__

    def __repr__(self) -> str:
        return self.verdict

    def to_dict(self) -> dict[str, Any]:
        """The figures as plain dicts and lists. One that is undefined is None."""
        return orjson.loads(orjson.dumps(self))

    def save_json(self, path: PathLike) -> None:
        """Write the figures as JSON."""
        with atomic(path) as partial:
            partial.write_bytes(orjson.dumps(self, option=orjson.OPT_INDENT_2))

    def save_html(self, path: PathLike) -> None:
        """Write the report: one page that needs no other file and no network."""
        page = render(self)
        with atomic(path) as partial:
            partial.write_text(page, encoding="utf-8")


def summarize(spans: Sequence[Span], notes: Sequence[str] = ()) -> Backtest:
    """Pools the spans of a backtest, in order of time. The last one's model is the one explained."""
    ledger, latest = merge([span.ledger for span in spans]), spans[-1]
    levels, horizon = latest.levels, ledger.scored.shape[1]
    blocks = time_blocks(ledger.origins["origin"].to_numpy(), horizon)
    scores = {name: score(ledger, name, levels) for name in ledger.totals}
    skills = {name: compare(ledger, name, blocks) for name in ledger.totals if name != MODEL}
    precision = skills.pop(FP32, None)
    skills = dict(sorted(skills.items(), key=lambda item: scores[item[0]].pinball))
    strongest = next(iter(skills))
    coverage = calibration(ledger, levels, blocks, latest.target, latest.interval)
    findings = judge(skills, strongest, coverage, latest.target, latest.inputs)
    return Backtest(
        verdict=str(findings),
        findings=findings,
        notes=list(dict.fromkeys([*notes, *(note for span in spans for note in span.notes)])),
        target=latest.target,
        units=unit_name(latest.target),
        interval=format_interval(latest.interval),
        levels=levels.tolist(),
        horizon=horizon,
        series=ledger.origins["series"].unique(maintain_order=True).to_list(),
        origins=len(ledger.origins),
        outcomes=int(ledger.scored.sum()),
        blocks=int(blocks.max()) + 1,
        folds=[_fold(span, strongest) for span in spans],
        scores=scores,
        skill=skills,
        int8_against_fp32=precision,
        calibration=coverage,
        timeline=_timeline(ledger, levels),
        fans=list(latest.gallery.latest.values()),
        worst=max((span.gallery for span in spans), key=lambda gallery: gallery.worst_loss).worst,
        importance=latest.importance,
        attention=latest.attention,
    )


def _fold(span: Span, strongest: str) -> Fold:
    origin, losses = span.ledger.origins["origin"].to_numpy(), span.ledger.losses
    skill = 1 - ratio(float(losses[MODEL].sum()), float(losses[strongest].sum()))
    until, first, last = map(format_time, (span.until, origin.min(), origin.max()))
    return Fold(span.checksum, until, first, last, len(origin), float(skill))


def _timeline(ledger: Ledger, levels: np.ndarray) -> Timeline:
    blocks = time_blocks(ledger.origins["origin"].to_numpy(), horizon=1)
    stretch = blocks // (blocks.max() // _TIMELINE_POINTS + 1)
    end = ledger.origins.group_by(pl.Series("stretch", stretch)).agg(pl.col("origin").max())["origin"].sort()
    outcomes = np.bincount(stretch, ledger.scored.sum(1))
    inside = ledger.ranks.inside(*band(levels)).sum(1, where=ledger.scored, dtype=float)
    return Timeline(
        end=[format_time(stamp) for stamp in end],
        outcomes=outcomes.astype(int).tolist(),
        coverage=ratio(np.bincount(stretch, inside), outcomes).tolist(),
        loss={loss.name: np.bincount(stretch, loss.to_numpy()).tolist() for loss in ledger.losses},
    )
