"""Which contract is a series' front month. Compiled, and causal: each choice uses closed bars only.

A trading day uses the previous day's most traded contract. With no previous day, it uses the most
traded in its first interval. If that contract then stays silent while others trade, one stands in.
"""

from typing import Any

from tickcast.compiled.jit import kernel
from tickcast.data.bars.layout import LONG_AGO
from tickcast.data.options import DAY, MINUTE

# Longer than Easter, so a real outage: the contract that led before it may have expired.
STALE_AFTER = 5 * DAY
SILENCE = 30 * MINUTE
SHARE_TO_STAND_IN = 0.05
SPIKE = 4.0
UNKNOWN_VOLUME = -0.5  # of a day that is known by its front month alone; any trade outweighs it


@kernel
def _day_volume(series: Any, contracts: Any, index: int) -> float:
    """A contract's volume today. That of a back month is without a lone spike, which may be a bad record.

    A spike is a row far heavier than any of yesterday's or the front month's. If it was right, it is
    no spike the next day, so it delays a roll by one day at most.
    """
    contract, usual = contracts[index], series.peak
    if series.front >= 0 and contracts[series.front].day == series.day:
        usual = max(usual, contracts[series.front].largest)
    return contract.traded - contract.largest if 0 < SPIKE * usual < contract.largest else contract.traded


@kernel
def most_traded(series: Any, contracts: Any, whole_day: bool) -> int:
    """The leader of the current day or bar, or -1 if nothing traded. The front wins a tie."""
    best, most = -1, 0.0
    index = series.first
    while index >= 0:
        contract = contracts[index]
        weight = _day_volume(series, contracts, index) if whole_day else contract.weight
        if contract.day == series.day if whole_day else has_bar(series, contract):
            ahead = best < 0 or weight > most
            if not ahead and weight == most and best != series.front:
                ahead = index == series.front or contract.rank < contracts[best].rank
            if ahead:
                best, most = index, weight
        index = contract.sibling
    return best


@kernel
def has_bar(series: Any, contract: Any) -> bool:
    """Whether `contract` has a price in the series' current bar."""
    return contract.stamp == series.stamp and contract.rows > 0


@kernel
def begin_day(series: Any, contracts: Any, time: int) -> None:
    """Choose the contract for the day that starts at `time`, while `series.day` is still the last."""
    leader = most_traded(series, contracts, True)
    unknown = leader >= 0 and contracts[leader].traded < 0
    if unknown or series.end == LONG_AGO or time - STALE_AFTER > series.end:
        series.front, series.reference = -1, -1.0
    elif leader >= 0:
        series.front, series.reference = leader, contracts[leader].traded
    series.chosen, series.heard, series.missed = series.front, time, 0.0
    series.peak, index = 0.0, series.first
    while index >= 0:
        if contracts[index].day == series.day:
            series.peak = max(series.peak, contracts[index].largest)
        index = contracts[index].sibling


@kernel
def count_trade(series: Any, contracts: Any, row: Any) -> None:
    """Add a priced row to the volumes that decide the front month."""
    contract = contracts[row.contract]
    if contract.day != series.day:
        contract.day, contract.traded, contract.largest = series.day, 0.0, 0.0
    contract.traded += row.weight
    contract.largest = max(contract.largest, row.weight)
    series.overlapped |= series.latest >= 0 and series.latest != row.contract
    series.latest = row.contract
    alone = series.size == 1 and not series.parent
    if not series.emitted and (contract.follow or alone or row.contract == series.chosen):
        series.front = row.contract
    if row.contract == series.front:
        series.heard, series.missed = row.time, 0.0
    elif series.front >= 0 and not has_bar(series, contracts[series.front]):
        series.missed += row.weight


@kernel
def settle_front(series: Any, contracts: Any) -> None:
    """At the close of a bar, choose a front month if there is none, or replace one that has gone."""
    leader = most_traded(series, contracts, False)
    if series.front < 0:
        series.chosen = series.front = leader
    elif leader >= 0 and not has_bar(series, contracts[series.front]):
        # One download per contract, end to end, has no previous day's volume to roll on.
        end_to_end = not (series.parent or series.overlapped)
        silent = series.end - SILENCE > series.heard
        if series.reference < 0:
            gone = end_to_end and silent
        else:
            gone = end_to_end or (silent and series.missed > SHARE_TO_STAND_IN * series.reference)
        if gone:
            series.front = leader
