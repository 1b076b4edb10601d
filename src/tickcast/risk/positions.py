"""A book's positions: from a mapping, from words such as `ES=2`, or from a table."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from numbers import Real
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from tickcast.compiled.struct import F64, I64
from tickcast.data.options import ReadOptions, format_time
from tickcast.data.report import Report
from tickcast.data.tables import stamps
from tickcast.data.tables.cells import labels, numbers
from tickcast.data.tables.columns import find, key, listing
from tickcast.data.tables.sources import open_source
from tickcast.data.tables.table import Table
from tickcast.errors import ConfigError, DataError, listed
from tickcast.risk.contracts import specification

PORTFOLIO = "portfolio"
MAX_POSITIONS = 500  # correlations take memory and time by the square of their number
ALWAYS = int(np.iinfo(np.int64).min)
_COLUMNS = {
    "quantity": ("quantity", "position", "positions", "qty", "contracts", "lots", "shares", "size"),
    "multiplier": ("multiplier", "pointvalue"),
    "currency": ("currency", "ccy"),
}


@dataclass(frozen=True, eq=False)
class Positions:
    """What is held of each series over time, as *exposure*: quantity times multiplier."""

    series: tuple[str, ...]  # sorted
    currency: str | None  # None if no position names one
    start: dict[str, I64]  # [change]: from when each exposure is held, rising from `ALWAYS`
    exposures: dict[str, F64]  # [change]: currency per point of price

    def exposure(self, series: str, known_at: I64) -> F64:
        """What was held at each of these times."""
        return self.exposures[series][self.start[series].searchsorted(known_at, "right") - 1]

    def require(self, available: Iterable[str]) -> None:
        """Every position must be in one of the `available` series."""
        available = list(available)
        if lacking := sorted(set(self.series) - set(available)):
            others = f"; there are of {listed(available)}" if available else ""
            raise DataError(f"there are no forecasts of the positions {listed(lacking)}{others}")


class _Entry(NamedTuple):
    series: str
    quantity: float
    start: int = ALWAYS
    multiplier: float | None = None
    currency: str | None = None


def read_positions(source: Any, tz: str | None = None) -> Positions:
    """Positions from `{"ES": 2}`, from `["ES=2", "NQ=-1"]`, or from a file or a frame.

    A table has `series` and `quantity`, and may have `multiplier`, `currency` and `time`. A row with a
    time replaces the quantity of its series from then on. Times that name no zone are in `tz`, or UTC.
    """
    if isinstance(source, Positions):
        return source
    if isinstance(source, Mapping):
        return _collect(_Entry(str(name), quantity) for name, quantity in source.items())
    items = source if isinstance(source, list | tuple) else [source]
    return _collect(entry for item in items for entry in _entries(item, ReadOptions(tz=tz)))


def _entries(item: Any, options: ReadOptions) -> Iterator[_Entry]:
    if isinstance(item, str) and "=" in item and not Path(item).is_file():
        for word in item.split():
            name, _, quantity = word.rpartition("=")
            try:
                yield _Entry(name, float(quantity))
            except ValueError:
                raise ConfigError(f"a position is written as ES=2 or NQ=-1, not {word!r}") from None
        return
    if isinstance(item, str | PathLike) and not (item := Path(item).expanduser()).is_file():
        raise ConfigError(f"{item} is neither a file of positions nor a position such as ES=2")
    report = Report()
    for table in open_source(item, (), report).tables():
        yield from _rows(table, options, report)


def _rows(table: Table, options: ReadOptions, report: Report) -> Iterator[_Entry]:
    spelled = {key(name): name for name in table.columns}
    found = {
        role: next((spelled[n] for n in names if n in spelled), None) for role, names in _COLUMNS.items()
    }
    name, quantity = find(table.columns, "series", "contract"), found["quantity"]
    if name is None or quantity is None:
        raise DataError(f"{table.label} needs the columns series and quantity; {listing(table.columns)}")
    blank = pl.all_horizontal(pl.col(table.columns).cast(pl.String).str.strip_chars().fill_null("") == "")
    table = table.having(table.frame.filter(~blank))
    columns = {"series": labels(table.frame[name], table)}
    figures = {role: column for role in ("quantity", "multiplier") if (column := found[role])}
    parsed = numbers(table, list(figures.values()), options)
    columns |= {role: parsed[column] for role, column in figures.items()}
    for role, column in (("series", name), ("quantity", quantity)):
        table.refuse(columns[role].is_null(), table.frame[column], "is empty")
    if found["currency"]:
        columns["currency"] = labels(table.frame[found["currency"]], table).str.to_uppercase()
    taken = [name, *filter(None, found.values())]
    others = [column for column in table.columns if column not in taken]
    if len(table.frame) and find(others, "stamp", "date"):
        when = stamps.time_columns(table, options, taken)
        dated = stamps.data_rows(table, when, report)
        if len(dated.frame) < len(table.frame):
            raise DataError(f"{table.label} has a position with no time in {when[0]!r}")
        times = stamps.parse(dated, when[0], columns["series"], options, report, daily=False)
        columns["start"] = times.dt.epoch("ns")
    return (_Entry(**row) for row in pl.DataFrame(columns).iter_rows(named=True))


def _collect(entries: Iterable[_Entry]) -> Positions:
    by_series: dict[str, list[_Entry]] = {}
    for entry in entries:
        if isinstance(entry.quantity, bool) or not (
            isinstance(entry.quantity, Real) and math.isfinite(entry.quantity)
        ):
            raise ConfigError(f"the position in {entry.series} must be a number, not {entry.quantity!r}")
        by_series.setdefault(entry.series, []).append(entry)
    if not 0 < len(by_series) <= MAX_POSITIONS:
        raise ConfigError(f"a book holds from 1 to {MAX_POSITIONS:,} positions, not {len(by_series):,}")
    if by_series.keys() & {PORTFOLIO, ""}:
        raise ConfigError(
            f"each position needs the name of a series, and {PORTFOLIO!r} is kept for the total"
        )
    start, exposures, currencies = {}, {}, dict[str | None, str]()
    for series, own in sorted(by_series.items()):
        own.sort(key=lambda entry: entry.start)
        if own[0].start != ALWAYS:
            own.insert(0, _Entry(series, 0.0))
        times = start[series] = np.array([entry.start for entry in own], np.int64)
        if len(repeated := times[1:][times[1:] == times[:-1]]):
            when = "" if repeated[0] == ALWAYS else f" at {format_time(repeated[0])}"
            raise ConfigError(f"the position in {series} is given twice{when}: give the net quantity once")
        multiplier, currency = _terms(series, own)
        exposures[series] = multiplier * np.array([entry.quantity for entry in own], float)
        currencies.setdefault(currency, series)
    if len(currencies) > 1:
        mixed = listed(
            f"{series} in {currency or 'no stated currency'}" for currency, series in currencies.items()
        )
        raise ConfigError(
            f"the positions mix currencies ({mixed}): in a positions file, give them all one currency, "
            "and multipliers that convert to it"
        )
    return Positions(tuple(start), next(iter(currencies)), start, exposures)


def _terms(series: str, entries: list[_Entry]) -> tuple[F64, str | None]:
    """Each entry's multiplier, and the currency. An empty cell repeats the one before it."""
    built_in, usual = specification(series) or (None, None)
    given = (
        pl.Series([entry.multiplier for entry in entries], dtype=pl.Float64).forward_fill().backward_fill()
    )
    currencies = sorted({entry.currency for entry in entries if entry.currency})
    if len(currencies) > 1:
        raise ConfigError(f"the position in {series} mixes currencies: {listed(currencies)}")
    currency = currencies[0] if currencies else usual
    if given.has_nulls():
        if built_in is None or currency != usual:
            raise ConfigError(
                f"the multiplier of {series}{f' in {currency}' if currency else ''} is unknown: give it in a "
                "positions file with the columns series, quantity, multiplier and currency (1 for shares)"
            )
        given = given.fill_null(built_in)
    if not (given > 0).all():
        raise ConfigError(f"the multiplier of {series} must be positive, not {given.min()!r}")
    return given.to_numpy(), currency
