"""Interleaved events, series by series: a counting sort, which reads them in order, unlike a gather."""

import numpy as np

from tickcast.compiled.jit import entry
from tickcast.compiled.struct import F64, I32, I64
from tickcast.data.ticks.events import FIELDS

_WIDTH = len(FIELDS)


def by_series(contract: I32, time: I64, values: F64, series_of: I32) -> tuple[I32, I64, F64]:
    """Copies in which each series' events are consecutive, and keep their order. All are contiguous."""
    if (contract == contract[0]).all():
        return contract.copy(), time.copy(), values.copy()
    counts = np.bincount(series_of[contract])
    grouped = np.empty_like(contract), np.empty_like(time), np.empty_like(values)
    _scatter(len(time), series_of, counts.cumsum() - counts, contract, time, values, *grouped)
    return grouped


@entry
def _scatter(
    count: int,
    series_of: I32,
    places: I64,
    contract: I32,
    time: I64,
    values: F64,
    new_contract: I32,
    new_time: I64,
    new_values: F64,
) -> None:
    for i in range(count):
        series = series_of[contract[i]]
        place = places[series]
        places[series] = place + 1
        new_contract[place], new_time[place] = contract[i], time[i]
        for field in range(_WIDTH):
            new_values[place * _WIDTH + field] = values[i * _WIDTH + field]
