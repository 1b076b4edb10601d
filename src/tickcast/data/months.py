"""Bars that fall on set days of the month: month ends, business months, half-months, third Fridays."""

from dataclasses import dataclass
from itertools import product

import numpy as np

from tickcast.compiled.struct import I32, I64

LAST_DAY = 31
# Sets of weekdays, a bit for each from Monday.
ANY_DAY, BUSINESS_DAYS = 0b1111111, 0b0011111
EPOCH_WEEKDAY = 3  # 1970 began on a Thursday
_EXAMINED = 2000  # distinct dates


@dataclass(frozen=True)
class MonthRule:
    """On which days of a month the stamps fall. A date that is not a working day rolls within its month."""

    days: tuple[int, ...]  # rising; `LAST_DAY` is the end of any month
    weekdays: int = ANY_DAY
    roll: int = 1  # to the following working day, or -1 to the preceding one
    first: int = 0  # for quarters and years: a month that has a stamp, with January as 0

    @property
    def valid(self) -> bool:
        """Whether compiled code can follow this rule."""
        return (
            all(type(n) is int for n in (*self.days, self.weekdays, self.roll, self.first))
            and len(self.days) > 0
            and list(self.days) == sorted(set(self.days) & set(range(1, LAST_DAY + 1)))
            and 0 < self.weekdays <= ANY_DAY
            and self.roll in (-1, 1)
            and 0 <= self.first < 12
        )

    def dates(self, months: I64, closed: I64) -> I64:
        """[month, day of `days`]: the stamps' dates. Months and dates count from 1970."""
        start, stop = (first_day(months + n)[..., None] for n in (0, 1))
        rolled = np.busday_offset(
            np.minimum(start + self.days, stop).astype("datetime64[D]") - np.timedelta64(1, "D"),
            0,
            "modifiedfollowing" if self.roll > 0 else "modifiedpreceding",
            [self.weekdays >> day & 1 for day in range(7)],
            closed.astype("datetime64[D]"),
        )
        return rolled.astype(np.int64)

    def holds(self, dates: I64, closed: I64) -> np.ndarray:
        """Which of `dates` are on one of the rule's days."""
        return (self.dates(month_of(dates), closed) == dates[:, None]).any(1)


def month_of(dates: I64) -> I64:
    """The month of each date."""
    return np.asarray(dates).astype("datetime64[D]").astype("datetime64[M]").astype(np.int64)


def first_day(months: I64) -> I64:
    """The date that each month starts on."""
    return np.asarray(months).astype("datetime64[M]").astype("datetime64[D]").astype(np.int64)


def closed_days(holidays: I32 | I64) -> I64:
    """The dates in a table of whole-day holidays."""
    return holidays[:, 0].astype(np.int64) // (24 * 60)


def fit_month_rule(dates: I64, per_month: int, closed: I64) -> tuple[MonthRule, float]:
    """The plainest rule of `per_month` days that holds the most of `dates`, and the share that it holds."""
    dates, counts = (values[-_EXAMINED:] for values in np.unique(dates, return_counts=True))
    months, weekday = month_of(dates), int(np.bincount((dates + EPOCH_WEEKDAY) % 7, counts).argmax())
    order = (1, LAST_DAY, 15, *range(2, 15), *range(16, LAST_DAY))  # a tie goes to the likelier day
    ways = [(ANY_DAY, 1), *product((BUSINESS_DAYS, 1 << weekday), (1, -1))]
    best = MonthRule((1,)), 0.0
    for weekdays, roll in ways:
        hits = MonthRule(order, weekdays, roll).dates(months, closed[: len(closed) * (weekdays != ANY_DAY)])
        hits, days, left = hits == dates[:, None], set(), counts
        for _ in range(per_month):
            day = int((left @ hits).argmax())
            days.add(order[day])
            left = left * ~hits[:, day]
        if (share := 1 - left.sum() / counts.sum()) > best[1]:
            first = int(np.bincount(months % 12, counts).argmax())
            best = MonthRule(tuple(sorted(days)), weekdays, roll, first), float(share)
    return best
