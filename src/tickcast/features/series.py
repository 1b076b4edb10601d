"""A frame's series as arrays. Short ones are encoded together, since each call to Polars has a cost."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from tickcast.compiled.struct import F32, F64, I64
from tickcast.data.frames import batches, spans, stamps_of
from tickcast.features.columns import Columns, Group
from tickcast.features.covariates import KnownInputs

type FutureCovariates = Callable[[str], KnownInputs | None]  # a series' known inputs for times to come


@dataclass(frozen=True)
class SeriesRows:
    """Consecutive rows of one series, with the user's columns encoded. Index it with rows to get a part."""

    name: str
    time: I64
    values: Sequence[F64]  # a column for each of the kind's fields
    contract: I64  # places in `contracts`
    contracts: Sequence[str | None]
    static: F32  # [input], of the first row
    observed: F32  # [row, input]
    known: F32

    def __len__(self) -> int:
        return len(self.time)

    def __getitem__(self, rows: Any) -> SeriesRows:
        arrays = {name: getattr(self, name)[rows] for name in ("time", "contract", "observed", "known")}
        return replace(self, values=[column[rows] for column in self.values], **arrays)

    @property
    def known_inputs(self) -> KnownInputs:
        """The known inputs of the rows' own times."""
        return KnownInputs(self.time, self.known)


def each_series(frame: pl.DataFrame, fields: Sequence[str], columns: Columns) -> Iterator[SeriesRows]:
    """The series of a loaded frame, in order."""
    for batch in batches(frame):
        time, values, rows = stamps_of(batch), [batch[name].to_numpy() for name in fields], spans(batch)
        named = batch.get_column("contract", default=pl.Series(dtype=pl.String).clear(len(batch)))
        lengths, contracts = named.rle().struct.unnest().iter_columns()
        contract, names = np.repeat(np.arange(len(contracts)), lengths), contracts.to_list()
        static = columns.static.encode(batch[[own.start for own in rows.values()]])
        observed, known = columns.observed.encode(batch), columns.known.encode(batch)
        for i, (name, own) in enumerate(rows.items()):
            yield SeriesRows(name, time, values, contract, names, static[i], observed, known)[own]


def future_covariates(future: pl.DataFrame | None, known: Group) -> FutureCovariates:
    """Looks up a series in a loaded table of known inputs. With no `series` column, it holds for all."""
    if future is None:
        return lambda _: None
    time, values = stamps_of(future), known.encode(future)
    if "series" not in future:
        return lambda _: KnownInputs(time, values)
    groups = {name: KnownInputs(time[own], values[own]) for name, own in spans(future).items()}
    # A panel with several targets has a series `group/target` for each.
    return lambda name: groups.get(name, groups.get(name.rpartition("/")[0]))
