"""Files, folders, globs and frames to clean series."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import polars as pl

from tickcast.config import MARKET_TARGETS, check_options
from tickcast.data.databento.framing import is_dbn
from tickcast.data.frames import BAR_COLUMNS, BOOK, PANEL_COLUMNS, STAMP, is_dated, stamps_of, starts_with
from tickcast.data.options import DAY, ReadOptions, format_interval, format_time
from tickcast.data.report import Report
from tickcast.data.resample import Built, ticks_to_bars, to_bars
from tickcast.data.tables import market, panel
from tickcast.data.tables.columns import find, key, lookup, require
from tickcast.data.tables.paths import expand
from tickcast.data.tables.rows import PLACE, Rows, check_names, keyed, one_per_stamp, stack
from tickcast.data.tables.sources import Source, open_source
from tickcast.data.tables.table import ROW
from tickcast.errors import ConfigError, DataError, TickcastWarning, listed

if TYPE_CHECKING:
    from tickcast.data.bars.builder import BarBuilder

NIXTLA_COLUMNS = ("unique_id", "ds", "y")
_LISTED_SERIES = 10


class Loaded(NamedTuple):
    """A market or panel frame, what its read understood, and the bar builder's state if one ran."""

    frame: pl.DataFrame
    report: Report
    builder: BarBuilder | None = None


def read(source: Any, *, target: str | Sequence[str] = (), **options: Any) -> pl.DataFrame:
    """Read market data as front-month bars, or the columns that `target` names as a panel.

    `source` is a path, a folder, a glob, a Polars or pandas frame, or a list of them. `options` are
    the fields of `ReadOptions`. Bars are `series, time, open, high, low, close, volume, contract`,
    and a panel is `series, time, value`; any named input columns follow. Rows are sorted by series
    and time, which is in UTC.

    >>> bars = read("glbx-*.dbn.zst", interval="5m")
    >>> panel = read("sales.csv", target="sales", series="store", known=["promotion"])
    """
    check_options(options, ReadOptions)
    return load(source, ReadOptions(**options), (target,) if isinstance(target, str) else target).frame


def load(source: Any, options: ReadOptions, targets: Sequence[str] = ()) -> Loaded:
    """`read`, with its report. Loading the result again changes nothing.

    One market target, such as `volume`, gives bars, unless the data has that column and no prices.
    """
    report, targets = Report(), tuple(dict.fromkeys(targets))
    items = expand(source, report)
    dbn = [item for item in items if isinstance(item, Path) and is_dbn(item)]
    wanted = [*targets, *options.input_columns, *f"{options.time or ''},{options.series or ''}".split(",")]
    others = (item for item in items if not (isinstance(item, Path) and item in dbn))
    sources = [open_source(item, [name for name in wanted if name], report) for item in others]
    forecasts = [one for one in sources if {"known_at", "in_sample"} <= set(one.columns)]
    if forecasts and len(forecasts) < len(items):
        report.note(f"skipped {listed(one.label for one in forecasts)}: forecasts, not data")
        sources = [one for one in sources if one not in forecasts]
    columns = _target_columns(sources, targets, options, bool(dbn))
    if columns is None:
        check_names(options, BAR_COLUMNS)
        frame, builder = _bars(dbn, sources, options, report)
    else:
        check_names(options, PANEL_COLUMNS)
        if leaked := [name for name in columns if name in (*options.known, *options.static)]:
            raise ConfigError(
                f"the target {leaked[0]!r} cannot also be known ahead or static: that is a leak"
            )
        if dbn or (sources and _is_databento(sources[0])):
            bars = _bars(
                dbn, sources, replace(options, static=(), known=(), observed=(), categorical=()), report
            )
            sources = [open_source(bars.frame, (), report)]
        frame, builder = _panel(sources, columns, options, report), None
    if frame.is_empty():
        raise _no_rows(sources, report)
    _check_not_a_filter(frame, sources, options)
    return Loaded(_only(frame, options, report), report, builder)


def load_future(source: Any, options: ReadOptions, *, panel: bool = True) -> pl.DataFrame:
    """Known inputs for times to come: `series` if the source has them, `time`, and the known columns."""
    report, frames = Report(), []
    categorical = tuple(name for name in options.categorical if name in options.known)
    options = replace(options, static=(), observed=(), categorical=categorical, name=None)
    sources = [open_source(item, options.known, report) for item in expand(source, report)]
    by_series, parts = False, (options.series or "").split(",")
    for one in sources:
        partly = any(_has(one, name) for name in parts)
        for name in (*options.known, *(parts if partly else ())):
            require(one.columns, name, f"the table of known inputs, {one.label},")
        for rows in keyed(one.tables(), _where_present(one, options), report, panel=panel):
            by_series |= rows.has_series
            keys = rows.keys if rows.has_series else rows.keys.with_columns(series=pl.lit(""))
            frames.append(keys.select("series", "time", *options.known, PLACE, ROW))
    if not frames:
        raise _no_rows(sources, report)
    frame = stack(frames)
    try:
        frame = one_per_stamp(frame, options, report)
    except DataError:
        if by_series or not options.series:
            raise
        raise DataError(
            f"the table of known inputs repeats times, and has no column {options.series}"
        ) from None
    return frame if by_series else frame.drop("series")


def summary(frame: pl.DataFrame) -> Iterator[str]:
    """A line on each of the first series of a loaded frame: its rows, their spacing and their span."""
    spans = frame.group_by("series", maintain_order=True).agg(
        rows=pl.len(), first=STAMP.first(), last=STAMP.last(), gap=STAMP.diff().quantile(0.5, "lower")
    )
    zone = " UTC" if is_dated(frame) else ""
    for name, rows, first, last, gap in spans.head(_LISTED_SERIES).iter_rows():
        spacing = f", {format_interval(int(gap))} apart," if gap else ""
        yield f"{name}: {rows:,} rows{spacing} from {format_time(first)} to {format_time(last)}{zone}"
    if spans.height > _LISTED_SERIES:
        yield f"and {spans.height - _LISTED_SERIES:,} more series, {frame.height:,} rows in all"


def _check_not_a_filter(frame: pl.DataFrame, sources: Sequence[Source], options: ReadOptions) -> None:
    """Data that names its series has no use for `series` or `name`: refuse one that is meant to choose."""
    for option, value in (("series", options.series), ("name", options.name)):
        if value and not options.only and not any(_has(source, value) for source in sources):
            chosen = frame["series"].is_in(value.split(","))
            if chosen.any() and not chosen.all():
                raise ConfigError(f"--{option} does not choose among series: give --only {value} (only=)")


def _only(frame: pl.DataFrame, options: ReadOptions, report: Report) -> pl.DataFrame:
    """The series that the options keep. One that has only its file's name may be any of them."""
    names = frame["series"].unique(maintain_order=True).to_list() if options.only else []
    if not names or (len(names) == 1 and names[0] in report.unnamed):
        return frame
    kept = list(filter(options.keeps, names))
    absent = [name for name in options.only if not any(f"{k}/".startswith(f"{name}/") for k in kept)]
    text = f"the data has no series {listed(absent)}, which --only names; it has {listed(names)}"
    if not kept:
        raise DataError(text)
    if absent:
        warnings.warn(text, TickcastWarning, stacklevel=2)
    chosen = frame.filter(pl.col("series").is_in(kept))
    report.drop("rows of series that --only leaves out", frame.height - chosen.height)
    return chosen


def _has(source: Source, names: str | None) -> bool:
    return bool(names) and all(lookup(source.columns, name) for name in str(names).split(","))


def _where_present(source: Source, options: ReadOptions) -> ReadOptions:
    """`options`, with the time and the series found by name if `source` lacks the columns they name."""
    time, series = (names if _has(source, names) else None for names in (options.time, options.series))
    return replace(options, time=time, series=series)


def _is_databento(source: Source) -> bool:
    if "rtype" not in source.columns:
        return False
    from tickcast.data.databento.table import is_databento

    return is_databento(source.columns)


def _target_columns(
    sources: Sequence[Source], targets: tuple[str, ...], options: ReadOptions, dbn: bool
) -> tuple[str, ...] | None:
    """The columns to read as a panel, or None for bars."""
    first = sources[0] if sources and not dbn else None
    free = [name for name in first.columns if name not in options.input_columns] if first else []
    priced = first is None or market.has_prices(free)
    if first and starts_with(first.columns, PANEL_COLUMNS):
        return targets or ("value",)
    if not targets:
        return NIXTLA_COLUMNS[-1:] if first and _has(first, ",".join(NIXTLA_COLUMNS[1:])) else None
    if not set(targets) <= set(MARKET_TARGETS):
        return targets
    if len(targets) > 1:
        if priced:
            raise ConfigError(f"a model has one market target: fit one for each of {', '.join(targets)}")
        return targets
    if (
        first
        and _has(first, targets[0])
        and (not priced or (targets == ("volume",) and _is_sales(first, options)))
    ):
        return targets
    return None


def _is_sales(source: Source, options: ReadOptions) -> bool:
    """Whether a table with a volume and a price is of goods sold, rather than of bars or trades."""
    if find(source.columns, "open", "high", "low", "adjusted", "bid") or "close" in map(key, source.columns):
        return False
    first = next(_rows(source, options, Report()), None)
    return first is not None and not market.are_ticks(first) and not (stamps_of(first.keys) % DAY).any()


def _rows(
    source: Source, options: ReadOptions, report: Report, targets: Sequence[str] = ()
) -> Iterator[Rows]:
    if starts_with(source.columns, PANEL_COLUMNS if targets else BAR_COLUMNS):
        # Options that named the columns of the original do not apply to what was made of it.
        options = _where_present(source, replace(options, series=None) if targets else options)
    for rows in keyed(source.tables(), options, report, targets, panel=bool(targets)):
        if not rows.has_series and not targets:
            report.unnamed.add(source.name)
        yield rows


def _panel(
    sources: Sequence[Source], targets: tuple[str, ...], options: ReadOptions, report: Report
) -> pl.DataFrame:
    by_file = len({source.name for source in sources}) > 1
    frames = []
    for source in sources:
        loaded = starts_with(source.columns, PANEL_COLUMNS) and (len(targets) == 1 or "value" not in targets)
        own = ("value",) if loaded and not _has(source, ",".join(targets)) else targets
        frames += panel.values(_rows(source, options, report, own), own, options, report, by_file)
    if not frames:
        raise _no_rows(sources, report)
    frame = one_per_stamp(stack(frames), options, report)
    panel.check_spacing(frame, options)
    return frame


def _bars(dbn: Sequence[Path], sources: Sequence[Source], options: ReadOptions, report: Report) -> Built:
    interval, parts = options.interval_ns, []
    if dbn and options.input_columns:
        raise DataError(
            f"DBN has no column {options.input_columns[0]!r}: read the bars, join it, and use that table"
        )
    if dbn:
        from tickcast.data.databento.files import read_dbn

        parts.append(read_dbn(dbn, interval, report, options.keep))
    # The user's columns need the general reader, which takes Databento's decimal bars too.
    exports = [source for source in sources if _is_databento(source) and not options.input_columns]
    if exports:
        from tickcast.data.databento.table import read_tables

        files = [(source.path, market.databento_records(source, options, report)) for source in exports]
        parts.append(read_tables(files, interval, report, options.keep))
    parts += _general([source for source in sources if source not in exports], options, report)
    if not parts:
        raise _no_rows(sources, report)
    if len(parts) == 1:
        return parts[0]
    return Built(one_per_stamp(_with_flow([part.frame for part in parts], options), options, report), None)


def _general(sources: Sequence[Source], options: ReadOptions, report: Report) -> list[Built]:
    """Bars from the sources that hold bars, and bars from those that hold ticks."""
    frames, parts = [], []
    ticks: dict[str, list[tuple[int, Source]]] = {}
    for source in sources:
        # Only a glance, so that ticks can be put in order with no more than one chunk in memory.
        first = next(_rows(source, options, Report()), None) if market.may_be_ticks(source.columns) else None
        if first and market.are_ticks(first):
            start = int(stamps_of(first.keys).min())
            names = first.keys["series"].unique()
            ticks.setdefault(names[0] if len(names) == 1 else "", []).append((start, source))
        else:
            frames += [
                market.bars(rows, options, report, source.has_header)
                for rows in _rows(source, options, report)
            ]
    if frames:
        frame = one_per_stamp(_with_flow(frames, options), options, report)
        frames.clear()  # a copy of every row, which the rolls would otherwise add to
        frame = market.without_filler(frame, report)
        parts.append(to_bars(frame, options.interval_ns, report, options.tz))
    if ticks and options.input_columns:
        raise DataError(
            f"ticks cannot carry {options.input_columns[0]!r}: make bars, join it, and use that table"
        )
    for files in ticks.values():
        chunks = (
            chunk
            for _, source in sorted(files, key=lambda file: file[0])
            for chunk in market.ticks(_rows(source, options, report), options, report)
        )
        parts.append(ticks_to_bars(chunks, options.interval_ns, report, options.tz))
    return parts


def _with_flow(frames: Sequence[pl.DataFrame], options: ReadOptions) -> pl.DataFrame:
    """The frames as one, with the book's columns ahead of the user's and NaN where a frame lacks them."""
    frame = stack(frames)
    flow = [name for name in BOOK if name in frame.columns and name not in options.input_columns]
    order = [*BAR_COLUMNS, *flow, *options.input_columns]
    return frame.select(*order, pl.exclude(order)).with_columns(pl.col(flow).fill_null(float("nan")))


def _no_rows(sources: Sequence[Source], report: Report) -> DataError:
    where = sources[0].label if len(sources) == 1 else "the data"
    dropped = "".join(f"; dropped {count:,} {what}" for what, count in report.dropped.items())
    return DataError(f"{where} holds no rows of data{dropped}")
