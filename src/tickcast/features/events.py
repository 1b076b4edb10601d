"""A model's calendar of events, and what each kind of event does to each of its series."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from tickcast.compiled.struct import F32, F64, I64
from tickcast.data.events import read_events, us_releases
from tickcast.data.options import DAY, MAX_TIME, format_time
from tickcast.data.schedule import FIRST_TIME, LAST_TIME
from tickcast.data.symbols import root
from tickcast.errors import ConfigError, DataError, ModelError, TickcastWarning, listed
from tickcast.features.releases import JUMP_PHASES, PHASES, Releases
from tickcast.files import Tensors, checked, prefixed

NONE, US = "none", "us"  # words among the sources of events
MAX_KINDS = 64
MAX_EVENTS = 1_000_000
EVERY_SERIES, US_MARKETS = 0, -1  # whom an event is for, if not the series with that code

# Variance and volume by phase, until a fit has seen some: between NQ's of 2015-18 and ES's of 2024-25.
PRIORS = {
    "cpi": ((180, 120, 40, 50, 30, 30, 60), (1.5, 4.5, 9, 16, 10, 10, 20)),
    "ppi": ((24, 16, 12, 15, 10, 6, 10), (0.8, 2.2, 3, 5, 4, 2, 10)),
    "payrolls": ((130, 90, 70, 75, 40, 35, 90), (2, 7, 14, 26, 15, 14, 50)),
    "fomc": ((150, 100, 120, 200, 145, 350, 500), (3, 8, 30, 70, 50, 130, 220)),
}
_OTHER_PRIOR = (36, 24, 20, 25, 15, 15, 20), (1, 3, 5, 10, 6, 6, 12)

# Past the end of a kind's dates.
_USUAL_ZONES = ("America/New_York", "UTC", "Europe/London", "Australia/Sydney")  # each daylight-saving rule
_HABIT = 60  # the last dates, which show a kind's habits
_LEAST_DATES = 4
_POSSIBLE_DAYS = 3653
_MOVED = 0.1  # the share of releases that may leave their usual days, as in a government shutdown
_LEAST_SHARE = 0.01
_CAUTION = 2.5  # a day's share of a release's effect, per unit of its chance of having one


class Dates(NamedTuple):
    """Events in order of time, and then of kind."""

    time: I64
    kind: I64  # places in `Events.kinds`
    scope: I64  # a series' code, `EVERY_SERIES` or `US_MARKETS`


class Possible(NamedTuple):
    """The times at which a kind may have a release after its last date, and the share of one to allow for."""

    kind: int
    last: int
    time: I64
    weight: F64


_NO_DATES = Dates(*np.zeros((3, 0), np.int64))


@dataclass(frozen=True, eq=False)
class Events:
    """Arrays by code have a row for unknown series first."""

    kinds: tuple[str, ...] = ()  # those with fitted effects come first
    effects: F32 = field(default_factory=lambda: np.zeros((0, 0, 2, PHASES), np.float32))  # [code, kind, ...]
    dates: Dates = _NO_DATES
    us: tuple[int, ...] = ()  # the codes of US markets
    _possible: dict[bytes, Possible | None] = field(default_factory=dict, init=False)
    _tables: dict[tuple[int, bool], dict[str, Any]] = field(default_factory=dict, init=False)

    @classmethod
    def of(
        cls, sources: Any, series: Sequence[str], us: Sequence[bool], zone: str | None, *, daily: bool
    ) -> Events:
        """The shipped releases for the codes that are `us` markets, and then `sources`, with no fit yet."""
        events = cls(us=tuple(np.flatnonzero(us).tolist()))
        if events.us:
            events = events._merged(us_releases().with_columns(scope=US_MARKETS))
        return events.renewed(sources, series, zone, daily=daily)

    def renewed(self, sources: Any, series: Sequence[str], zone: str | None, *, daily: bool) -> Events:
        """With the dates of each of `sources` in turn: a file, a frame, `us`, or `none` to drop the rest."""
        events = self
        for source in sources if isinstance(sources, list | tuple) else [sources]:
            word = source.lower() if isinstance(source, str) else None
            if word == NONE:
                events = events.without_dates()
            else:
                table = us_releases() if word == US else read_events(source, zone, daily=daily)
                events = events._merged(_scoped(table, series, source))
        return events

    def without_dates(self) -> Events:
        """Only what was fitted."""
        return replace(self, kinds=self.kinds[: self.effects.shape[1]], dates=_NO_DATES)

    def _merged(self, table: pl.DataFrame) -> Events:
        """New dates replace the old ones of their kind that lie among them, since releases get moved."""
        kinds = tuple(dict.fromkeys([*self.kinds, *table["event"].unique(maintain_order=True)]))
        if len(kinds) > MAX_KINDS or len(table) + len(self.dates.time) > MAX_EVENTS:
            raise ConfigError(
                f"a calendar may have {MAX_EVENTS:,} events of {MAX_KINDS} kinds, and this one has "
                f"{len(table):,} of {len(kinds):,}. Give events of one kind one name, with no date in it"
            )
        new = table.select("time", kind=pl.col("event").cast(pl.Enum(kinds)).to_physical(), scope="scope")
        new, whom = new.cast(pl.Int64), pl.col("scope").clip(EVERY_SERIES).alias("whom")
        spans = new.group_by("kind", whom).agg(first=pl.min("time"), last=pl.max("time"))
        old = pl.DataFrame(self.dates._asdict()).with_columns(whom).join(spans, ["kind", "whom"], "left")
        kept = old.filter(~pl.col("time").is_between("first", "last").fill_null(False))
        merged = pl.concat([kept.select(new.columns), new]).unique().sort(new.columns)
        return replace(self, kinds=kinds, dates=Dates(*(column.to_numpy() for column in merged)))

    def listed(self, code: int) -> tuple[I64, I64]:
        """The times and kinds of a series' events."""
        time, kind, scope = self.dates
        own = (scope == EVERY_SERIES) | (scope == code) | ((scope == US_MARKETS) & (code in self.us))
        time, kind = time[own], kind[own]
        first = (np.diff(time, prepend=0) != 0) | (np.diff(kind, prepend=-1) != 0)  # one may have two scopes
        return time[first], kind[first]

    def possible(self, code: int) -> list[Possible]:
        """What may follow the last date of each of a series' kinds that keeps to a usual time."""
        time, kind = self.listed(code)
        found = []
        for own in np.unique(kind).tolist():
            times = time[kind == own][-_HABIT:]
            if (key := np.r_[own, times].tobytes()) not in self._possible:
                self._possible[key] = _possible(own, times)
            found.append(self._possible[key])
        return [one for one in found if one]

    def effects_of(self, code: int) -> F64:
        """[kind, VARIANCE or VOLUME, phase]: fitted, or else the prior."""
        effects = np.array([PRIORS.get(kind, _OTHER_PRIOR) for kind in self.kinds], np.float64)
        effects = effects.reshape(-1, 2, PHASES)
        if fitted := self.effects.shape[1]:
            effects[:fitted] = self.effects[code]
        return effects

    def releases(self, code: int) -> Releases:
        """A series' releases for compiled code."""
        effects = self.effects_of(code).transpose(0, 2, 1)
        # Of a possible release only the jump is allowed for. After it, the data shows whether there was one.
        jumps = effects * (np.arange(PHASES) < JUMP_PHASES)[:, None]
        effects = np.ascontiguousarray(np.concatenate([effects, jumps]))
        return Releases(**self._table(code), listed=len(self.kinds), effects=effects, first=1)

    def _table(self, code: int) -> dict[str, Any]:
        """Series with no events of their own share one."""
        key = code if code in self.dates.scope else 0, code in self.us
        if key not in self._tables:
            time, kind = self.listed(code)
            parts = [([-MAX_TIME, MAX_TIME], [0, 0], [0.0, 0.0]), (time, kind, np.ones(len(time)))]
            parts += [
                (one.time, np.full(len(one.time), len(self.kinds) + one.kind), one.weight)
                for one in self.possible(code)
            ]
            time, kind, weight = map(np.concatenate, zip(*parts, strict=True))
            order = np.argsort(time, stable=True)
            self._tables[key] = {
                "count": len(time),
                "time": time[order],
                "kind": kind[order],
                "weight": weight[order],
            }
        return self._tables[key]

    @cached_property
    def _ends(self) -> Callable[[int], int]:
        """By code, the first time at which a series may have a release that the calendar lacks."""
        return cache(lambda code: min((int(one.time[0]) for one in self.possible(code)), default=MAX_TIME))

    def warn_if_run_out(self, code: int, time: int) -> bool:
        """Say so, if a series' forecast for `time` lies past the end of a kind's dates."""
        if not self.kinds or time < self._ends(code):
            return False
        ended = (
            f"{self.kinds[one.kind]} ({format_time(one.last // DAY * DAY)})"
            for one in self.possible(code)
            if one.time[0] <= time
        )
        text = (
            f"the calendar of events has run out for {listed(ended)}, so bands at the usual time of those "
            "releases allow for one on each likely day. Give later dates with --events (events=)"
        )
        warnings.warn(text, TickcastWarning, stacklevel=2)
        return True

    def save(self) -> tuple[dict[str, Any], Tensors]:
        """Metadata and tensors for a model file: nothing, with no kinds."""
        if not self.kinds:
            return {}, {}
        tensors = prefixed("events", {"effects": self.effects} | self.dates._asdict())
        return {"events": {"kinds": self.kinds, "us": self.us}}, tensors

    @classmethod
    def load(cls, meta: Mapping[str, Any], tensors: Tensors, codes: int) -> Events:
        """The inverse of `save`, for untrusted input."""
        if "events" not in meta:
            return cls()
        kinds, us = tuple(map(str, meta["events"]["kinds"])), tuple(map(int, meta["events"]["us"]))
        effects = checked(tensors, "events/effects", np.float32, (None, None, 2, PHASES))
        count = len(checked(tensors, "events/time", np.int64, (None,)))
        dates = Dates(*(checked(tensors, f"events/{name}", np.int64, (count,)) for name in Dates._fields))
        if not (
            effects.shape[1] <= len(kinds) <= MAX_KINDS
            and (len(effects) == codes or not effects.shape[1])
            and ((effects >= 0) & (effects < 1e12)).all()
            and ((dates.time >= FIRST_TIME) & (dates.time <= LAST_TIME)).all()
            and (np.diff(dates.time) >= 0).all()
            and ((dates.kind >= 0) & (dates.kind < len(kinds))).all()
        ):
            raise ModelError("its calendar of events is not valid")
        return cls(kinds, effects, dates, us)


NO_EVENTS = Events()


def _scoped(table: pl.DataFrame, series: Sequence[str], source: Any) -> pl.DataFrame:
    """The events of these series or of all, with their `scope`. ES stands for ES.FUT too, and the reverse."""
    codes = {root(name) or name: code for code, name in enumerate(series, 1)}
    codes |= {name: code for code, name in enumerate(series, 1)}
    named = table["series"].drop_nulls().unique().sort()
    scopes = {name: code for name in named if (code := codes.get(name) or codes.get(root(name) or name))}
    table = table.filter(pl.col("series").is_null() | pl.col("series").is_in(list(scopes)))
    if table.is_empty():
        label = source if isinstance(source, str | Path) else "the table"
        raise DataError(f"the events in {label} are for {listed(named)}, and none is for {listed(series)}")
    return table.with_columns(
        scope=pl.col("series").replace_strict(scopes, default=EVERY_SERIES, return_dtype=pl.Int64)
    )


def _possible(kind: int, times: I64) -> Possible | None:
    """A day's chance of a release follows from how often its weekday and its day of the month had one."""
    if len(times) < _LEAST_DATES:
        return None
    utc = pl.Series(times).cast(pl.Datetime("ns", "UTC"))
    clocks = {zone: utc.dt.convert_time_zone(zone) for zone in _USUAL_ZONES}
    zone = max(clocks, key=lambda zone: clocks[zone].dt.time().unique_counts().to_numpy().max())
    past = clocks[zone].dt.replace_time_zone(None)
    hours, counts = np.unique(past.dt.epoch("ns").to_numpy() % DAY, return_counts=True)
    if 2 * counts.max() < len(times):
        return None
    spacing = max(float(np.median(np.diff(times))) / DAY, 1)
    days = past.dt.epoch("d")[-1] + int(np.ceil(spacing / 2)) + np.arange(_POSSIBLE_DAYS)
    wall = pl.Series(days * DAY + hours[counts.argmax()]).cast(pl.Datetime("ns"))

    by_weekday = np.bincount(past.dt.weekday(), minlength=8) / len(times)
    by_weekday = (1 - _MOVED) * by_weekday + _MOVED / 5 * (np.arange(8) <= 5)
    by_date = np.convolve(np.bincount(past.dt.day(), minlength=32) / len(times), [0.25, 0.5, 0.25], "same")
    moved = max(_MOVED, 3 / len(times))  # a few dates say little about the day of the month
    by_date = (1 - moved) * by_date + moved / 31
    chance = 7 * by_weekday[wall.dt.weekday()] * 31 * by_date[wall.dt.day()] / spacing
    time = wall.dt.replace_time_zone(zone, ambiguous="earliest", non_existent="null").dt.epoch("ns")
    kept = (chance > 0) & time.is_not_null().to_numpy()
    return Possible(
        kind, int(times[-1]), time.filter(kept).to_numpy(), (_CAUTION * chance[kept]).clip(_LEAST_SHARE, 1)
    )
