"""Databento's instrument ids to the builder's contracts. Ids are reused, so a mapping holds for dates."""

from collections.abc import Iterable, Mapping
from datetime import date, timedelta
from typing import Any

import numpy as np

from tickcast.data.bars.builder import BarBuilder
from tickcast.data.bars.layout import Fate
from tickcast.data.bars.ticks import Column
from tickcast.data.databento.publishers import trades_futures
from tickcast.data.options import DAY, EPOCH
from tickcast.data.symbols import identify, is_continuous
from tickcast.errors import DataError

_DAY_BITS = 17
_FEW = 256
_MAX_REMEMBERED = 1 << 16
_LONGEST_PAUSE_DAYS = 7

__all__ = ["Symbology", "trades_futures"]


class Symbology(dict[int, int]):
    """The contract number for each instrument id on each day, kept as a cache keyed by both."""

    def __init__(self, builder: BarBuilder, futures: bool | None = None, parent: bool = False) -> None:
        self.builder, self.futures, self.parent = builder, futures, parent
        # Mappings that a live session announced: they hold until another replaces them.
        self._announced: dict[int, int] = {}
        self._dated: dict[int, list[tuple[int, int, int]]] = {}
        self._continuous: dict[str, str] = {}

    def contract(self, symbol: str, instrument_id: int, raw: str | None = None, parent: bool = False) -> int:
        """The builder's number for `symbol`. `raw` is the contract behind a continuous one, if known."""
        instrument = identify(symbol, parent or self.futures, str(instrument_id), self.parent or parent)
        if instrument is None:
            return -Fate.SPREAD.value
        if is_continuous(symbol):
            if (other := self._continuous.setdefault(instrument.series, symbol)) != symbol:
                raise DataError(f"{other} and {symbol} would both be {instrument.series}: request only one")
            # Files know such a contract by its id alone. Renaming it midway would look like a roll.
            if raw and not self.builder.knows(instrument.series, instrument.contract):
                instrument = identify(symbol, contract=raw) or instrument
        return self.builder.add(instrument)

    def add_dated(self, mappings: Mapping[str, Iterable[Mapping[str, Any]]], by_id: bool = False) -> None:
        """Take a header's mappings: for each symbol, intervals of `start_date`, `end_date` and `symbol`.

        They lead from symbols to ids, or the other way if the request was `by_id`. A ticker may be a number.
        """
        for key in sorted(mappings):
            for interval in mappings[key]:
                symbol, number = (interval["symbol"], key) if by_id else (key, interval["symbol"])
                # An interval with no instrument is empty, and an id that maps to itself has no name.
                if symbol and number.isdecimal() and not (by_id and symbol == number):
                    days = _day(interval["start_date"]), _day(interval["end_date"])
                    contract = self.contract(symbol, int(number))
                    self._dated.setdefault(int(number), []).append((*days, contract))
        self.clear()

    def announce(self, instrument_id: int, requested: str, raw: str) -> None:
        """Take a live mapping from the `requested` symbol to the contract `raw`."""
        symbol = requested if is_continuous(requested) or not raw else raw
        self._announced[instrument_id] = self.contract(symbol, instrument_id, raw, requested.endswith(".FUT"))
        self.clear()

    def lookup(self, ids: Column, times: Column) -> Column:
        """The contract number, or a negative `Fate`, of each record."""
        if len(self) > _MAX_REMEMBERED:
            self.clear()
        keys = ids.astype(np.int64) << _DAY_BITS | times // DAY
        if len(keys) <= _FEW:
            return np.array([self[key] for key in keys.tolist()])
        ordered = np.sort(keys)
        distinct = ordered[np.diff(ordered, prepend=-1) != 0]
        return np.array([self[key] for key in distinct.tolist()])[np.searchsorted(distinct, keys)]

    def state(self) -> Column:
        """Each mapping as an id, a first day, an end day and a contract number."""
        dated = [(number, *span) for number, spans in self._dated.items() for span in spans]
        announced = [(number, 0, 1 << _DAY_BITS, contract) for number, contract in self._announced.items()]
        return np.array(announced + dated, np.int64).reshape(-1, 4)

    def restore(self, state: Column) -> None:
        """Take the mappings of `state`. The builder checks contract numbers as they are used."""
        for number, start, end, contract in state.tolist():
            self._dated.setdefault(number, []).append((start, end, contract))

    def __missing__(self, key: int) -> int:
        instrument_id, day = divmod(key, 1 << _DAY_BITS)
        dated = (number for start, end, number in self._dated.get(instrument_id, ()) if start <= day < end)
        number = self._announced.get(instrument_id, next(dated, None))
        if number is None:
            nameless = not (self._dated or self._announced)
            number = self._nameless(instrument_id, day) if nameless else -Fate.UNMAPPED.value
        self[key] = number
        return number

    def _nameless(self, instrument_id: int, day: int) -> int:
        """With no symbols, an id is the only name, and on another day it may be another instrument's.

        So it starts a new series, such as 77@20240313. Only a futures contract keeps its id while it trades.
        """
        name, seen = self.builder.nameless.get(instrument_id, (str(instrument_id), day))
        if abs(day - seen) > (_LONGEST_PAUSE_DAYS if self.futures else 0):
            name = f"{instrument_id}@{EPOCH.date() + timedelta(day):%Y%m%d}"
        self.builder.nameless[instrument_id] = name, day
        return self.contract(name, instrument_id)


def _day(day: date) -> int:
    return (day - EPOCH.date()).days
