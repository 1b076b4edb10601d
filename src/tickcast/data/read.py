"""Files, folders, globs and frames to clean series."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import polars as pl

from tickcast.config import MARKET_TARGETS, check_options
from tickcast.data.databento.framing import is_dbn
from tickcast.data.frames import BAR_COLUMNS, BOOK, PANEL_COLUMNS, stamps_of, starts_with
from tickcast.data.options import DAY, HOUR, ReadOptions
from tickcast.data.report import Report
from tickcast.data.resample import Built, ticks_to_bars, to_bars
from tickcast.data.tables import market, panel, selection
from tickcast.data.tables.archives import unpacked
from tickcast.data.tables.bar_times import stamped_at_open, without_live_rows
from tickcast.data.tables.columns import find, key, named_roles, require
from tickcast.data.tables.paths import expand, series_names
from tickcast.data.tables.rows import LEFT_OUT, PLACE, Rows, check_names, keyed, one_per_stamp, stack
from tickcast.data.tables.sources import Source, open_source
from tickcast.data.tables.table import ROW
from tickcast.data.tables.zones import carried_zone
from tickcast.errors import ConfigError, DataError, listed

if TYPE_CHECKING:
    from tickcast.data.bars.builder import BarBuilder

NIXTLA_COLUMNS = ("unique_id", "ds", "y")


class Loaded(NamedTuple):
    """A market or panel frame, what its read understood, and the bar builder's state if one ran."""

    frame: pl.DataFrame
    report: Report
    builder: BarBuilder | None = None

    @property
    def zone(self) -> str | None:
        """The zone in force: `tz`, or else the one that the stamps carry. The frame itself is in UTC."""
        return self.report.zone

    @property
    def day_lag(self) -> int:
        """Nanoseconds by which a bar of a day or more may end after its stamp plus its size."""
        from tickcast.data.calendars import day_lag

        # Where stamps keep a local hour, the bar in which the clocks go back is an hour longer.
        gaps = np.diff(stamps_of(self.frame))
        gaps = gaps[gaps > 0]
        longer = len(gaps) and gaps.min() > DAY // 2 and (gaps == np.median(gaps) + HOUR).any()
        return max(day_lag(self.report.day_zone), HOUR if longer else 0)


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

    Market targets, such as `volume`, give bars, unless the data has those columns and no prices.
    """
    report = Report()
    with unpacked(expand(source, report), report) as items:
        frame, builder = _load(items, options, tuple(dict.fromkeys(targets)), report)
    report.zone = report.day_zone = options.tz or carried_zone(report)
    if report.zone not in (options.tz, "UTC"):
        report.note(f"the stamps' own zone, {report.zone}, counts as --tz")
    if builder and builder.interval >= DAY and options.interval:
        # The builder cut the days, each market's in its own zone.
        report.day_zone = builder.day_zone
        report.zone = report.zone or (None if builder.day_zone == "UTC" else builder.day_zone)
    return Loaded(selection.only(frame, options, report), report, builder)


def open_sources(
    items: Sequence[Any], wanted: Sequence[str], options: ReadOptions, report: Report
) -> list[Source]:
    """Files and frames as sources. `wanted` are columns to expect, besides those that `options` name."""
    keys = f"{options.time or ''},{options.series or ''}".split(",")
    wanted = [name for name in (*wanted, *options.input_columns, *options.roles.values(), *keys) if name]
    names = series_names(item for item in items if isinstance(item, Path))
    return [
        open_source(item, wanted, report, options.encoding, names[item] if isinstance(item, Path) else None)
        for item in items
    ]


def _load(items: Sequence[Any], options: ReadOptions, targets: tuple[str, ...], report: Report) -> Built:
    dbn = [item for item in items if isinstance(item, Path) and is_dbn(item)]
    others = [item for item in items if not (isinstance(item, Path) and item in dbn)]
    sources = open_sources(others, targets, options, report)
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
        raise _no_rows(sources, options, report)
    selection.check_not_a_filter(frame, sources, options)
    return Built(frame, builder)


def load_future(
    source: Any, options: ReadOptions, *, panel: bool = True, interval: int | None = None
) -> pl.DataFrame:
    """Known inputs for times to come: `series` if the source has them, `time`, and the known columns.

    `interval` is the model's bar size in nanoseconds, which a table of a few events cannot show.
    """
    interval = interval or options.interval_ns
    daily = None if interval is None else interval >= DAY
    report, frames = Report(), []
    categorical = tuple(name for name in options.categorical if name in options.known)
    options = replace(
        options, static=(), observed=(), categorical=categorical, name=None, only=(), columns=()
    )
    sources = open_sources(expand(source, report), (), options, report)
    by_series, parts = False, (options.series or "").split(",")
    for one in sources:
        partly = any(one.has(name) for name in parts)
        for name in (*options.known, *(parts if partly else ())):
            require(one.columns, name, f"the table of known inputs, {one.label},")
        for rows in keyed(one.tables(), _where_present(one, options), report, panel=panel, daily=daily):
            by_series |= rows.has_series
            keys = rows.keys if rows.has_series else rows.keys.with_columns(series=pl.lit(""))
            frames.append(keys.select("series", "time", *options.known, PLACE, ROW))
    if not frames:
        raise _no_rows(sources, options, report)
    frame = stack(frames)
    try:
        frame = one_per_stamp(frame, options, report)
    except DataError:
        if by_series or not options.series:
            raise
        raise DataError(
            f"the table of known inputs repeats times, and has no column {options.series}"
        ) from None
    if options.stamps == "close":
        frame = stamped_at_open(frame, interval)
    return frame if by_series else frame.drop("series")


def _where_present(source: Source, options: ReadOptions) -> ReadOptions:
    """`options`, with the time and the series found by name if `source` lacks the columns they name."""
    time, series = (names if source.has(names) else None for names in (options.time, options.series))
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
    priced = first is None or market.has_prices(
        free, named_roles(first.columns, _for_source(first, options).roles, first.label)
    )
    if first and starts_with(first.columns, PANEL_COLUMNS):
        return targets or ("value",)
    if not targets and options.columns:
        return None
    if not targets:
        return NIXTLA_COLUMNS[-1:] if first and first.has(",".join(NIXTLA_COLUMNS[1:])) else None
    if not set(targets) <= set(MARKET_TARGETS):
        return targets
    if len(targets) > 1:
        return None if priced else targets
    if (
        first
        and first.has(targets[0])
        and (not priced or (targets == ("volume",) and _is_sales(first, options)))
    ):
        return targets
    return None


def _is_sales(source: Source, options: ReadOptions) -> bool:
    """Whether a table with a volume and a price is of goods sold, rather than of bars or trades."""
    if find(source.columns, "open", "high", "low", "adjusted", "bid") or "close" in map(key, source.columns):
        return False
    if options.columns:
        return False
    first = next(_rows(source, options, Report()), None)
    return (
        first is not None and not market.are_ticks(first, options) and not (stamps_of(first.keys) % DAY).any()
    )


def _for_source(source: Source, options: ReadOptions) -> ReadOptions:
    """Options that describe an original do not apply to what tickcast made of it."""
    if starts_with(source.columns, PANEL_COLUMNS) or starts_with(source.columns, BAR_COLUMNS):
        return replace(options, columns=(), stamps=None)
    return options


def _rows(
    source: Source, options: ReadOptions, report: Report, targets: Sequence[str] = (), by_file: bool = False
) -> Iterator[Rows]:
    options = _for_source(source, options)
    if starts_with(source.columns, PANEL_COLUMNS if targets else BAR_COLUMNS):
        options = _where_present(source, replace(options, series=None) if targets else options)
    for rows in keyed(source.tables(), options, report, targets, panel=bool(targets), by_file=by_file):
        if not rows.has_series and not targets:
            report.unnamed.add(source.name)
        yield rows


def _panel(
    sources: Sequence[Source], targets: tuple[str, ...], options: ReadOptions, report: Report
) -> pl.DataFrame:
    by_file = len({source.name for source in sources}) > 1
    frames: list[pl.DataFrame] = []
    closing: list[pl.DataFrame] = []
    for source in sources:
        loaded = starts_with(source.columns, PANEL_COLUMNS) and (len(targets) == 1 or "value" not in targets)
        own = ("value",) if loaded and not source.has(",".join(targets)) else targets
        values = panel.values(_rows(source, options, report, own, by_file), own, options, report, by_file)
        (closing if _for_source(source, options).stamps == "close" else frames).extend(values)
    if closing:
        frames.append(stamped_at_open(one_per_stamp(stack(closing), options, report)))
    if not frames:
        raise _no_rows(sources, options, report)
    frame = one_per_stamp(stack(frames), options, report)
    panel.check_spacing(frame, options)
    return frame


def _bars(dbn: Sequence[Path], sources: Sequence[Source], options: ReadOptions, report: Report) -> Built:
    interval, parts = options.interval_ns, []
    # Bars that are built from quotes bring the book's columns with them.
    joined = [name for name in options.input_columns if name not in BOOK or name not in options.observed]
    if dbn and joined:
        raise DataError(f"DBN has no column {joined[0]!r}: read the bars, join it, and use that table")
    if dbn:
        from tickcast.data.databento.files import read_dbn

        parts.append(read_dbn(dbn, interval, report, options.keep, options.tz))
    # The user's columns need the general reader, which takes Databento's decimal bars too.
    exports = [
        source
        for source in sources
        if _is_databento(source) and not joined and not {*options.observed} & {*source.columns}
    ]
    if exports:
        from tickcast.data.databento.table import read_tables

        files = [(source.path, market.databento_records(source, options, report)) for source in exports]
        parts.append(read_tables(files, interval, report, options.keep, options.tz))
    if absent := [name for part in parts for name in options.observed if name not in part.frame.columns]:
        raise DataError(f"this schema gives no {absent[0]!r}: mbp-1 and tbbo give {listed(BOOK)}")
    parts += _general([source for source in sources if source not in exports], options, report)
    if not parts:
        raise _no_rows(sources, options, report)
    if len(parts) == 1:
        return parts[0]
    return Built(one_per_stamp(_with_flow([part.frame for part in parts], options), options, report), None)


def _general(sources: Sequence[Source], options: ReadOptions, report: Report) -> list[Built]:
    """Bars from the sources that hold bars, and bars from those that hold ticks."""
    frames: list[pl.DataFrame] = []
    closing: list[pl.DataFrame] = []
    ticks: dict[str, list[tuple[int, Source]]] = {}
    by_file, parts = len({source.name for source in sources}) > 1, []
    for source in sources:
        # Ticks get only a glance, so that they can be put in order with no more than one chunk in memory.
        glance = Report()
        chunks = _rows(source, options, glance, by_file=by_file)
        first = next(chunks, None)
        if first and market.are_ticks(first, options):
            start = int(stamps_of(first.keys).min())
            names = first.keys["series"].unique()
            ticks.setdefault(names[0] if len(names) == 1 else "", []).append((start, source))
            report.add(Report(zones=glance.zones, offsets=glance.offsets))
            continue
        own = _for_source(source, options)
        for rows in chain([first] if first else [], chunks):
            (closing if own.stamps == "close" else frames).append(
                market.bars(rows, own, glance, source.has_header)
            )
        report.add(glance)
    zone = options.tz or carried_zone(report)
    if closing:
        frame = without_live_rows(one_per_stamp(_with_flow(closing, options), options, report), report)
        frames.append(stamped_at_open(frame))
        report.note("stamps are moved from each bar's close to its open")
    if frames:
        frame = one_per_stamp(_with_flow(frames, options), options, report)
        frames.clear()  # copies of every row, which the rolls would otherwise add to
        closing.clear()
        frame = without_live_rows(market.without_filler(frame, report), report)
        parts.append(to_bars(frame, options.interval_ns, report, zone))
    if ticks and options.input_columns:
        raise DataError(
            f"ticks cannot carry {options.input_columns[0]!r}: make bars, join it, and use that table"
        )
    for files in ticks.values():
        events = (
            chunk
            for _, source in sorted(files, key=lambda file: file[0])
            for chunk in market.ticks(_rows(source, options, report, by_file=by_file), options, report)
        )
        parts.append(ticks_to_bars(events, options.interval_ns, report, zone))
    return parts


def _with_flow(frames: Sequence[pl.DataFrame], options: ReadOptions) -> pl.DataFrame:
    """The frames as one, with the book's columns ahead of the user's and NaN where a frame lacks them."""
    frame = stack(frames)
    flow = [name for name in BOOK if name in frame.columns and name not in options.input_columns]
    order = [*BAR_COLUMNS, *flow, *options.input_columns]
    return frame.select(*order, pl.exclude(order)).with_columns(pl.col(flow).fill_null(float("nan")))


def _no_rows(sources: Sequence[Source], options: ReadOptions, report: Report) -> DataError:
    if report.left_out and set(report.dropped) <= {LEFT_OUT, "title lines"}:
        return DataError(selection.absence(options.only, sorted(report.left_out)))
    where = sources[0].label if len(sources) == 1 else "the data"
    dropped = "".join(f"; dropped {count:,} {what}" for what, count in report.dropped.items())
    return DataError(f"{where} holds no rows of data{dropped}")
