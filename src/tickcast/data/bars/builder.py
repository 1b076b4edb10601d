"""The bar builder: the state of the compiled loop, with names, growth and snapshots."""

from collections.abc import Mapping
from dataclasses import astuple
from datetime import datetime, timedelta
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import orjson
from numpy.typing import NDArray

from tickcast.data.bars.kernel import feed_rows
from tickcast.data.bars.layout import CLOCK, CONTRACT, LONG_AGO, NEVER, ROW, SERIES, Fate, Records, blank_rows
from tickcast.data.bars.rolls import UNKNOWN_VOLUME
from tickcast.data.bars.venues import merge_venues
from tickcast.data.options import DAY, HOUR, SECOND, format_interval, parse_time
from tickcast.data.symbols import Instrument, Session
from tickcast.errors import ConfigError, DataError, ModelError
from tickcast.files import Tensors, checked

# Two years inside what 64-bit nanoseconds hold, so that no bar's end overflows.
EARLIEST, LATEST = parse_time("1680-01-01"), parse_time("2260-01-01")

# These fields follow from the instruments' names, and index memory: a snapshot never supplies them.
_DERIVED = frozenset({"series", "sibling", "rank", "follow", "first", "size", "session", "parent"})
_LAST_FATE = max(Fate).value


def check_fit(span: int, interval: int, what: str) -> None:
    """Refuse to build bars of `interval` from `what`, whose rows last `span`, unless they fit."""
    if interval % span:
        size, wanted = format_interval(span), format_interval(interval)
        raise DataError(
            f"{what} has {size} bars, which cannot make {wanted} bars: that is no multiple of {size}"
        )


def saved_records(state: Mapping[str, NDArray[Any]], name: str, dtype: np.dtype[Any]) -> Records:
    """A copy of the records whose words are the untrusted tensor `name`."""
    size = len(checked(state, name, np.int64, (None,)))
    return checked(state, name, np.int64, (size - size % (dtype.itemsize // 8),)).copy().view(dtype)


def _grown(records: NDArray[Any], size: int) -> NDArray[Any]:
    if size <= len(records):
        return records
    larger = np.zeros(2 * size, records.dtype)
    larger[: len(records)] = records
    return larger


class BarBuilder:
    """Builds front-month bars of `interval` ns from rows in time order, fed in chunks of any size."""

    def __init__(self, interval: int, zone: str | None = None) -> None:
        if interval > DAY and interval % DAY:
            raise ConfigError(f"an interval over a day must be whole days, not {format_interval(interval)}")
        self.instruments: list[Instrument] = []
        self._zones = (ZoneInfo("America/Chicago"), ZoneInfo("America/New_York"), ZoneInfo(zone or "UTC"))
        self._contract_indexes: dict[tuple[str, str | None], int] = {}
        self._series_indexes: dict[str, int] = {}
        self._contracts = np.zeros(0, CONTRACT)
        self._series = np.zeros(0, SERIES)
        self._waiting = np.zeros(0, np.int64)
        self._clock = np.zeros(1, CLOCK)
        self._clock["interval"], self._clock["due"], self._clock["reach"] = interval, NEVER, LONG_AGO
        self._day_starts = np.zeros((len(Session), 0), np.int64)
        self._covered = range(0)
        self._origins = 0
        self.interval = interval
        # For sources with no symbols: the series that each id last stood for, and on which day.
        self.nameless: dict[int, tuple[str, int]] = {}

    @property
    def due(self) -> int:
        """The earliest time at which a bar may close."""
        return int(self._clock["due"][0])

    @property
    def latest(self) -> int:
        """The time of the latest row that was taken."""
        return int(self._contracts["last"][: len(self.instruments)].max(initial=LONG_AGO))

    @property
    def rows_used(self) -> int:
        """How many rows have gone into finished bars."""
        return int(self._clock["used"][0])

    @property
    def day_zone(self) -> str | None:
        """The zone at whose midnight the days end. Those of futures end before midnight UTC."""
        sessions = {instrument.session for instrument in self.instruments} - {Session.FUTURES}
        return self._zones[min(sessions)].key if sessions else None

    def new_origin(self) -> int:
        """A number for the rows of another download or connection, which may repeat earlier ones."""
        self._origins += 1
        return -self._origins

    def knows(self, series: str, contract: str | None) -> bool:
        """Whether this contract has been added."""
        return (series, contract) in self._contract_indexes

    def add(self, instrument: Instrument) -> int:
        """The number that this instrument's rows carry in their `contract` field."""
        key = (instrument.series, instrument.contract)
        series = self._add_series(instrument)
        index = self._contract_indexes.setdefault(key, len(self.instruments))
        if index == len(self.instruments):
            self.instruments.append(instrument)
            self._contracts = _grown(self._contracts, index + 1)
            contract = self._contracts[index]
            contract["series"], contract["sibling"] = self._series_indexes[instrument.series], series["first"]
            # Ties go by name, so that the order in which contracts were added does not matter.
            contract["rank"] = int.from_bytes((instrument.contract or "").encode()[-7:])
            contract["last"] = contract["day"] = contract["stamp"] = LONG_AGO
            series["first"], series["size"] = index, series["size"] + 1
        self.instruments[index] = instrument
        self._contracts[index]["follow"] = instrument.follow
        series["parent"] |= instrument.parent
        return index

    def _add_series(self, instrument: Instrument) -> Any:
        count = len(self._series_indexes)
        index = self._series_indexes.setdefault(instrument.series, count)
        if index == count:
            self._series, self._waiting = _grown(self._series, count + 1), _grown(self._waiting, count + 1)
            series = self._series[index]
            series["session"] = instrument.session
            series["first"] = series["chosen"] = series["front"] = series["latest"] = -1
            series["stamp"] = series["start"] = series["end"] = series["day"] = LONG_AGO
        return self._series[index]

    def feed(self, rows: Records) -> tuple[Records, NDArray[np.uint8]]:
        """The bars that `rows` finish, and the `Fate` of each row. A bar's venues must come in one call."""
        return self._run(self._checked(rows), LONG_AGO, False)

    def preview(self, rows: Records) -> Records:
        """The bars that `rows` would finish. The builder stays as it is."""
        return self._run(self._checked(rows), LONG_AGO, False, lasting=False)[0]

    def _checked(self, rows: Records) -> Records:
        rows = np.ascontiguousarray(rows, ROW)
        if len(rows):
            self._cover(int(rows["time"].min()), int(rows["time"].max()))
            if not -_LAST_FATE <= rows["contract"].min() <= rows["contract"].max() < len(self.instruments):
                raise DataError("a row names a contract that the bar builder was never given")
        return merge_venues(rows) if np.count_nonzero(rows["venue"]) else rows

    def advance(self, time: int) -> Records:
        """The bars that end by `time`."""
        return self._run(blank_rows(0), time, False)[0]

    def finish(self, complete_until: int = LONG_AGO) -> Records:
        """At the end of the data, the bars that it completes. A day is complete once its market has shut."""
        return self._run(blank_rows(0), max(int(self._clock["reach"][0]), complete_until), True)[0]

    def start_from(self, instrument: Instrument, stamp: int) -> None:
        """Take `instrument` as the front month up to its bar at `stamp`, with no volumes known."""
        row = blank_rows(1)
        # Just inside the bar, so that a replay of that bar counts as old rather than as a conflict.
        row["time"], row["contract"], row["close"] = stamp + 1, self.add(instrument), 0.0
        row["weight"] = UNKNOWN_VOLUME
        self.feed(row)
        self.advance(NEVER)
        series = self._add_series(instrument)
        if series["front"] != row["contract"][0]:  # chosen by volumes from before a gap
            series["front"] = series["chosen"] = row["contract"][0]
            series["reference"], series["heard"], series["missed"] = -1.0, stamp, 0.0

    def _run(
        self, rows: Records, until: int, final: bool, lasting: bool = True
    ) -> tuple[Records, NDArray[np.uint8]]:
        fates, out = np.empty(len(rows), np.uint8), np.empty(len(rows) + len(self._series_indexes), ROW)
        state = (self._series, self._contracts, self._waiting, self._clock)
        count = feed_rows(
            rows, until, final, *(state if lasting else map(np.copy, state)), self._day_starts, fates, out
        )
        # A view would keep a whole chunk of ticks' worth of memory alive.
        return out[:count] if 2 * count > len(out) else out[:count].copy(), fates

    def _cover(self, first: int, last: int) -> None:
        """See that the table of trading days reaches every bar that rows in this span can fall in."""
        if first in self._covered and last in self._covered:
            return
        if first < EARLIEST or last > LATEST:
            raise DataError("a stamp is outside the years 1680 to 2259")
        self._covered = range(first, last + 30 * DAY)
        margin = self.interval // DAY + 7
        days = range(first // DAY - margin, self._covered.stop // DAY + margin)
        midnights = [datetime(1970, 1, 1) + timedelta(day) for day in days]
        opens = (-7 * HOUR, 0, 0)  # by `Session`, from local midnight; clocks change at weekends
        self._day_starts = np.array(
            [
                [int(midnight.replace(tzinfo=zone).timestamp()) * SECOND + shift for midnight in midnights]
                for zone, shift in zip(self._zones, opens, strict=True)
            ]
        )
        self._clock["first_day"] = days.start

    def unfinished(self) -> tuple[int, int]:
        """How many bars are still open, and how many rows they hold."""
        contracts = self._contracts[: len(self.instruments)]
        series = self._series[contracts["series"]]
        held = (series["waiting"] > series["emitted"]) & (contracts["stamp"] == series["stamp"])
        held &= contracts["rows"] > 0
        return len(np.unique(contracts["series"][held])), int(contracts["rows"][held].sum())

    def resume_time(self) -> int | None:
        """The time from which a replay repeats every row that may be missing, or None with no rows yet."""
        stamps = self._series["start"][: len(self._series_indexes)]
        seen = stamps[stamps != LONG_AGO]
        return int(seen.min()) if len(seen) else None

    def state(self) -> Tensors:
        """Everything that `restore` needs: open bars, and the volumes that decide the next roll."""
        names = orjson.dumps([astuple(instrument) for instrument in self.instruments])
        return {
            "instruments": np.frombuffer(names, np.uint8),
            "contracts": self._contracts[: len(self.instruments)].view(np.int64).copy(),
            "series": self._series[: len(self._series_indexes)].view(np.int64).copy(),
            "waiting": self._waiting[: self._clock["waiting"][0]].copy(),
            "origins": np.array([self._origins], np.int64),
        }

    def restore(self, state: Mapping[str, NDArray[Any]]) -> None:
        """Put each series that `state` holds as it is there. `state` is not trusted."""
        try:
            saved = [
                Instrument(
                    str(series), contract and str(contract), Session(session), bool(follow), bool(parent)
                )
                for series, contract, session, follow, parent in orjson.loads(
                    checked(state, "instruments", np.uint8, (None,)).tobytes()
                )
            ]
            contracts = np.array([self.add(instrument) for instrument in saved], np.int64)
        except (ValueError, TypeError) as error:
            raise ModelError(f"the snapshot's list of contracts is damaged ({error})") from error
        series = np.array([*dict.fromkeys(self._series_indexes[i.series] for i in saved)], np.int64)
        for name, records, own in (
            ("contracts", self._contracts, contracts),
            ("series", self._series, series),
        ):
            values = checked(state, name, np.int64, (len(own) * records.itemsize // 8,)).view(records.dtype)
            for field in set(records.dtype.names or ()) - _DERIVED:
                records[field][own] = values[field]
        for field in ("chosen", "front", "latest"):
            index = self._series[field][series]
            some = (index >= 0) & (index < len(contracts))
            if (~some & (index != -1)).any() or (
                self._contracts["series"][contracts[index[some]]] != series[some]
            ).any():
                raise ModelError("the snapshot's front month is not a contract of its series")
            self._series[field][series[some]] = contracts[index[some]]
        opened = checked(state, "waiting", np.int64, (None,))
        if not np.array_equal(np.sort(opened), np.flatnonzero(self._series["waiting"][series])):
            raise ModelError("the snapshot's list of open bars is damaged")
        waiting = np.r_[np.setdiff1d(self._waiting[: self._clock["waiting"][0]], series), series[opened]]
        self._waiting[: len(waiting)] = waiting
        self._clock["waiting"], self._clock["due"] = (
            len(waiting),
            self._series["end"][waiting].min(initial=NEVER),
        )
        self._clock["reach"] = LONG_AGO
        self._origins = max(self._origins, int(checked(state, "origins", np.int64, (1,))[0]) % (1 << 48))
