"""A frame's series as arrays. Short ones are encoded together, since each call to Polars has a cost."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tickcast.compiled.struct import F32, F64, I64
from tickcast.data.frames import PRICES, batches, is_market, spans, stamps_of
from tickcast.features.columns import Columns, Group
from tickcast.features.inputs import Known

Plan = Callable[[str], Known | None]  # a series' known inputs for times to come


@dataclass(frozen=True)
class Series:
    """One series' rows, with the user's columns encoded."""

    name: str
    time: I64
    values: Mapping[str, F64]  # by their fields of `Rows`
    contract: pl.Series
    rolled: NDArray[np.bool_]  # whether the contract differs from the row before's
    static: F32  # [input], of the first row
    observed: F32  # [row, input]
    known: F32

    def __len__(self) -> int:
        return len(self.time)

    def head(self, count: int) -> Series:
        """The first rows."""
        arrays = {
            name: getattr(self, name)[:count] for name in ("time", "contract", "rolled", "observed", "known")
        }
        return replace(self, values={name: values[:count] for name, values in self.values.items()}, **arrays)


def each_series(frame: pl.DataFrame, columns: Columns) -> Iterator[Series]:
    """The series of a loaded frame, in order."""
    for batch in batches(frame):
        if is_market(batch):
            values, contract = (
                {name: batch[name].to_numpy() for name in (*PRICES, "volume")},
                batch["contract"],
            )
        else:
            values, contract = (
                {"close": batch["value"].to_numpy()},
                pl.Series(dtype=pl.String).clear(len(batch)),
            )
        time, rolled, rows = stamps_of(batch), contract.ne_missing(contract.shift()).to_numpy(), spans(batch)
        static = columns.static.encode(batch[[own.start for own in rows.values()]])
        observed, known = columns.observed.encode(batch), columns.known.encode(batch)
        for i, (name, own) in enumerate(rows.items()):
            parts = {field: array[own] for field, array in values.items()}
            contracts = contract.slice(own.start, own.stop - own.start)
            yield Series(name, time[own], parts, contracts, rolled[own], static[i], observed[own], known[own])


def plan_of(future: pl.DataFrame | None, known: Group) -> Plan:
    """Looks up a series in a loaded table of known inputs. With no `series` column, it holds for all."""
    if future is None:
        return lambda _: None
    time, values = stamps_of(future), known.encode(future)
    if "series" not in future:
        return lambda _: (time, values)
    groups = {name: (time[own], values[own]) for name, own in spans(future).items()}
    # A panel with several targets has a series `group/target` for each.
    return lambda name: groups.get(name, groups.get(name.rpartition("/")[0]))
