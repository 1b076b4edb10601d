"""Runs the builder over a whole input, and gives the frame and the account of what was dropped."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import polars as pl

from tickcast.data.bars.builder import BarBuilder
from tickcast.data.bars.layout import LONG_AGO, NEVER, Fate, Records
from tickcast.data.bars.screen import REFUTED, StampScreen
from tickcast.data.bars.ticks import Column
from tickcast.data.frames import PRICES, UTC
from tickcast.data.options import format_time
from tickcast.data.report import Report
from tickcast.errors import DataError

MAX_ROLLS_LISTED = 12
_DROPPED = {
    Fate.SPREAD: "of spreads",
    Fate.UNMAPPED: "of instruments with no symbol",
    Fate.UNDEFINED: "with an undefined time or price, or a crossed book",
    Fate.REPLAYED: "that an overlapping download repeats",
    Fate.DUPLICATE: "that repeat the one before",
    Fate.CONFLICT: "that conflict with another for the same stamp",
    Fate.LATE: "that are out of time order",
    Fate.OFF_GRID: "stamped off the grid of their size",
    Fate.OFF_MARKET: "of off-market (XOFF) publishers",
}


class Assembly:
    """One pass of `builder` over an input.

    `noun` is what the report calls its rows. `extra` names the fields of a bar that follow `contract`.
    """

    def __init__(
        self, builder: BarBuilder, noun: str, extra: Sequence[str], report: Report, keep: str | None = None
    ) -> None:
        self.builder, self._noun, self._report, self._keep = builder, noun, report, keep
        self._columns: dict[str, list[Column]] = {
            name: [] for name in ("time", *PRICES, "volume", "contract", *extra)
        }
        self._fates, self._refuted = np.zeros(len(Fate), np.int64), 0

    def __len__(self) -> int:
        return sum(map(len, self._columns["time"]))

    def screened(self, chunks: Iterable[Records | None]) -> Iterator[Records]:
        """One file's chunks, without rows whose stamps are refuted. None parts one stream from the next."""
        screen = StampScreen(self.builder.interval)
        for rows in chunks:
            if rows is None:
                yield screen.confirm(NEVER)
                screen = StampScreen(self.builder.interval)
            else:
                passed, refuted = screen.sift(rows)
                self._refuted += len(refuted)
                yield passed
        yield screen.confirm(NEVER)

    def take(self, chunks: Iterable[Records]) -> None:
        """Feed chunks of rows, each in time order."""
        for rows in filter(len, chunks):
            if self._keep == "last" and rows["span"][0] > 1:
                rows = rows.take(np.lexsort((-np.arange(len(rows)), rows["time"])))
            bars, fates = self.builder.feed(rows)
            counts = np.bincount(fates, minlength=len(Fate))
            if counts[Fate.CONFLICT] and self._keep is None:
                row = rows[np.argmax(fates == Fate.CONFLICT)]
                instrument = self.builder.instruments[row["contract"]]
                raise DataError(
                    f"{instrument.contract or instrument.series} has different bars for "
                    f"{format_time(row['time'])}, from downloads that disagree or are of different datasets: "
                    "choose with --keep first or --keep last"
                )
            self._add(bars)
            self._fates += counts

    def close(self, complete_until: int = LONG_AGO) -> None:
        """Close the bars that the rows complete, or that end by `complete_until`."""
        self._add(self.builder.finish(complete_until))

    def finish(self, what: str) -> pl.DataFrame:
        """The market frame. If there are none, the error calls the input `what`."""
        unfinished, held = self.builder.unfinished()
        dropped = {f"{self._noun} {why}": int(self._fates[fate]) for fate, why in _DROPPED.items()}
        dropped[f"{self._noun} {REFUTED}"] = self._refuted
        behind = int(self._fates[Fate.TAKEN]) - self.builder.rows_used - held
        dropped[f"{self._noun} of contracts other than the front month"] = behind
        dropped["unfinished last bars"] = unfinished
        for reason, count in dropped.items():
            self._report.drop(reason, count)
        if merged := int(self._fates[Fate.MERGED]):
            self._report.note(f"merged {merged:,} {self._noun} into those of other venues")
        if not len(self):
            causes = "; ".join(f"dropped {count:,} {reason}" for reason, count in dropped.items() if count)
            hint = "it holds no trade, so use ohlcv-1m or trades, or bbo-1s for bars of the mid price"
            raise DataError(f"{what} gives no bar: {causes or hint}")
        instruments = self.builder.instruments
        place = {name: i for i, name in enumerate(sorted({instrument.series for instrument in instruments}))}
        places = np.array([place[i.series] for i in instruments], np.min_scalar_type(len(place)))
        order = np.argsort(places[np.concatenate(self._columns["contract"])], kind="stable")
        columns = {name: np.concatenate(self._columns.pop(name)).take(order) for name in list(self._columns)}
        self._note_rolls(columns["contract"], columns["time"])
        index = pl.Series(columns["contract"])
        return pl.DataFrame(
            {"series": pl.Series([i.series for i in instruments], dtype=pl.String).gather(index)}
            | columns
            | {
                "time": pl.Series(columns["time"]).cast(UTC),
                "contract": pl.Series([i.contract for i in instruments], dtype=pl.String).gather(index),
            }
        )

    def _add(self, bars: Records) -> None:
        for name, parts in self._columns.items():
            parts.append(bars[name].copy())

    def _note_rolls(self, contracts: Column, times: Column) -> None:
        rolls: dict[str, list[str]] = {}
        for i in np.flatnonzero(contracts[1:] != contracts[:-1]) + 1:
            old, new = self.builder.instruments[contracts[i - 1]], self.builder.instruments[contracts[i]]
            if old.series == new.series:
                rolls.setdefault(new.series, []).append(f"{new.contract} at {format_time(times[i])}")
        for series, found in rolls.items():
            listed = found if len(found) <= MAX_ROLLS_LISTED else [found[0], "...", found[-1]]
            count = "once" if len(found) == 1 else f"{len(found)} times"
            self._report.note(f"{series} rolls {count}: to {', '.join(listed)}")
