"""Tables of bars, trades or quotes, under the standard column names."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence

import polars as pl

from tickcast.data.frames import BAR_COLUMNS, BOOK, PRICES
from tickcast.data.options import MINUTE, ReadOptions
from tickcast.data.report import Report
from tickcast.data.tables import cells, stamps
from tickcast.data.tables.columns import find, find_all, listing
from tickcast.data.tables.rows import PLACE, Rows
from tickcast.data.tables.sources import Source
from tickcast.data.tables.table import ROW
from tickcast.errors import DataError

_IDLE = " idle"
_DATABENTO_FIGURES = r"open|high|low|close|volume|price|size|instrument_id|(bid|ask)_(px|sz)_00"


def has_prices(columns: Sequence[str]) -> bool:
    """Whether these columns can make bars."""
    return bool(
        find(columns, "close", "price", "adjusted") or (find(columns, "bid") and find(columns, "ask"))
    )


def may_be_ticks(columns: Sequence[str]) -> bool:
    """Whether these columns have prices, and none that only bars have."""
    return has_prices(columns) and not find(columns, *PRICES, "adjusted")


def are_ticks(rows: Rows) -> bool:
    """Whether the rows are trades or quotes. One price on each whole minute, or less often, is a bar."""
    if not may_be_ticks(rows.free):
        return False
    if not find(rows.free, "price") or (find(rows.free, "bid") and find(rows.free, "ask")):
        return True
    return bool((rows.keys["time"].cast(pl.Int64) % MINUTE != 0).any())


def bars(rows: Rows, options: ReadOptions, report: Report, has_header: bool) -> pl.DataFrame:
    """The rows as bars, in their own order, with the adjusted close applied."""
    table = rows.table
    roles = {role: find(rows.free, role) for role in (*PRICES, "adjusted")}
    roles["close"] = find(rows.free, "close", "price", "adjusted")
    if roles["close"] is None:
        raise DataError(
            f"{table.label} has no close, price, or bid and ask: to forecast another column, "
            f"name it with --target; {listing(table.columns)}"
        )
    # Other programs' spreads are in other units, so these are taken from tickcast's own bars only.
    flow = [name for name in BOOK if name in rows.free and set(BAR_COLUMNS) <= set(table.columns)]
    values = _values(rows, roles | {name: name for name in flow}, "volume", options, report)
    if missing := [role for role in PRICES if role not in values]:
        report.note(f"there is no {' or '.join(missing)}: open is the close, and high and low span the two")
    close = values["close"]
    start = values.setdefault("open", close)
    values.setdefault("high", start.zip_with(start > close, close))
    values.setdefault("low", start.zip_with(start < close, close))
    contract = find(rows.free, "contract")
    contracts = cells.labels(table.frame[contract], table) if contract else pl.lit(None, pl.String)
    frame = rows.keys.with_columns(**values, contract=contracts)

    body = pl.col("open", "close")
    outside = (pl.max_horizontal(body) > pl.col("high")) | (pl.min_horizontal(body) < pl.col("low"))
    odd = frame.select(outside.sum()).item()
    if not has_header and 4 * odd > frame.height:
        raise DataError(
            f"{table.label} has no header, and is not open, high, low, close: add a line of names"
        )
    report.keep("bars whose open or close is outside their high and low", odd)
    if "adjusted" in values:
        factor = pl.when(pl.col("close") != 0).then(pl.col("adjusted") / pl.col("close")).otherwise(1.0)
        # A price equal to the close must stay equal to it, whatever the rounding.
        scaled = (
            pl.when(pl.col(p) == pl.col("close")).then("adjusted").otherwise(pl.col(p) * factor)
            for p in PRICES
        )
        frame = frame.with_columns(**dict(zip(PRICES, scaled, strict=True)))
        report.note(f"prices are scaled by {roles['adjusted']!r} over {roles['close']!r}")
    whole = frame.drop_nulls(PRICES)
    report.drop("bars with a missing or infinite price", frame.height - whole.height)
    if "volume" not in values:
        report.note("there is no volume: it is 0")
        whole = whole.with_columns(volume=0.0)
    report.keep("bars with an empty volume, as 0", whole["volume"].null_count())
    # Only text is an export: a frame's rows are its maker's choice.
    idle = (pl.col("volume") == 0).fill_null(False) & (table.separator is not None)
    return whole.with_columns(
        pl.col("volume").fill_null(0.0),
        pl.col(flow).fill_null(float("nan")),
        idle.alias(_IDLE),
    ).select(*BAR_COLUMNS, *flow, *options.input_columns, _IDLE, PLACE, ROW)


def without_filler(frame: pl.DataFrame, report: Report) -> pl.DataFrame:
    """Sorted bars without those that an export invents for closed hours.

    A filler has no volume, opens at the close before it, and either stays there or is a weekend's
    daily bar. A series that has shown no volume yet has none, since its feed may have none to show.
    """
    if frame[_IDLE].any():
        traded = (pl.col("volume") > 0).cum_max().over("series")
        flat = pl.all_horizontal(pl.col(price) == pl.col("open") for price in PRICES)
        weekend = (pl.col("time").dt.weekday() > 5) & (pl.col("time").diff().dt.total_days() == 1)
        filler = pl.col(_IDLE) & traded & (pl.col("open") == pl.col("close").shift()) & (flat | weekend)
        real = frame.filter(~filler)
        report.drop("filler bars of a closed market, with no volume", frame.height - real.height)
        frame = real
    return frame.drop(_IDLE)


def ticks(chunks: Iterable[Rows], options: ReadOptions, report: Report) -> Iterator[pl.DataFrame]:
    """One source's trades or quotes in time order. Only a source that runs newest first is held whole."""
    backward: list[pl.DataFrame] = []
    for index, rows in enumerate(chunks):
        roles = {role: find(rows.free, role) for role in ("price", "bid", "ask", "bid_size", "ask_size")}
        values = _values(rows, roles, "size", options, report)
        frame = rows.keys.select("series", "time", **values)
        if "price" in values and "bid" in values and not values["price"].fill_null(0).ne(0).any():
            frame = frame.drop("price", "size", strict=False)
        elif "bid" in values and "ask" in values:
            # MetaTrader leaves a side empty while it is unchanged.
            frame = frame.with_columns(pl.col("bid", "ask").forward_fill().over("series"))
        if backward or (index == 0 and frame["time"][0] > frame["time"][-1]):
            backward.append(frame)
        else:
            yield frame.sort("time", maintain_order=True)
    if backward:
        yield pl.concat(backward).reverse().sort("time", maintain_order=True)


def databento_records(
    source: Source, options: ReadOptions, report: Report
) -> Callable[[], Iterator[pl.DataFrame]]:
    """A function that gives a Databento table's chunks, rid of what a spreadsheet did to them."""
    stamp = "ts_recv" if "ts_recv" in source.columns else "ts_event"
    before = 0

    def chunks() -> Iterator[pl.DataFrame]:
        nonlocal before
        for index, table in enumerate(source.tables()):
            if table.separator:
                # The first chunk is read twice, and must be reported once.
                table = stamps.data_rows(table, [stamp], report if index >= before else Report())
                before = max(before, index + 1)
                frame = table.frame.with_columns(pl.col(pl.String).str.strip_chars())
                figures = [name for name in table.columns if re.fullmatch(_DATABENTO_FIGURES, name)]
                # Whole numbers stay as they are, since they may be fixed-point prices.
                odd = [name for name in figures if frame[name].str.contains(r"[^-\d]").any()]
                table = table.having(frame.with_columns(**cells.numbers(table, odd, options)))
            yield table.frame.select(table.columns)

    return chunks


def _values(
    rows: Rows, roles: dict[str, str | None], amount: str, options: ReadOptions, report: Report
) -> dict[str, pl.Series]:
    """The numbers of each role that has a column, with the volume under the name `amount`."""
    used = {role: name for role, name in roles.items() if name}
    volumes = find_all(rows.free, "volume")
    parsed = cells.numbers(rows.table, list(dict.fromkeys([*used.values(), *volumes])), options)
    if "adjusted" in used and not parsed[used["adjusted"]].count():
        del used["adjusted"]
    if volumes:
        # MetaTrader has a real volume that is zero for most instruments, and a count of ticks.
        filled = (name for name in volumes if 2 * (parsed[name] > 0).sum() > len(parsed[name]))
        used[amount] = name = rows.table.habits.setdefault("volume", next(filled, volumes[0]))
        rows.table.refuse(parsed[name] < 0, rows.table.frame[name], "is a negative volume")
    report.note(", ".join(f"{role} is {name!r}" for role, name in used.items()))
    return {role: parsed[name] for role, name in used.items()}
