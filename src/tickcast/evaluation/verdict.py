"""A backtest's findings in plain sentences."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tickcast.evaluation.coverage import Calibration, Group
from tickcast.evaluation.scores import percent
from tickcast.evaluation.skill import LABELS, Skill

_SUSPICIOUS_SKILL = 0.03
_SUSPICIOUS_ALONE = 0.05  # with no input of the user's; a coarse tick can give a few percent
_NAMED_GROUPS = 12


@dataclass(frozen=True)
class Verdict:
    """What a backtest found."""

    standing: str  # better, no better, worse, or unknown: against the strongest baseline
    strongest: str  # the baseline with the least loss
    calibrated: bool  # no group's coverage fails
    headline: str
    skill: str
    coverage: str

    def __str__(self) -> str:
        return f"{self.headline} {self.skill} {self.coverage}"


def judge(
    skills: dict[str, Skill],
    strongest: str,
    calibration: Calibration,
    target: str,
    inputs: Sequence[str] = (),
) -> Verdict:
    """The model is better only if its 95% interval of skill is above zero against every baseline.

    `inputs` are the user's own columns.
    """
    best = skills[strongest]
    beaten = [LABELS[name] for name, skill in skills.items() if skill.low > 0]
    rivals = [LABELS[name] for name, skill in skills.items() if not skill.low > 0]
    detail = _margin(best, LABELS[strongest])
    if np.isnan(best.low):
        standing, headline = "unknown", "The test cannot tell whether the model beats the baseline."
    elif not rivals:
        standing, headline = "better", "The model beats every baseline."
    else:
        standing = "worse" if best.high < 0 else "no better"
        headline = "The model is no better than the baseline" + (": it is worse." if best.high < 0 else ".")
        if beaten:
            headline = headline.replace("baseline", f"baseline ({_listing(rivals)})")
            detail += f" It beats {_listing(beaten)}, but not {_listing(rivals, 'or')}."
    if target == "price":
        detail += _leak(skills, inputs)
    failing = [group for group in calibration.groups if group.fails]
    coverage = _coverage(calibration, failing, tested=standing != "unknown")
    return Verdict(standing, strongest, not failing, headline, detail, coverage)


def _leak(skills: dict[str, Skill], inputs: Sequence[str]) -> str:
    """LightGBM gets the model's inputs and so shares its leaks. Only the other baselines can show one."""
    name = min(skills.keys() - {"lightgbm", "yours"}, key=lambda name: skills[name].skill)
    gain = skills[name]
    if not (gain.skill > (_SUSPICIOUS_SKILL if inputs else _SUSPICIOUS_ALONE) and gain.low > 0):
        return ""
    check = (
        f"when {_listing(list(inputs))} was known" if inputs else "that the prices are not smoothed or stale"
    )
    return f" A gain of {gain.skill:.1%} over {LABELS[name]} on returns usually means a leak: check {check}."


def _listing(items: list[str], word: str = "and") -> str:
    return f" {word} ".join(filter(None, [", ".join(items[:-1]), items[-1]]))


def _margin(skill: Skill, label: str) -> str:
    if np.isnan(skill.skill):
        return f"The strongest baseline, {label}, has no loss at all."
    side = "below" if skill.skill >= 0 else "above"
    margin = f"Its pinball loss is {abs(skill.skill):.2%} {side} that of the strongest baseline, {label}"
    if np.isnan(skill.low):
        return f"{margin}, but the span is too short to put an interval on that."
    return f"{margin} (95% interval of the gain: {skill.low:+.2%} to {skill.high:+.2%})."


def _coverage(calibration: Calibration, failing: list[Group], tested: bool) -> str:
    low, high = calibration.band
    overall = calibration.groups[0]
    if low < high:
        text = f"The {percent(high - low)} band held {overall.coverage:.1%} of outcomes."
    else:
        text = f"{calibration.below[0]:.1%} of outcomes were below the {percent(low)} quantile."
    if calibration.stops:
        levels = _listing([percent(stop.promised) for stop in calibration.stops])
        touched = _listing([f"{stop.touched:.2%}" for stop in calibration.stops])
        text += f" The {levels} stop levels were touched {touched} of the time."
    if not failing:
        return f"{text} No group's coverage fails." if tested else text
    named = [_failure(group) for group in failing[:_NAMED_GROUPS]]
    if len(failing) > len(named):
        named.append(f"{len(failing) - len(named):,} more groups")
    return f"{text} Coverage fails for: {'; '.join(named)}."


def _failure(group: Group) -> str:
    tail = max((tail for tail in group.tails if tail.fails), key=lambda tail: abs(tail.rate - tail.promised))
    side = "below" if tail.level <= 0.5 else "above"
    return f"{group.name} ({tail.rate:.1%} of outcomes were {side} the {percent(tail.level)} quantile)"
