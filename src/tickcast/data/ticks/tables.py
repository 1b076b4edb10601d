"""Tables of quotes, with or without trades, to the sequencer's rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tickcast.data.bars.builder import EARLIEST, LATEST
from tickcast.data.bars.layout import Records
from tickcast.data.frames import stamps_of
from tickcast.data.options import ReadOptions
from tickcast.data.report import Report
from tickcast.data.symbols import identify
from tickcast.data.tables import cells, market
from tickcast.data.tables.columns import find, key, listing
from tickcast.data.tables.rows import Rows, keyed
from tickcast.data.tables.sources import Source
from tickcast.data.ticks.events import FIELDS
from tickcast.data.ticks.front import Contracts
from tickcast.data.ticks.layout import NO_TIME, ROW, Status
from tickcast.data.ticks.merge import RowSource
from tickcast.errors import DataError

BLOCK_ROWS = 1 << 13  # few enough that their rows stay in the cache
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


def has_quotes(columns: Sequence[str]) -> bool:
    """Whether these columns have a bid and an ask."""
    return bool(find(columns, "bid") and find(columns, "ask"))


def preview(source: Source, options: ReadOptions) -> Preview | None:
    """A glance at a table, or None if it has no rows. One that holds neither quotes nor trades is refused."""
    if not (has_quotes(source.columns) or market.may_be_ticks(source.columns)):
        raise no_quotes(source)
    rows = next(keyed(source.tables(), options, Report()), None)
    if rows is None:
        return None
    found = (identify(name) for name in rows.keys["series"].unique())
    series = frozenset(instrument.series for instrument in found if instrument)
    return Preview(source, int(stamps_of(rows.keys).min()), series, rows.has_series)


def no_quotes(source: Source) -> DataError:
    """The error for a table that cannot give quotes."""
    held = "trades" if market.may_be_ticks(source.columns) else "bars"
    what = f"holds {held}, with" if market.has_prices(source.columns) else "has"
    return DataError(
        f"{source.label} {what} no bid and ask, which a tick model needs; {listing(source.columns)}"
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
        quotes = [one for one in group if has_quotes(one.source.columns)]
        trades = [one for one in group if not has_quotes(one.source.columns)]
        if not quotes:
            raise no_quotes(trades[0].source)
        if trades and any(find(one.source.columns, "price") for one in quotes):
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
        columns = _columns(frame, votes)
        columns["contract"] = _contracts(frame, contracts, unrolled)
        for start in range(0, len(frame), BLOCK_ROWS):
            rows = np.zeros(min(BLOCK_ROWS, len(frame) - start), ROW)
            rows["origin"] = origin
            for name, column in columns.items():
                rows[name] = column[start : start + BLOCK_ROWS]
            yield rows


def _frames(source: Source, options: ReadOptions, report: Report) -> Iterator[pl.DataFrame]:
    """`series`, `time`, and whichever of `contract` and `FIELDS` the table has."""
    for rows in keyed(source.tables(), options, report):
        roles = {role: find(rows.free, role) for role in ("bid", "ask", "bid_size", "ask_size", "price")}
        roles["size"] = find(rows.free, "volume") if roles["price"] else None
        used = {role: name for role, name in roles.items() if name}
        parsed = cells.numbers(rows.table, list(used.values()), options)
        for role in used.keys() & {"bid_size", "ask_size", "size"}:
            rows.table.refuse(parsed[used[role]] < 0, rows.table.frame[used[role]], "is a negative size")
        values = {role: parsed[name] for role, name in used.items()}
        if "price" in used and (side := next((n for n in rows.free if key(n) in _SIDE_NAMES), None)):
            used["side"], values["side"] = side, _sides(rows, side)
        if contract := find(rows.free, "contract"):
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


def _columns(frame: pl.DataFrame, votes: bool) -> dict[str, NDArray[np.generic]]:
    """The fields of the frame's rows."""
    empty, time = np.full(len(frame), np.nan), stamps_of(frame)
    given = {name: frame[name].to_numpy() if name in frame.columns else empty for name in FIELDS}
    columns = {"time": np.where((time < EARLIEST) | (time > LATEST), NO_TIME, time)}
    for side in ("bid", "ask"):
        # An empty price and size leave a side as it was. No price, or 0, with a size of 0 is no quote.
        price, size = given[side], given[f"{side}_size"]
        columns[f"{side}_size"] = size = np.where(np.isnan(size) & ~np.isnan(price), 0.0, size)
        columns[side] = np.where((price == 0) & (size == 0), np.nan, price)
    # Some exports repeat the last price on every row, with a size of 0.
    is_trade = ~np.isnan(given["price"]) & (given["price"] != 0) & (given["size"] != 0)
    columns["price"] = np.where(is_trade, given["price"], np.nan)
    columns["size"], columns["side"] = (np.where(np.isnan(given[n]), 0.0, given[n]) for n in ("size", "side"))
    vote = 1.0 if votes and "price" not in frame.columns else np.nan
    columns["weight"] = np.where(is_trade, columns["size"], vote)
    return columns


def _contracts(frame: pl.DataFrame, contracts: Contracts, unrolled: set[str]) -> NDArray[np.int64]:
    """Each row's contract number. A series whose `contract` column never goes back is already rolled."""
    names = frame.select("series", contract="contract" if "contract" in frame.columns else pl.lit(None, str))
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
        return np.full(len(frame), numbers[0])
    known = pairs.with_columns(number=pl.Series(numbers))
    joined = names.join(known, ["series", "contract"], "left", nulls_equal=True, maintain_order="left")
    return joined["number"].to_numpy()
