"""What bars, ticks and panels share: a series and a stamp for each row, and one row for each stamp."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import polars as pl

from tickcast.data.frames import is_dated, starts_with
from tickcast.data.options import ReadOptions, format_time
from tickcast.data.report import Report
from tickcast.data.symbols import identify
from tickcast.data.tables import cells, stamps
from tickcast.data.tables.columns import find, key, lookup, named_roles, require, require_list
from tickcast.data.tables.table import ROW, Table
from tickcast.errors import ConfigError, DataError

PLACE = " place"
LEFT_OUT = "rows of series that --only leaves out"


@dataclass(frozen=True)
class Rows:
    """A table's data rows, and beside them `series`, `time`, the user's columns, `PLACE` and `ROW`."""

    table: Table
    keys: pl.DataFrame
    # The table's columns that have no role yet.
    free: list[str]
    has_series: bool
    # The columns whose role is settled, whatever they are called.
    named: dict[str, str] = field(default_factory=dict)

    def find(self, *roles: str) -> str | None:
        """The best free column for the first of `roles` that has one."""
        return find(self.free, *roles, named=self.named)


def keyed(
    tables: Iterable[Table],
    options: ReadOptions,
    report: Report,
    targets: Sequence[str] = (),
    *,
    panel: bool = False,
    daily: bool | None = None,
    by_file: bool = False,
) -> Iterator[Rows]:
    """The rows of each table that has any. With `by_file`, files' names tell series apart."""
    for whole in tables:
        taken = [require(whole.columns, name, whole.label) for name in options.input_columns]
        spoken_for = [
            lookup(whole.columns, name) or name for name in (*options.known, *options.observed, *targets)
        ]
        given = named_roles(whole.columns, options.roles, whole.label) if options.columns else {}
        contract = given.pop("contract", None)
        spoken_for += given.values()
        times = stamps.time_columns(whole, options, spoken_for)
        table = stamps.data_rows(whole, times, report)
        if table.frame.is_empty():
            continue
        names = _series_columns(table, options, spoken_for, contract)
        series = _series(table, names, options)
        if options.only and (names or table.named or (by_file and not options.name)):
            table, series = _chosen(table, series, options, report)
            if series.is_empty():
                continue
        report.note(f"time is {' and '.join(map(repr, times))}")
        if names:
            report.note(f"series is {' and '.join(map(repr, names))}")
        inputs = {
            name: cells.inputs(table, column, options, name in options.categorical)
            for name, column in zip(options.input_columns, taken, strict=True)
        }
        for name, column in inputs.items():
            if column.dtype == pl.String:
                report.note(f"{name!r} holds labels")
        time = stamps.parse(table, ",".join(times), series, options, report, panel=panel, daily=daily)
        keys = pl.DataFrame({**inputs, "series": series, "time": time, ROW: table.frame[ROW]})
        keys = keys.with_columns(pl.lit(table.place, pl.Categorical).alias(PLACE))
        free = [name for name in table.columns if name not in (*times, *names, *taken)]
        named = named_roles(table.columns, options.roles, table.label)
        yield Rows(table, keys, free, bool(names or options.name or table.named), named)


def _chosen(table: Table, series: pl.Series, options: ReadOptions, report: Report) -> tuple[Table, pl.Series]:
    """The rows that may belong to a series that `only` names, so that no fault in another refuses them."""

    def wanted(name: str) -> bool:
        instrument = identify(name)
        if any(chosen.startswith(f"{name}/") for chosen in options.only):  # one target of a panel's group
            return True
        return options.keeps(name) or instrument is None or options.keeps(instrument.series)

    others = [name for name in series.unique() if not wanted(name)]
    report.left_out.update(others)
    kept = ~series.is_in(others)
    report.drop(LEFT_OUT, len(kept) - int(kept.sum()))
    return table.having(table.frame.filter(kept)), series.filter(kept)


def check_names(options: ReadOptions, reserved: Sequence[str]) -> None:
    """Refuse input columns that would overwrite the result's own."""
    for name in options.input_columns:
        if name in reserved:
            raise ConfigError(
                f"an input column cannot be called {name!r}, which tickcast uses itself: rename it"
            )


def stack(frames: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """The frames as one. A column that is text in any of them is text in all."""
    if len(set(map(is_dated, frames))) > 1:
        raise DataError("some of the tables have dates and others step numbers: name one column with --time")
    text = {name for frame in frames for name, dtype in frame.schema.items() if dtype == pl.String}
    alike = (f.with_columns(cells.labels(f[name]) for name in text if name in f.columns) for f in frames)
    return pl.concat(alike, how="diagonal_relaxed")


def one_per_stamp(frame: pl.DataFrame, options: ReadOptions, report: Report) -> pl.DataFrame:
    """Sorted by series and time. Repeated rows are dropped, and conflicting ones are an error."""
    series, time = pl.col("series"), pl.col("time")
    rising = (series > series.shift()) | ((series == series.shift()) & (time > time.shift()))
    if not frame.select(rising.all()).item():
        keys = [name for name in ("series", "time", "contract") if name in frame.columns]
        frame = frame.sort(keys, maintain_order=True)
        values = [name for name in frame.columns if name not in (PLACE, ROW)]
        repeated = frame.select(_as_previous(values)).to_series()
        report.drop("repeated rows", int(repeated.sum()))
        frame = frame.filter(~repeated) if options.keep != "last" else frame
        clash = frame.select(_as_previous(keys)).to_series()
        if clash.any() and options.keep is None:
            raise DataError(_conflict(frame.slice(clash.arg_true()[0] - 1, 2)))
        conflicts = int(clash.sum()) - int(repeated.sum()) * (options.keep == "last")
        report.drop(f"rows that conflict with the {options.keep} for their stamp", conflicts)
        frame = frame.filter(~(clash.shift(-1, fill_value=False) if options.keep == "last" else clash))
    return frame.drop(PLACE, ROW, strict=False)


def _as_previous(columns: Sequence[str]) -> pl.Expr:
    return pl.all_horizontal(pl.col(name).eq_missing(pl.col(name).shift()) for name in columns)


def _conflict(pair: pl.DataFrame) -> str:
    rows = pair.rows(named=True)
    places = (
        " and ".join(f"{row[PLACE]} {row[ROW]}" for row in rows) if PLACE in pair.columns else "two sources"
    )
    stamp = format_time(pair["time"].cast(pl.Int64)[0])
    return (
        f"{places}: conflicting rows for {rows[0]['series']!r} at {stamp} UTC. "
        "Give --keep first or --keep last; or --series or --time, if a column tells them apart; "
        "or --tz, if clocks went back then"
    )


def _series_columns(
    table: Table, options: ReadOptions, taken: Sequence[str], contract: str | None
) -> list[str]:
    if options.series:
        return require_list(table.columns, options.series, table.label)
    columns = [name for name in table.columns if name not in taken]
    name = find(columns, "series") or contract or find(columns, "contract")
    if name and key(name) == "series" and not starts_with(table.columns, ("series", "time")):
        name = table.habits.setdefault("series", _series_or_symbol(table, columns, name))
    return [name] if name and table.frame[name].count() else []


def _series_or_symbol(table: Table, columns: Sequence[str], series: str) -> str:
    """Beside a symbol, an exchange's `SERIES` is a class of shares, unless it leads and has more values."""
    symbol = next((name for name in columns if key(name) in ("symbol", "ticker")), None)
    if symbol is None or not table.frame[symbol].count():
        return series
    leads = columns.index(series) < columns.index(symbol)
    return series if leads and table.frame[series].n_unique() > table.frame[symbol].n_unique() else symbol


def _series(table: Table, columns: Sequence[str], options: ReadOptions) -> pl.Series:
    if not columns:
        name = table.name if table.named else options.name or table.name
        return pl.repeat(name, table.frame.height, dtype=pl.String, eager=True)
    parts = [cells.labels(table.frame[name], table) for name in columns]
    for part in parts:
        table.refuse(part.is_null(), part.fill_null(""), "is empty, so the row belongs to no series")
    return parts[0] if len(parts) == 1 else pl.select(pl.concat_str(parts, separator="/")).to_series()
