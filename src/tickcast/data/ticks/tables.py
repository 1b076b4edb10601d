"""Tables of quotes, with or without trades, to the sequencer's rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from math import isnan, nan
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tickcast.compiled.jit import entry, inline
from tickcast.compiled.struct import F64, I64
from tickcast.data.bars.builder import EARLIEST, LATEST
from tickcast.data.bars.layout import Records
from tickcast.data.frames import stamps_of
from tickcast.data.options import ReadOptions
from tickcast.data.report import Report
from tickcast.data.symbols import identify
from tickcast.data.tables import cells, market
from tickcast.data.tables.columns import find, key, listing, named_roles
from tickcast.data.tables.rows import Rows, keyed
from tickcast.data.tables.sources import Source
from tickcast.data.ticks.events import FIELDS
from tickcast.data.ticks.front import Contracts
from tickcast.data.ticks.layout import ALL_VENUES, NO_TIME, ROW, Kind, Status, array_of
from tickcast.data.ticks.merge import RowSource
from tickcast.errors import DataError

BLOCK_ROWS = 1 << 14  # few enough that their rows stay in the cache
RowArray: Any = array_of(ROW)
_EMPTY = np.full(BLOCK_ROWS, np.nan)
_SIDE_NAMES = ("side", "aggressor", "aggressorside", "takerside", "tradeside")
# A is Databento's letter for a seller. "Bid" and "ask" mean opposite things to different vendors.
_SIDES = dict.fromkeys(("b", "buy", "buyer", "1", "+1", "1.0"), 1.0) | dict.fromkeys(
    ("a", "s", "sell", "seller", "-1", "-1.0"), -1.0
)


@dataclass(frozen=True)
class Preview:
    """What a table's first chunk shows."""

    source: Source
    first: int
    series: frozenset[str]
    named: bool
    has_quotes: bool
    has_trades: bool


def preview(source: Source, options: ReadOptions, report: Report) -> Preview | None:
    """A glance at a table, or None if it has no rows. One that holds neither quotes nor trades is refused."""
    columns, roles = source.columns, named_roles(source.columns, options.roles, source.label)
    has_quotes = all(find(columns, side, named=roles) for side in ("bid", "ask"))
    if not (has_quotes or market.may_be_ticks(columns, roles)):
        raise _no_quotes(source, "holds bars, with" if market.has_prices(columns, roles) else "has")
    rows = next(keyed(source.tables(), options, Report(left_out=report.left_out)), None)
    if rows is None:
        return None
    found = (identify(name) for name in rows.keys["series"].unique())
    series = frozenset(instrument.series for instrument in found if instrument)
    first = int(stamps_of(rows.keys).min())
    return Preview(source, first, series, rows.has_series, has_quotes, bool(rows.find("price")))


def _no_quotes(source: Source, what: str) -> DataError:
    return DataError(
        f"{source.label} {what} no bid and ask, which a tick model needs; if it has them under other names, "
        f"give --columns bid=NAME ask=NAME; {listing(source.columns)}"
    )


def row_groups(
    previews: Sequence[Preview], contracts: Contracts, options: ReadOptions, report: Report
) -> list[list[RowSource]]:
    """The tables in groups that share no series, so that few need be open at once."""
    group_of: dict[str, list[Preview]] = {}
    for one in previews:
        joined = {id(group_of[name]): group_of[name] for name in one.series if name in group_of}
        group = [*(other for members in joined.values() for other in members), one]
        group_of |= {name: group for member in group for name in member.series or {""}}
    groups = []
    for group in {id(group): group for group in group_of.values()}.values():
        quotes = [one for one in group if one.has_quotes]
        trades = [one for one in group if not one.has_quotes]
        if not quotes:
            raise _no_quotes(trades[0].source, "holds trades, with")
        if trades and any(one.has_trades for one in quotes):
            report.note(f"skipped {trades[0].source.label} and its like: the quotes bring their own trades")
            trades = []
        # A trade precedes the change of quote that it causes.
        groups.append(
            [
                RowSource(one.first, _rows(one.source, contracts, options, report, votes=not trades))
                for one in (*trades, *quotes)
            ]
        )
    return groups


def _rows(
    source: Source, contracts: Contracts, options: ReadOptions, report: Report, *, votes: bool
) -> Iterator[Records]:
    """With `votes`, the quotes of a table that has no trades decide the front month by their number."""
    origin, unrolled = contracts.new_origin(), set[str]()
    for frame in _in_order(_frames(source, options, report)):
        time, numbers = np.ascontiguousarray(stamps_of(frame)), _contracts(frame, contracts, unrolled)
        vote = 1.0 if votes and "price" not in frame.columns else np.nan
        for start in range(0, len(frame), BLOCK_ROWS):
            block = slice(start, start + BLOCK_ROWS)
            part, rows = frame[block], np.empty(len(time[block]), ROW)
            given = (part[name].to_numpy() if name in part.columns else _EMPTY for name in FIELDS)
            _fill(rows, time[block], numbers[block], *map(np.ascontiguousarray, given), origin, vote)
            yield rows


def _frames(source: Source, options: ReadOptions, report: Report) -> Iterator[pl.DataFrame]:
    """`series`, `time`, and whichever of `contract` and `FIELDS` the table has."""
    for rows in keyed(source.tables(), options, report):
        roles = {role: rows.find(role) for role in ("bid", "ask", "bid_size", "ask_size", "price")}
        roles["size"] = rows.find("size", "volume") if roles["price"] else None
        used = {role: name for role, name in roles.items() if name}
        parsed = cells.numbers(rows.table, list(used.values()), options)
        for role in used.keys() & {"bid_size", "ask_size", "size"}:
            rows.table.refuse(parsed[used[role]] < 0, rows.table.frame[used[role]], "is a negative size")
        values = {role: parsed[name] for role, name in used.items()}
        side = rows.find("side") or next((name for name in rows.free if key(name) in _SIDE_NAMES), None)
        if side and "price" in used:
            used["side"], values["side"] = side, _sides(rows, side)
        if contract := rows.find("contract"):
            values["contract"] = cells.labels(rows.table.frame[contract], rows.table)
        report.note(", ".join(f"{role} is {name!r}" for role, name in used.items()))
        yield rows.keys.select("series", "time", **values)


def _sides(rows: Rows, name: str) -> pl.Series:
    column = rows.table.frame[name]
    if column.dtype.is_numeric():
        return column.cast(pl.Float64).replace_strict([1.0, -1.0], [1.0, -1.0], default=0.0)
    text = column.cast(pl.String)
    signs = {word: _SIDES.get(word.strip().lower(), 0.0) for word in text.unique().drop_nulls()}
    return text.replace_strict(signs, default=0.0, return_dtype=pl.Float64)


def _in_order(frames: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Each chunk in time order. Only a table that runs newest first is held whole."""
    backward: list[pl.DataFrame] = []
    for index, frame in enumerate(frames):
        steps = np.diff(stamps_of(frame))
        if backward or (index == 0 and (steps < 0).sum() > 4 * (steps > 0).sum()):
            backward.append(frame)
        else:
            yield frame.sort("time", maintain_order=True) if (steps < 0).any() else frame
    if backward:
        yield pl.concat(backward).reverse().sort("time", maintain_order=True)


@inline
def _level(price: float, size: float) -> tuple[float, float]:
    """An empty price and size leave a side as it was. No price, or 0, with a size of 0 is no quote."""
    size = 0.0 if isnan(size) and not isnan(price) else size
    return nan if price == 0 and size == 0 else price, size


@entry
def _fill(
    rows: RowArray,
    time: I64,
    contract: I64,
    bid: F64,
    ask: F64,
    bid_size: F64,
    ask_size: F64,
    price: F64,
    size: F64,
    side: F64,
    origin: int,
    vote: float,
) -> None:
    for i in range(len(rows)):
        row = rows[i]
        row.time = time[i] if EARLIEST <= time[i] <= LATEST else NO_TIME
        row.contract, row.origin, row.venue, row.kind = contract[i], origin, ALL_VENUES, Kind.QUOTE.value
        row.order = row.limit = row.flags = 0
        row.bid, row.bid_size = _level(bid[i], bid_size[i])
        row.ask, row.ask_size = _level(ask[i], ask_size[i])
        row.price, row.size, row.side, row.weight = nan, 0.0, 0.0, vote
        # Some exports repeat the last price on every row, with a size of 0.
        if not isnan(price[i]) and price[i] != 0 and size[i] != 0:
            row.price, row.side = price[i], 0.0 if isnan(side[i]) else side[i]
            row.size = row.weight = 0.0 if isnan(size[i]) else size[i]


def _contracts(frame: pl.DataFrame, contracts: Contracts, unrolled: set[str]) -> NDArray[np.int64]:
    """Each row's contract number. A series whose `contract` column never goes back is already rolled."""
    names = frame.select(
        "series", contract="contract" if "contract" in frame.columns else pl.lit(None, pl.String)
    )
    alike = all(column.eq_missing(column[0]).all() for column in names.iter_columns())
    pairs = names.head(1) if alike else names.unique(maintain_order=True)
    if pairs["series"].is_duplicated().any():
        contract = pl.col("contract")
        turns = names.group_by("series").agg(mixed=contract.rle_id().max() >= contract.n_unique())
        unrolled.update(turns.filter("mixed")["series"])
    numbers = []
    for series, label in pairs.iter_rows():
        instrument = identify(series, contract=label)
        if instrument and label and instrument.series == series:
            own = replace(instrument, contract=label, follow=series not in unrolled)
            instrument = own if identify(label) else None
        numbers.append(contracts.add(instrument) if instrument else -Status.SPREAD.value)
    if alike:
        return np.full(len(frame), numbers[0], np.int64)
    known = pairs.with_columns(number=pl.Series(numbers, dtype=pl.Int64))
    joined = names.join(known, ["series", "contract"], "left", nulls_equal=True, maintain_order="left")
    return np.ascontiguousarray(joined["number"].to_numpy())
