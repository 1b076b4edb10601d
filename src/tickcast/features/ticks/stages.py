"""An event's way through the stages that every kind of data has."""

import math

from tickcast.compiled.jit import entry, inline
from tickcast.compiled.struct import F64
from tickcast.features import rows
from tickcast.features.rows import LARGEST, Row
from tickcast.features.ticks import inputs
from tickcast.features.ticks.scale import is_tight, mid_grid, release_variance
from tickcast.features.ticks.state import ASK, ASK_SIZE, BID, BID_SIZE, IS_ROW, PRICE, SIZE, Ticks, take_event


@inline
def has_mid(values: F64) -> bool:
    """Whether an event's ask is above its bid. A price of 0 is how many feeds write an empty side."""
    return values[ASK] > values[BID] and values[BID] != 0 and values[ASK] != 0


@entry
def screen(ticks: Ticks, row: Row) -> int:
    """A missing price is NaN, and a missing size 0."""
    values = row.values
    row.last = (values[BID] + values[ASK]) / 2 if has_mid(values) else math.nan
    for k in (BID, ASK, PRICE):
        if abs(values[k]) >= LARGEST:
            return rows.NOT_FINITE
        values[k] = values[k] if values[k] != 0 else math.nan
    for k in (BID_SIZE, ASK_SIZE, SIZE):
        if values[k] < 0 or values[k] >= LARGEST:
            return rows.BAD_SIZE
        values[k] = 0.0 if math.isnan(values[k]) else values[k]
    return rows.OK


@entry
def update(ticks: Ticks, row: Row) -> int:
    """An event is an origin if its stamp has had a mid."""
    state, encoded = ticks.state, take_event(ticks, row.time, row.values, row.rolled > 0) & IS_ROW
    if not state.continuous:
        return 0
    row.last, row.tick = state.mid, state.tick / 2
    flags = rows.ORIGIN * (state.mid_time == row.time) | rows.TIGHT * is_tight(state)
    if not encoded:
        return flags
    inputs.write_row(ticks, row.past)
    if flags & rows.TIGHT or row.time - state.tracked_time < ticks.design.tracking_gap:
        return flags | rows.ENCODED
    state.tracked_time = row.time
    return rows.ORIGIN | rows.ENCODED | rows.TRACKED


@entry
def look_ahead(ticks: Ticks, row: Row) -> int:
    """Changes no state."""
    inputs.look_ahead(ticks, row.ahead, row.ahead_width, row.center, row.scales)
    for step in range(row.horizon):
        usual, added = row.scales[step] ** 2, release_variance(ticks, row.times[step])
        if added:
            row.scales[step] = math.sqrt(usual + added)
        row.released[step] = added / (usual + added) if added else 0.0
    row.tick, row.nearest = mid_grid(ticks.state)
    row.least = -math.inf
    return 0
