"""Files, folders, globs and frames to top-of-book events, a chunk at a time."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from tickcast.data.databento.framing import is_dbn
from tickcast.data.options import ReadOptions
from tickcast.data.report import Report
from tickcast.data.tables.archives import unpacked
from tickcast.data.tables.paths import expand
from tickcast.data.ticks import files
from tickcast.data.ticks.events import Events
from tickcast.data.ticks.layout import Status
from tickcast.data.ticks.merge import RowSource, merged
from tickcast.data.ticks.sequencer import DROPPED, Sequencer
from tickcast.errors import ConfigError, DataError, TickcastWarning, listed

# More late rows than both of these are not stray stamps: the input is out of order.
_LATE_ROWS, _LATE_SHARE = 100, 0.01


def read_events(data: Any, options: ReadOptions | None = None, report: Report | None = None) -> EventReader:
    """The events of `data`, which is what `tickcast.read` takes, in flat memory.

    Each series' chunks come in time order, and none ends inside a stamp; series may interleave. The one
    step back in time is after a lone far-off stamp, and it falls between two chunks.
    """
    return EventReader(data, options or ReadOptions(), Report() if report is None else report)


class EventReader(Iterator[Events]):
    """One pass over some data. Making it checks the start of each file, and fills in `unnamed`.

    `report` is complete once the events have ended. `sequencer` is then where a live feed may go on from.
    """

    def __init__(self, data: Any, options: ReadOptions, report: Report) -> None:
        if options.input_columns:
            raise ConfigError(f"a tick model takes no input columns, such as {options.input_columns[0]!r}")
        self.report, self._options, self._only_applies = report, options, True
        self.sequencer = Sequencer(lambda series: not self._only_applies or options.keeps(series))
        self._archives = ExitStack()
        items = self._archives.enter_context(unpacked(expand(data, report), report))
        paths = {item: None for item in items if isinstance(item, Path) and is_dbn(item)}
        previews = [files.preview(path) for path in paths]
        sources = files.row_sources(previews, self.sequencer.contracts, report)
        self._label, groups = str(previews[0]) if previews else "the data", list[list[RowSource]]()
        if tables := [item for item in items if not (isinstance(item, Path) and item in paths)]:
            groups = self._open_tables(tables, previews, sources)
        if previews:
            files.check_schemas(previews, report)
            # Tables may go on where the downloads end.
            groups = [[*sources, *(source for group in groups for source in group)]]
        self._events = self._read(groups)

    @property
    def unnamed(self) -> set[str]:
        """The series whose name came from a file's name or the default, and so says little."""
        return self.report.unnamed

    def __next__(self) -> Events:
        return next(self._events)

    def _open_tables(
        self, items: Sequence[Any], previews: list[files.Preview], sources: list[RowSource]
    ) -> list[list[RowSource]]:
        """The groups of ordinary tables. Databento's own are added to `previews` and `sources`."""
        from tickcast.data.databento.table import is_databento
        from tickcast.data.read import open_sources
        from tickcast.data.ticks import exports, tables

        options, report, contracts = self._options, self.report, self.sequencer.contracts
        ordinary = []
        for source in open_sources(items, (), options, report):
            if len(items) == 1 and not previews:
                self._label = source.label
            if {"known_at", "in_sample"} <= set(source.columns) and len(items) + len(previews) > 1:
                report.note(f"skipped {source.label}: forecasts, not data")
            elif is_databento(source.columns):
                previews.append(one := exports.preview(source, options))
                if one.rtype is not None:
                    rows = exports.rows(source, one.rtype, contracts, options, report)
                    sources.append(RowSource(one.first, rows))
            elif found := tables.preview(source, options, report):
                ordinary.append(found)
        report.unnamed.update(name for one in ordinary if not one.named for name in one.series)
        # A series that has only its file's name may be any of those that are wanted.
        self._only_applies = bool(previews or len(report.unnamed) != 1 or any(one.named for one in ordinary))
        return tables.row_groups(ordinary, contracts, options, report)

    def _read(self, groups: Sequence[Sequence[RowSource]]) -> Iterator[Events]:
        sequencer, tally = self.sequencer, self.sequencer.tally
        for group in groups:
            for rows in merged(group):
                yield from sequencer.feed(rows)
                if tally[Status.LATE] > _LATE_ROWS and tally[Status.LATE] > _LATE_SHARE * tally.sum():
                    raise DataError(
                        f"{self._label} is not in time order: {tally[Status.LATE]:,} rows come after "
                        "later ones of their series. Sort it by time"
                    )
        self._archives.close()
        yield from sequencer.release()
        sequencer.account(self.report)
        self._check_result()

    def _check_result(self) -> None:
        tally, only = self.sequencer.tally, self._options.only
        names = [*self.sequencer.contracts.series, *sorted(self.report.left_out)]
        absent = [name for name in only if name not in names] if self._only_applies else []
        if absent:
            text = f"the data has no series {listed(absent)}, which --only names; it has {listed(names)}"
            if len(absent) == len(only):
                raise DataError(text)
            warnings.warn(text, TickcastWarning, stacklevel=2)
        if partial := tally[Status.PARTIAL_BOOK]:
            text = (
                f"{self._label} starts after orders were placed, so {partial:,} of its records give no "
                "quote: request mbo from 00:00 UTC, where a snapshot is, or use mbp-1"
            )
            if partial > tally[Status.TAKEN] + tally[Status.UNCHANGED]:
                raise DataError(text)
            warnings.warn(text, TickcastWarning, stacklevel=2)
        if not tally[Status.TAKEN]:
            causes = "".join(f"; dropped {tally[s]:,} {what}" for s, what in DROPPED.items() if tally[s])
            raise DataError(f"{self._label} gives no quotes{causes}")
