"""The time zone that stamps carry, by its name or by their offsets from UTC."""

from collections.abc import Collection, Iterable, Iterator
from datetime import datetime, timedelta
from itertools import chain
from zoneinfo import ZoneInfo, available_timezones

import polars as pl

from tickcast.data.options import HOUR, SECOND
from tickcast.data.report import Report

# Many zones agree over any span of data. These are tried first, so that -05:00 in January is New York.
_MARKET_ZONES = (
    *("America/New_York", "America/Chicago", "America/Los_Angeles", "Europe/London", "Europe/Berlin"),
    *("Europe/Athens", "Asia/Kolkata", "Asia/Shanghai", "Asia/Tokyo", "Australia/Sydney"),
)
_SAMPLES = 64


def sample_offsets(instants: pl.Series, offsets: pl.Series) -> set[tuple[int, int]]:
    """Some instants with their offsets, in nanoseconds: a spread of them, and one of each offset."""
    pairs = pl.DataFrame({"instant": instants.cast(pl.Int64), "offset": offsets}).drop_nulls()
    spread = pairs.gather_every(1 + pairs.height // _SAMPLES)
    return {*spread.rows(), *pairs.filter(pl.col("offset").is_first_distinct()).rows()}


def matching_zone(offsets: Collection[tuple[int, int]], named: Iterable[str] = ()) -> str | None:
    """A zone that has each of these offsets at its instant, if there is one."""

    def matches(name: str) -> bool:
        zone = ZoneInfo(name)
        return all(
            datetime.fromtimestamp(instant // SECOND, zone).utcoffset() == timedelta(seconds=offset // SECOND)
            for instant, offset in offsets
        )

    return next(filter(matches, chain(sorted(named), _MARKET_ZONES, _other_zones())), None)


def carried_zone(report: Report) -> str | None:
    """The zone of the stamps that were read. Where none fits them all, the offset whose days end last."""
    if not report.offsets:
        return next(iter(report.zones), None)
    hours = max(-12, min(14, min(offset for _, offset in report.offsets) // HOUR))
    # These names have the opposite sign.
    return matching_zone(report.offsets, report.zones) or f"Etc/GMT{-hours:+}"


def _other_zones() -> Iterator[str]:
    regional = (name for name in available_timezones() if "/" in name)
    yield from sorted(regional, key=lambda name: (not name.startswith("Etc/GMT"), name))
