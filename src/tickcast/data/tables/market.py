"""Tables of bars, trades or quotes, under the standard column names."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import numpy as np
import polars as pl

from tickcast.data.frames import BAR_COLUMNS, BOOK, PRICES, stamps_of
from tickcast.data.options import DAY, MINUTE, SECOND, ReadOptions
from tickcast.data.report import Report
from tickcast.data.tables import cells, stamps
from tickcast.data.tables.columns import find, find_all, listing, terms
from tickcast.data.tables.dates import SHORTEST_DAY
from tickcast.data.tables.rows import PLACE, Rows
from tickcast.data.tables.sources import Source
from tickcast.data.tables.table import ROW
from tickcast.errors import DataError

_IDLE = " idle"
_DATABENTO_FIGURES = r"open|high|low|close|volume|price|size|instrument_id|(bid|ask)_(px|sz)_00"


def has_prices(columns: Sequence[str], named: Mapping[str, str] | None = None) -> bool:
    """Whether these columns can make bars."""
    quotes = all(find(columns, side, named=named) for side in ("bid", "ask"))
    return quotes or bool(find(columns, "close", "price", "adjusted", named=named))


def may_be_ticks(columns: Sequence[str], named: Mapping[str, str] | None = None) -> bool:
    """Whether these columns have prices, and none that only bars have."""
    return has_prices(columns, named) and not find(columns, *PRICES, "adjusted", named=named)


def are_ticks(rows: Rows, options: ReadOptions) -> bool:
    """Whether the rows are trades or quotes.

    One price on each whole minute, or less often, is a bar. So is one quote a day.
    """
    stamps = stamps_of(rows.keys)
    if not may_be_ticks(rows.free, rows.named):
        return bool((stamps % MINUTE).any()) and _are_flat_bars(rows, options) and _are_irregular(rows)
    if not (rows.find("bid") and rows.find("ask")):
        return bool((stamps % MINUTE).any())
    gaps = _gaps(rows)
    if not (stamps % DAY).any() or (len(gaps) and gaps.min() >= SHORTEST_DAY):
        return False
    is_sampled = rows.find("price") and not (stamps % MINUTE).any() and gaps.min(initial=DAY) > MINUTE
    return bool(options.interval) or not is_sampled


def _are_flat_bars(rows: Rows, options: ReadOptions) -> bool:
    """Whether each row has one price, as where a platform writes its ticks in the columns of bars."""
    names = [rows.find(role) for role in PRICES]
    if rows.find("contract") or names[-1] is None or not (all(names) or "close" in rows.named):
        return False
    columns = list(dict.fromkeys(filter(None, names)))
    # A glance at the first rows spares real bars the cost of being parsed twice.
    head = rows.table.frame.head(64).select(pl.col(columns).cast(pl.String))
    alike = (
        pl.all_horizontal(pl.all().cast(kind, strict=False) == pl.first().cast(kind, strict=False))
        for kind in (pl.String, pl.Float64)
    )
    if 2 * head.select(pl.any_horizontal(alike).sum()).item() <= head.height:
        return False
    prices = cells.numbers(rows.table, columns, options).values()
    return bool(pl.select((pl.max_horizontal(prices) == pl.min_horizontal(prices)).all()).item())


def _are_irregular(rows: Rows) -> bool:
    """Whether stamps repeat within a series, or keep no grid. Thin bars of a second are flat too."""
    gaps = _gaps(rows)
    return bool(len(gaps) and (not gaps.min() or ((gaps % SECOND).any() and (gaps % gaps.min()).any())))


def _gaps(rows: Rows) -> np.ndarray:
    gaps = rows.keys.select(pl.col("time").cast(pl.Int64).sort().diff().over("series"))
    return gaps.to_series().drop_nulls().to_numpy()


def bars(rows: Rows, options: ReadOptions, report: Report, has_header: bool) -> pl.DataFrame:
    """The rows as bars, in their own order, with the adjusted close applied."""
    table = rows.table
    roles = {role: rows.find(role) for role in (*PRICES, "adjusted")}
    roles["close"] = rows.find("close", "price") or roles["adjusted"]
    if {"close", "price"} & options.roles.keys() and "adjusted" not in rows.named:
        roles["adjusted"] = None  # the close that was asked for is not to be replaced
    if roles["close"] is None:
        roles |= {side: rows.find(side) for side in ("bid", "ask")}
        if not (roles["bid"] and roles["ask"]):
            raise DataError(
                f"{table.label} has no close, price, or bid and ask: give --columns close=NAME, or to "
                f"forecast another column, name it with --target; {listing(table.columns)}"
            )
    # Other programs' spreads are in other units, so these are taken from tickcast's own bars only.
    flow = [name for name in BOOK if name in rows.free and set(BAR_COLUMNS) <= set(table.columns)]
    values = _values(rows, roles | {name: name for name in flow}, "volume", options, report)
    if "close" not in values:
        values["close"] = (values.pop("bid") + values.pop("ask")) / 2
        report.note("close is the mid price")
    if missing := [role for role in PRICES if role not in values]:
        report.note(f"there is no {' or '.join(missing)}: open is the close, and high and low span the two")
    _complete(values, report)
    contract = rows.find("contract")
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
        report.note("there is no volume: it is 0, unless --columns volume=NAME gives one")
        whole = whole.with_columns(volume=0.0)
    report.keep("bars with an empty volume, as 0", whole["volume"].null_count())
    # Only text is an export: a frame's rows are its maker's choice.
    idle = (pl.col("volume") == 0).fill_null(False) & (table.separator is not None)
    return whole.with_columns(
        pl.col("volume").fill_null(0.0),
        pl.col(flow).fill_null(float("nan")),
        idle.alias(_IDLE),
    ).select(*BAR_COLUMNS, *flow, *options.input_columns, _IDLE, PLACE, ROW)


def _complete(prices: dict[str, pl.Series], report: Report) -> None:
    """Make the open, high and low that are absent, or that are a 0 which the bar's other prices rule out."""
    close = prices["close"]
    start, high, low = (prices.get(role, close) for role in PRICES[:3])
    untraded = ((high == 0) & (low == 0) & (start == 0) & (close > 0)).fill_null(False)
    no_open = untraded | ((start == 0) & (low > 0)).fill_null(False)
    report.keep("bars whose open is a 0 that means none, with the close in its place", int(no_open.sum()))
    start = prices["open"] = close.zip_with(no_open, start)
    for role, edge in (("high", start > close), ("low", start < close)):
        body = start.zip_with(edge, close)
        prices[role] = body.zip_with(untraded, prices[role]) if role in prices else body
    prices["close"] = close.set(((close == 0) & (low > 0)).fill_null(False), None)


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
        roles = {role: rows.find(role) for role in ("bid", "ask", "bid_size", "ask_size")}
        roles = {"price": rows.find("price", "close")} | roles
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
    volumes = _volume_columns(rows)
    names = [*used.values(), *(name for summed in volumes for name in summed)]
    parsed = cells.numbers(rows.table, list(dict.fromkeys(names)), options)
    if "adjusted" in used and not parsed[used["adjusted"]].count():
        del used["adjusted"]
    values = {role: parsed[name] for role, name in used.items()}
    if volumes:
        # MetaTrader has a real volume that is zero for most instruments, and a count of ticks.
        filled = (v for v in volumes if 2 * (parsed[v[0]] > 0).sum() > len(parsed[v[0]]))
        summed = rows.table.habits.setdefault("volume", next(filled, volumes[0]))
        used[amount] = "+".join(summed)
        first, *others = (_volume(rows, parsed[name], report) for name in summed)
        values[amount] = sum(others, first)
    report.note(", ".join(f"{role} is {name!r}" for role, name in used.items()))
    return values


def _volume_columns(rows: Rows) -> list[list[str]]:
    """Each way to the volume, best first: the columns that add up to it."""
    if "volume" in rows.named:
        return [terms(rows.table.columns, rows.named["volume"], rows.table.label)]
    halves = [name for role in ("up_volume", "down_volume") if (name := rows.find(role))]
    return [[name] for name in find_all(rows.free, "volume", rows.named)] or [halves] * (len(halves) == 2)


def _volume(rows: Rows, values: pl.Series, report: Report) -> pl.Series:
    """A column of volumes. Brokers write -1 where they have none, as for currencies."""
    absent = (values == -1).fill_null(False)
    problem = "is a negative volume: if another column is the volume, give --columns volume=NAME"
    rows.table.refuse((values < 0) & ~absent, rows.table.frame[values.name], problem)
    report.keep("rows with a volume of -1, which means none, as 0", int(absent.sum()))
    return values.set(absent, 0.0)
