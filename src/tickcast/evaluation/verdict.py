"""A backtest's findings in plain sentences."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tickcast.evaluation.coverage import Breaches, Calibration, Group
from tickcast.evaluation.scores import percent
from tickcast.evaluation.skill import LABELS, Skill

_SUSPICIOUS_SKILL = 0.03
_SUSPICIOUS_ALONE = 0.05  # with no input of the user's; a coarse tick can give a few percent
_NAMED_GROUPS = 12
_NAMED_RIVALS = 2


@dataclass(frozen=True)
class Verdict:
    """What a backtest found."""

    standing: str  # against the baselines: better, tied (with LightGBM alone), no better, worse, or unknown
    strongest: str  # the baseline with the least loss
    calibrated: bool | None  # None where there is too little data to tell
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
    elif beaten and rivals == [
        LABELS["lightgbm"]
    ]:  # it has the model's inputs and scale, so it is no usual model
        standing = "worse" if skills["lightgbm"].high < 0 else "tied"
        outcome = "but loses to" if standing == "worse" else "and ties"
        headline = f"The model beats every usual baseline, {outcome} LightGBM on the model's own inputs."
        detail += f" It beats {listing(beaten)}."
    else:
        standing = "worse" if best.high < 0 else "no better"
        headline = "The model is no better than the baseline" + (": it is worse." if best.high < 0 else ".")
        if beaten:
            named = f"baseline ({listing(rivals)})" if len(rivals) <= _NAMED_RIVALS else "strongest baseline"
            headline = headline.replace("baseline", named)
            detail += f" It beats {listing(beaten)}, but not {listing(rivals, 'or')}."
    if target == "price":
        detail += _leak(skills, inputs)
    calibrated, faults = _faults(calibration)
    return Verdict(standing, strongest, calibrated, headline, detail, f"{_coverage(calibration)} {faults}")


def _leak(skills: dict[str, Skill], inputs: Sequence[str]) -> str:
    """LightGBM gets the model's inputs and so shares its leaks. Only the other baselines can show one."""
    name = min(skills.keys() - {"lightgbm", "yours"}, key=lambda name: skills[name].skill)
    gain = skills[name]
    if not (gain.skill > (_SUSPICIOUS_SKILL if inputs else _SUSPICIOUS_ALONE) and gain.low > 0):
        return ""
    check = (
        f"when {listing(list(inputs))} was known" if inputs else "that the prices are not smoothed or stale"
    )
    return f" A gain of {gain.skill:.1%} over {LABELS[name]} on returns usually means a leak: check {check}."


def listing(items: list[str], word: str = "and") -> str:
    """The items as a sentence lists them."""
    return f" {word} ".join(filter(None, [", ".join(items[:-1]), items[-1]]))


def _margin(skill: Skill, label: str) -> str:
    if np.isnan(skill.skill):
        return f"The strongest baseline, {label}, has no loss at all."
    side = "below" if skill.skill >= 0 else "above"
    margin = f"Its pinball loss is {abs(skill.skill):.2%} {side} that of the strongest baseline, {label}"
    if np.isnan(skill.low):
        return f"{margin}, but the span is too short to put an interval on that."
    return f"{margin} (95% interval of the gain: {skill.low:+.2%} to {skill.high:+.2%})."


def _coverage(calibration: Calibration) -> str:
    low, high = calibration.band
    overall = calibration.groups[0]
    if low < high:
        text = f"The {percent(high - low)} band held {overall.coverage:.1%} of outcomes."
    else:
        text = f"{calibration.below[0]:.1%} of outcomes were below the {percent(low)} quantile."
    if calibration.stops:
        levels = listing([percent(stop.promised) for stop in calibration.stops])
        touched = listing([f"{stop.touched:.2%}" for stop in calibration.stops])
        text += f" The {levels} stop levels were touched {touched} of the time."
    return text


def _faults(calibration: Calibration) -> tuple[bool | None, str]:
    """Calibrated takes evidence: that no tail fails is not enough where none could have."""
    groups = calibration.groups
    failing = [_miss(group) for group in groups if group.fails]
    failing += [_breach(test) for test in calibration.breaches if test.fails]
    doubtful = [_miss(group) for group in groups if not group.fails and any(t.doubtful for t in group.tails)]
    doubts = f"There is too little data to tell whether these misses would last: {_some(doubtful)}."
    if failing:
        return False, f"Coverage fails for: {_some(failing)}." + f" {doubts}" * bool(doubtful)
    if doubtful:
        return None, doubts
    if not groups[0].passes:
        return None, "There is too little data to tell whether the tails are calibrated."
    untested = sum(not group.passes for group in groups)
    caveat = f", though {untested:,} of the {len(groups):,} have too little data to tell" * bool(untested)
    return True, f"No group's coverage fails{caveat}."


def _some(items: list[str]) -> str:
    rest = len(items) - _NAMED_GROUPS
    return "; ".join(items[:_NAMED_GROUPS]) + f"; {rest:,} more" * (rest > 0)


def _past(rate: float, level: float) -> str:
    return f"{rate:.1%} of outcomes were {'below' if level <= 0.5 else 'above'} the {percent(level)} quantile"


def _miss(group: Group) -> str:
    missed = (tail for tail in group.tails if (tail.fails if group.fails else tail.doubtful))
    tail = max(missed, key=lambda tail: abs(tail.rate - tail.promised))
    return f"{group.name} ({_past(tail.rate, tail.level)})"


def _breach(test: Breaches) -> str:
    evidence = f"{_past(test.rate, test.level)}, Kupiec p {test.kupiec.p_value:.0e}"
    return f"{test.series} at step {test.step} ({evidence})"
