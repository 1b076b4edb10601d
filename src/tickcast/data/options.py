"""How to read data, and how intervals and times are spelled. No heavy imports."""

import io
import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from numbers import Integral
from typing import cast
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from tickcast.config import option
from tickcast.errors import ConfigError

SECOND = 1_000_000_000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
WEEK = 7 * DAY
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MAX_TIME = (1 << 63) - 1
# A panel's rows may be numbered rather than dated. Step n then goes through the code as n nanoseconds.
MAX_STEP = 10_000_000
STEP_PREFIX = "step "  # before a step number in a message
TICK = "tick"  # the interval of data that is not made into bars
# What `columns` can name. The stamps and the series have options of their own.
ROLES = (
    *("open", "high", "low", "close", "adjusted", "volume", "contract"),
    *("price", "size", "side", "bid", "ask", "bid_size", "ask_size"),
)

_UNITS = {"w": WEEK, "d": DAY, "h": HOUR, "m": MINUTE, "s": SECOND, "ms": SECOND // 1000}
_UNIT_NAMES = {"min": "m", "minute": "m", "sec": "s", "second": "s", "hour": "h", "day": "d", "week": "w"}


@dataclass(frozen=True)
class ReadOptions:
    """Everything that steers reading. Each field is a keyword of `read` and a command-line option."""

    interval: str | None = option(None, "Bar size, such as 30s, 5m or 1d, or tick. Default: the data's.")
    tz: str | None = option(None, "Zone of stamps that name none, such as America/Chicago. Default: UTC.")
    dayfirst: bool | None = option(None, "Whether 01/02/2024 is 1 February, where the file does not show.")
    decimal: str | None = option(None, "The decimal mark, . or , where the file does not show.")
    keep: str | None = option(None, "Which of conflicting rows for one stamp to keep: first or last.")
    repeated_hour: str | None = option(None, "Which hour a stamp is in as clocks go back: first or last.")
    time: str | None = option(
        None, "The column of stamps, or DATE,TIME or its parts. Default: found by name."
    )
    series: str | None = option(None, "The column, or A,B, that names each series. Default: found by name.")
    name: str | None = option(None, "The series of data with no such column. Default: the file's name.")
    only: tuple[str, ...] = option((), "The series to keep, such as NQ. Default: all.")
    static: tuple[str, ...] = option((), "Input columns that are fixed for each series.")
    known: tuple[str, ...] = option((), "Input columns that are known ahead of time.")
    observed: tuple[str, ...] = option((), "Input columns that are known up to the origin.")
    categorical: tuple[str, ...] = option((), "Input columns whose numbers are labels, such as a store's id.")
    columns: tuple[str, ...] = option((), "Columns by role, such as close=PX_LAST. Default: found by name.")
    stamps: str | None = option(None, "Whether a stamp is its bar's open or close. Default: open.")
    encoding: str | None = option(None, "The encoding of text files, such as gbk. Default: detected.")

    def __post_init__(self) -> None:
        if isinstance(given := cast(object, self.columns), Mapping):
            object.__setattr__(self, "columns", [f"{role}={name}" for role, name in given.items()])
        for role in ("only", "static", "known", "observed", "categorical", "columns"):
            object.__setattr__(self, role, _names(role, getattr(self, role)))
        for role in ("time", "series"):
            object.__setattr__(self, role, ",".join(_names(role, getattr(self, role))) or None)
        for name, kind in (("name", str), ("interval", str), ("dayfirst", bool)):
            if not isinstance(value := getattr(self, name), kind | None):
                raise ConfigError(f"{name} must be a {kind.__name__}, not {value!r}")
        if stray := [column for column in self.categorical if column not in self.input_columns]:
            raise ConfigError(f"categorical column {stray[0]!r} must also be static, known or observed")
        for column in self.input_columns:
            if self.input_columns.count(column) > 1:
                raise ConfigError(f"column {column!r} is named twice in static, known and observed")
        _check_roles(self.columns)
        ends, edges = ("first", "last"), ("open", "close")
        for name, choices in {
            "decimal": (".", ","),
            "keep": ends,
            "repeated_hour": ends,
            "stamps": edges,
        }.items():
            if (value := getattr(self, name)) not in (None, *choices):
                raise ConfigError(f"{name} must be {choices[0]!r} or {choices[1]!r}, not {value!r}")
        if self.interval is not None and not self.ticks:
            parse_interval(self.interval)
        if self.tz is not None:
            try:
                ZoneInfo(self.tz)
            except ZoneInfoNotFoundError, ValueError, OSError, TypeError:
                raise ConfigError(f"unknown time zone {self.tz!r}; use a name like America/Chicago") from None
        if self.encoding is not None:
            try:
                io.TextIOWrapper(io.BytesIO(), self.encoding)
            except LookupError, TypeError, ValueError:
                raise ConfigError(f"unknown encoding {self.encoding!r}; use a name like cp1251") from None

    @property
    def roles(self) -> dict[str, str]:
        """The column that `columns` names for each role. A trade's size is its volume."""
        pairs = (pair.partition("=")[::2] for pair in self.columns)
        return {"volume" if role == "size" else role: name for role, name in pairs}

    @property
    def input_columns(self) -> tuple[str, ...]:
        """The user's input columns: static, then known, then observed."""
        return (*self.static, *self.known, *self.observed)

    def keeps(self, series: str) -> bool:
        """Whether `only` lets a series through. A panel's group stands for each of its targets."""
        return not self.only or series in self.only or series.rpartition("/")[0] in self.only

    @property
    def ticks(self) -> bool:
        """Whether each event is a row, and no bars are made."""
        return self.interval == TICK

    @property
    def interval_ns(self) -> int | None:
        """The bar size that was asked for, in nanoseconds."""
        return None if self.interval is None or self.ticks else parse_interval(self.interval)


def _names(role: str, given: object) -> tuple[str, ...]:
    names = () if given is None else given if isinstance(given, list | tuple) else (given,)
    if not all(isinstance(name, str) for name in names):
        raise ConfigError(f"{role} must be a name or a list of them, not {given!r}")
    return tuple(names)


def _check_roles(pairs: tuple[str, ...]) -> None:
    roles = [pair.partition("=")[0] for pair in pairs]
    for role, pair in zip(roles, pairs, strict=True):
        if role in ("time", "series"):
            raise ConfigError(f"the column of {role} has an option of its own: give --{role} ({role}=)")
        if role not in ROLES or not pair.partition("=")[2]:
            raise ConfigError(f"columns are ROLE=NAME, not {pair!r}; the roles are {', '.join(ROLES)}")
        if roles.count(role) > 1:
            raise ConfigError(f"columns names the {role} twice")


def parse_interval(text: str) -> int:
    """Nanoseconds in an interval such as `30s`, `5m`, `5min`, `1h`, `1d` or `1w`."""
    match = re.fullmatch(r"(\d{1,9}) ?([a-zA-Z]+)", str(text).strip())
    # A capital M is a month to pandas and to most exchanges: it must not pass for a minute.
    if match and match[2] != "M":
        word = match[2].lower()
        count = int(match[1]) * _UNITS.get(_UNIT_NAMES.get(word.removesuffix("s"), word), 0)
        if 0 < count <= 366 * DAY:
            return count
    raise ConfigError(f"interval must be like 30s, 5m, 1h, 1d or 1w, and at most 366d, not {text!r}")


def format_interval(nanoseconds: int) -> str:
    """An interval in its largest whole unit, as `parse_interval` reads it."""
    whole = (f"{nanoseconds // size}{unit}" for unit, size in _UNITS.items() if nanoseconds % size == 0)
    return next(
        whole, f"{nanoseconds} step{'s' * (nanoseconds != 1)}" if is_step(nanoseconds) else f"{nanoseconds}ns"
    )


def parse_moment(value: object) -> datetime:
    """A date, a time, or either as ISO 8601 text. A bare date is 00:00, and a naive time is UTC."""
    try:
        moment = value if isinstance(value, datetime) else datetime.fromisoformat(str(value).strip())
        moment.utcoffset()  # raises for pandas' NaT
    except ValueError, TypeError:
        raise ConfigError(f"{value!r} is not a time like 2025-04-01 or 2025-04-01T13:30:00Z") from None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def parse_time(value: str | date | int) -> int:
    """Nanoseconds since 1970 UTC, of a whole number of them or of what `parse_moment` takes."""
    if isinstance(value, Integral) and not isinstance(value, bool):
        nanoseconds = int(value)
    else:
        nanoseconds = (parse_moment(value) - EPOCH) // timedelta(microseconds=1) * 1000
    if abs(nanoseconds) > MAX_TIME:
        raise ConfigError(f"{value!r} is outside the years 1678 to 2261")
    return nanoseconds


def is_step(time: int) -> bool:
    """Whether `time` is a step number. No real data lies within a hundredth of a second of 1970."""
    return abs(time) <= MAX_STEP


def format_time(nanoseconds: int) -> str:
    """A stamp in UTC for a message, as `parse_time` reads it."""
    if is_step(nanoseconds):
        return f"{STEP_PREFIX}{nanoseconds}"
    moment = EPOCH + timedelta(microseconds=int(nanoseconds) // 1000)
    return moment.replace(tzinfo=None).isoformat(" ").removesuffix(" 00:00:00")
