"""A tick backtest's findings in plain sentences."""

from collections.abc import Sequence

import numpy as np

from tickcast.evaluation.score_table import MODEL
from tickcast.evaluation.skill import LABELS
from tickcast.evaluation.ticks.fold import REFERENCE
from tickcast.evaluation.ticks.horizon import Horizon
from tickcast.evaluation.verdict import listing

MISCALIBRATION = 0.02  # the most that counts as calibrated
NO_PROFIT = "A forecast of the mid is not a profit after the spread and the queue."
_USUAL = ("activity", "imbalance")
_SUSPICIOUS_R_SQUARED = 0.5


def judge(horizons: Sequence[Horizon]) -> tuple[str, list[str]]:
    """The standing, and sentences that start with the headline. To beat takes an interval above 0."""
    standing, headline = _headline(horizons)
    skills = listing([f"{h.skill[REFERENCE].value:+z.1%} at {h.name}" for h in horizons])
    findings = [headline, f"Its skill against the activity baseline is {skills}."]
    for rival in ("lightgbm", "yours"):
        if rival in horizons[0].skill:
            margins = [f"{h.skill[rival].value:+z.2%} at {h.name} ({_call(h, rival)})" for h in horizons]
            findings[-1] += f" Against {LABELS[rival]} it is {listing(margins)}."
    if leaky := [h.name for h in horizons if h.r_squared[MODEL].low > _SUSPICIOUS_R_SQUARED]:
        findings[-1] += (
            f" An R² over {_SUSPICIOUS_R_SQUARED:.0%}, as at {listing(leaky)}, usually means flickering "
            "quotes or a leak: check the data's stamps."
        )
    worst = max(horizons, key=lambda h: h.miscalibration)
    off = f"{100 * worst.miscalibration:.1f} points"
    findings.append(
        f"No quantile is off its level by more than {off}."
        if worst.miscalibration <= MISCALIBRATION
        else f"Calibration is off: at {worst.name}, a quantile misses its level by {off}."
    )
    first = horizons[0]
    findings.append(
        f"Acted on {first.late[-1].delay} late, the {first.name} forecast has a skill of "
        f"{first.late[-1].skill.value:+z.1%}. {NO_PROFIT}"
    )
    return standing, findings


def _call(horizon: Horizon, rival: str) -> str:
    gain = horizon.skill[rival]
    return "better" if gain.low > 0 else "worse" if gain.high < 0 else "within noise"


def _headline(horizons: Sequence[Horizon]) -> tuple[str, str]:
    if all(np.isnan(h.skill[REFERENCE].low) for h in horizons):
        return "unknown", "The test cannot tell whether the model beats the baselines."
    if worse := [h.name for h in horizons if any(_call(h, name) == "worse" for name in _USUAL)]:
        return "worse", f"The model is worse than a usual baseline at {listing(worse)}."
    beaten = [h.name for h in horizons if all(_call(h, name) == "better" for name in _USUAL)]
    if not beaten:
        return "no better", "The model is no better than the usual baselines."
    if len(beaten) < len(horizons):
        return "mixed", f"The model beats the usual baselines at {listing(beaten)} only."
    if all(_call(h, name) == "better" for h in horizons for name in h.skill):
        return "better", "The model beats every baseline at every horizon."
    return "mixed", "The model beats the usual baselines at every horizon."
