"""A feed's state as older snapshots hold it, brought up to date."""

from typing import Any

import numpy as np

from tickcast.data.bars.builder import saved_records
from tickcast.data.bars.layout import LONG_AGO, VALUES, Records, blank_rows, record_type
from tickcast.data.options import DAY, SECOND
from tickcast.files import Tensors, checked, under

_V1_CONTRACT = record_type(
    "series sibling rank follow last origin ties skip day stamp rows quotes",
    "mark traded weight open high low close volume spread imbalance signed_volume",
)
_V1_SERIES = record_type(
    "first size session parent origin stamp start end day waiting emitted chosen front heard "
    "latest overlapped",
    "reference missed",
)


def upgrade_feed_state(tensors: Tensors) -> Tensors:
    """Version 1 of `Feed.state()`, without its `feed/` prefix, as the present one. It is not trusted.

    Version 1 let the builder take a leaping record, and kept a copy of the state before it. Unless a later
    stamp has confirmed the leap, that copy becomes the state, and the record is held.
    """
    if not tensors:
        return {}
    state = {name: array for name, array in tensors.items() if not name.startswith("leap/")}
    (contracts, series), held = _records(state), blank_rows(0)
    if before := under("leap/before", tensors):
        old_contracts, old_series = _records(before)
        stamp = checked(tensors, "leap/gap", np.int64, (2,))[1]
        moved = np.flatnonzero(contracts["last"] >= stamp)
        alone = (contracts["last"][moved] == stamp) & (contracts["ties"][moved] == 1)
        fits = len(old_contracts) <= len(contracts) and len(old_series) <= len(series)
        if len(moved) and fits and (alone & (moved < len(old_contracts))).all():
            held = _last_rows(contracts, series, moved)
            contracts[: len(old_contracts)], series[: len(old_series)] = old_contracts, old_series
            state["waiting"] = checked(before, "waiting", np.int64, (None,))
    return state | {
        # The largest records' volumes were not kept. With none known, every volume is believed for a day.
        "contracts": _widened(contracts),
        "series": _widened(series),
        "clock": np.array([contracts["last"].max(initial=LONG_AGO)]),
        "held": held.view(np.int64),
        "gathered": np.zeros(0, np.int64),
    }


def _records(state: Tensors) -> tuple[Records, Records]:
    return saved_records(state, "contracts", _V1_CONTRACT), saved_records(state, "series", _V1_SERIES)


def _widened(records: Records) -> Any:
    """The records' words, with a zero after each record."""
    return np.pad(records.view(np.int64).reshape(-1, records.itemsize // 8), ((0, 0), (0, 1))).ravel()


def _last_rows(contracts: Records, series: Records, moved: Any) -> Records:
    """The rows that the bars of the `moved` contracts are made of, one each."""
    bars, rows = contracts[moved], blank_rows(len(moved))
    owners = series.take(bars["series"], mode="clip")
    rows["time"], rows["contract"], rows["origin"] = bars["last"], moved, bars["origin"]
    for name in ("weight", *VALUES):
        rows[name] = bars[name]
    # A row's length was not kept either: one that finished its bar reached the bar's end.
    rest = owners["end"] - bars["last"]
    is_event = ~np.isnan(bars["signed_volume"]) | (bars["rows"] == 0)
    is_whole = (owners["emitted"] != 0) | ((bars["last"] % DAY == 0) & (rest >= DAY))
    rows["span"] = np.select([is_event, bars["quotes"] > 0, is_whole], [0, 1, rest], SECOND)
    return rows
