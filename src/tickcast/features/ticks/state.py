"""What a series remembers of its order book, and how one event changes that.

Nothing is fitted per series. Prices are measured in *typical moves*, the running mean of the mid's absolute
change, and sizes in *depths*, the running mean of the size at the best quotes. The tick is learnt on the way.
Every event's share of a sum is capped, so a bad print soon fades.
"""

import math
from collections.abc import Sequence

import numpy as np

from tickcast.compiled.jit import inline, kernel
from tickcast.compiled.struct import F64, I64, Struct, shifted
from tickcast.data.schedule import CLOSURE
from tickcast.data.ticks.events import ASK, ASK_SIZE, BID, BID_SIZE, PRICE, SIDE, SIZE
from tickcast.features.clock import is_closure
from tickcast.features.releases import Releases

HAS_MID, IS_ROW = 1, 2  # the flags that `take_event` returns
STAMPS_PER_ROW = 16  # the encoder reads one row per so many stamps that have a mid

# What the decaying sums add up.
SIGNALS = (
    "move",  # the mid's change
    "distance",  # its absolute value
    "widening",  # half the spread's change
    "order_flow",  # order-flow imbalance (Cont, Kukanov and Stoikov 2014)
    "queue_flow",  # the part of it at unchanged prices
    "trade_sign",  # the aggressor's side, or else the side of the mid that the trade is on
    "signed_volume",
    "volume",
    "stamps",
    "seconds",  # the time observed, which turns another sum into a rate
)
MOVE, DISTANCE, WIDENING, ORDER_FLOW, QUEUE_FLOW = range(5)
TRADE_SIGN, SIGNED_VOLUME, VOLUME, STAMPS, SECONDS = range(5, len(SIGNALS))

# Each signal has one sum per span. The first keeps `RECENT_DECAY` of itself at each stamp. The others decay
# as exp(-elapsed / span), and each span is 8 times the one before, so that one `exp` gives them all.
SPANS = ("recent", "2ms", "16ms", "128ms", "1s", "8s", "66s", "524s")
RECENT, MS_2, MS_16, MS_128, S_1, S_8, S_66, S_524 = range(len(SPANS))
SPAN_COUNT = len(SPANS)
RECENT_DECAY = 0.8
LONGEST_SPAN = 0.002 * 8**6  # seconds

LEVELS_BEHIND = 8  # former best prices that a side remembers
MOVES_AVERAGED, STAMPS_AVERAGED = 256, 1024
TICK_BLOCK = 64  # price changes
OUTLIER = 8.0  # an event counts for at most this many typical moves, spreads or depths
_LARGEST = 1e30  # a larger price or size counts as absent, so that no sum overflows
_FLUSH = 1e-20  # adding this and taking it off again zeroes a spent sum: subnormal numbers are slow


class TickDesign(Struct):
    """What all series share."""

    steps: int
    seconds: F64  # [step]: the horizon
    tracking_gap: int  # the least time between origins that calibration follows


class TickState(Struct):
    """All that a series remembers. Arrays by side hold the bid, then the ask with its prices negated."""

    time: int  # of the last event
    mid_time: int  # of the last event that had a mid
    move_time: int
    trade_time: int
    tracked_time: int
    gap: int  # between the last two stamps
    stamps: int  # that had a mid
    moves: int
    price_changes: int
    continuous: int  # 0 at the start and after a roll or closure, until there is a mid
    mid: float  # of the last book whose ask was above its bid, as the next two
    spread: float
    imbalance: float
    no_mid: float  # 1 while the book is locked, crossed or one-sided
    lock_offset: float  # from `mid` to the middle of a locked or crossed book
    last_move: float
    previous_move: float
    trade_price: float
    tick: float
    typical_move: float
    typical_spread: float
    depth: float
    least_steps: F64  # [3]: the smallest price step of this block of price changes, and of the two before
    quote: F64  # [side]: of the last two-sided book, even a locked one, as the next
    size: F64
    best: F64  # [side]: of the last book with a mid
    peak: F64  # [side]: the largest size seen at `best`
    behind: F64  # [side, level]: prices that were best until they were bettered, worst first
    behind_count: I64  # [side]
    decay: F64  # [span]: over `gap`
    sums: F64  # [signal, span]


class Ticks(Struct):
    """One series."""

    design: TickDesign
    state: TickState
    releases: Releases


def design_for(horizons: Sequence[int], tracking_gap: int = 0) -> TickDesign:
    """The constants for these horizons, in nanoseconds."""
    return TickDesign(
        steps=len(horizons), seconds=np.array(horizons, np.float64) / 1e9, tracking_gap=tracking_gap
    )


def initial_state() -> TickState:
    """The state before a series' first event."""
    lengths = {"least_steps": 3, "quote": 2, "size": 2, "best": 2, "peak": 2, "behind": 2 * LEVELS_BEHIND}
    lengths |= {"decay": SPAN_COUNT, "sums": len(SIGNALS) * SPAN_COUNT}
    arrays = {name: np.zeros(length) for name, length in lengths.items()}
    return TickState.blank(**arrays, behind_count=np.zeros(2, np.int64))


@inline
def capped(value: float, most: float) -> float:
    """`value`, held within `most` of zero."""
    return min(max(value, -most), most)


@inline
def decimal_scale(price: float) -> float:
    """The power of ten that gives `price` 13 digits before the point, as far as 1e22, the last exact one."""
    whole, power, scale = abs(price), 10.0, 1e12
    while whole >= power:
        power *= 10
    while whole < 1 and scale < 1e22:
        whole, scale = whole * 10, scale * 10
    return scale * 10 / power


@inline
def rounded(price: float, scale: float) -> float:
    """`price` without the noise of binary arithmetic, so that equal decimals compare equal."""
    return np.rint(price * scale) / scale


@inline
def _amount(size: float) -> float:
    return size if 0 < size < _LARGEST else 0.0


@inline
def _add(state: TickState, signal: int, value: float) -> None:
    sums = shifted(state.sums, signal * SPAN_COUNT)
    for span in range(SPAN_COUNT):
        sums[span] += value


@inline
def _in_depths(state: TickState, size: float, most: float) -> float:
    return capped(size / state.depth, most) if state.depth > 0 else 0.0


@inline
def _pass_time(state: TickState, time: int) -> None:
    """Begin a new stamp."""
    state.gap, state.time = time - state.time, time
    decay, sums = state.decay, state.sums
    factor, seconds = math.exp(state.gap * (-1e-9 / LONGEST_SPAN)), LONGEST_SPAN
    for span in range(S_524, RECENT, -1):
        decay[span] = factor
        at = SECONDS * SPAN_COUNT + span
        sums[at] = seconds + factor * (sums[at] - seconds)
        factor = (factor if factor > 1e-3 else 0.0) ** 8
        seconds /= 8
    decay[RECENT] = RECENT_DECAY
    for signal in range(SECONDS):
        for span in range(SPAN_COUNT):
            at = signal * SPAN_COUNT + span
            sums[at] = sums[at] * decay[span] + _FLUSH - _FLUSH
    _add(state, STAMPS, 1.0)


@kernel
def _resume(state: TickState, time: int, bid: float, ask: float, values: F64, scale: float) -> None:
    """Take a book as it stands: the way there from the last one is no move. A closure also ends the sums."""
    state.mid, state.spread = rounded((bid + ask) / 2, scale), rounded(ask - bid, scale)
    if not state.stamps:
        state.tick = state.typical_spread = state.least_steps[0] = state.spread
        state.typical_move = state.spread / 2
    if not state.stamps or is_closure(time - state.mid_time, 0):
        for at in range(len(SIGNALS) * SPAN_COUNT):
            state.sums[at] = 0.0
        state.time, state.move_time, state.gap = time, time, CLOSURE
        state.last_move = state.previous_move = 0.0
    state.trade_time, state.continuous = time - CLOSURE, 1
    for side in range(2):
        state.quote[side] = state.best[side] = -ask if side else bid
        state.size[side] = state.peak[side] = _amount(values[BID_SIZE + side])
        state.behind_count[side] = 0


@inline
def _take_trade(state: TickState, price: float, size: float, side: float) -> None:
    lead = side if abs(side) > 0 else price - state.mid
    sign = 1.0 if lead > 0 else -1.0 if lead < 0 else 0.0
    volume = _in_depths(state, size, OUTLIER)
    _add(state, TRADE_SIGN, sign)
    _add(state, SIGNED_VOLUME, sign * volume)
    _add(state, VOLUME, volume)
    state.trade_price, state.trade_time = price, state.time


@inline
def _take_quote(state: TickState, side: int, price: float, size: float) -> tuple[float, float]:
    """What joined one side's best quote, less what left it; and the same if its price stayed, else 0."""
    before = state.quote[side]
    joined = (size if price >= before else 0.0) - (state.size[side] if price <= before else 0.0)
    state.quote[side], state.size[side] = price, size
    flow = _in_depths(state, joined, OUTLIER / 2)
    return flow, flow if price == before else 0.0


@inline
def _learn_tick(state: TickState, step: float) -> None:
    """The tick is the median of three blocks' smallest steps: it follows a change, but not a stray price."""
    least = state.least_steps
    least[0] = min(least[0], step) if state.price_changes % TICK_BLOCK else step
    state.price_changes += 1
    if state.price_changes < 3 * TICK_BLOCK:
        state.tick = min(state.tick, step)
    if state.price_changes % TICK_BLOCK == 0:
        if state.price_changes >= 3 * TICK_BLOCK:
            state.tick = max(min(least[0], least[1]), min(max(least[0], least[1]), least[2]))
        least[1], least[2] = least[0], least[1]


@kernel
def _take_best(state: TickState, side: int, scale: float) -> None:
    """Move one side to a new best price. A bettered price likely still rests behind it."""
    price, before = state.quote[side], state.best[side]
    levels, count = shifted(state.behind, side * LEVELS_BEHIND), state.behind_count[side]
    if price > before:
        if count == LEVELS_BEHIND:
            count -= 1
            for level in range(count):
                levels[level] = levels[level + 1]
        levels[count] = before
        count += 1
    while count and levels[count - 1] >= price:
        count -= 1
    state.best[side], state.peak[side], state.behind_count[side] = price, 0.0, count
    step = rounded(abs(price - before), scale)
    _learn_tick(state, step if 0 < step < state.spread else state.spread)


@inline
def _take_mid(state: TickState, bid: float, ask: float, scale: float) -> None:
    """Take in a book whose ask is above its bid."""
    if bid != state.best[BID] or -ask != state.best[ASK]:
        mid, spread = rounded((bid + ask) / 2, scale), rounded(ask - bid, scale)
        _add(state, WIDENING, capped((spread - state.spread) / (2 * state.typical_move), OUTLIER))
        if mid != state.mid:
            move = capped((mid - state.mid) / state.typical_move, OUTLIER)
            _add(state, MOVE, move)
            _add(state, DISTANCE, abs(move))
            state.previous_move, state.last_move, state.move_time = state.last_move, move, state.time
            state.moves += 1
            state.typical_move *= 1 + (abs(move) - 1) / min(state.moves + 1, MOVES_AVERAGED)
        state.mid, state.spread = mid, spread
    for side in range(2):
        if state.quote[side] != state.best[side]:
            _take_best(state, side, scale)
        state.peak[side] = max(state.peak[side], state.size[side])
    total = state.size[BID] + state.size[ASK]
    state.imbalance = (state.size[BID] - state.size[ASK]) / total if total > 0 else 0.0


@inline
def _count_stamp(state: TickState) -> None:
    """Take in the first book with a mid of each stamp."""
    state.stamps += 1
    state.mid_time = state.time
    rate = 1 / min(state.stamps, STAMPS_AVERAGED)  # a plain mean at first
    state.typical_spread += rate * (min(state.spread, OUTLIER * state.typical_spread) - state.typical_spread)
    depth = (state.size[BID] + state.size[ASK]) / 2
    if depth > 0:
        state.depth += rate * (min(depth, OUTLIER * state.depth) - state.depth) if state.depth else depth


@kernel
def take_event(ticks: Ticks, time: int, values: F64, rolled: bool) -> int:
    """Take in one event, with `values` as in `data.ticks.events.FIELDS`, and return its flags.

    `HAS_MID` says that its ask is above its bid. `IS_ROW` says that the encoder reads `write_row` now, as it
    does at a series' first mid. An event stamped before the last one counts as sharing its stamp.
    """
    state = ticks.state
    two_sided = abs(values[BID]) < _LARGEST and abs(values[ASK]) < _LARGEST
    scale = decimal_scale(max(abs(values[BID]), abs(values[ASK])) if two_sided else state.mid)
    bid, ask = rounded(values[BID], scale), rounded(values[ASK], scale)
    has_mid = two_sided and ask > bid
    if rolled or is_closure(time - state.mid_time, 0):
        state.continuous = 0
    if not state.continuous:
        if not has_mid:
            return 0
        _resume(state, time, bid, ask, values, scale)
    if time > state.time:
        _pass_time(state, time)

    if abs(values[PRICE]) < _LARGEST:
        _take_trade(state, rounded(values[PRICE], scale), _amount(values[SIZE]), values[SIDE])
    if two_sided:
        bid_flow, bid_queue = _take_quote(state, BID, bid, _amount(values[BID_SIZE]))
        ask_flow, ask_queue = _take_quote(state, ASK, -ask, _amount(values[ASK_SIZE]))
        _add(state, ORDER_FLOW, bid_flow - ask_flow)
        _add(state, QUEUE_FLOW, bid_queue - ask_queue)
    if not has_mid:
        state.no_mid, state.lock_offset = 1.0, (bid + ask) / 2 - state.mid if two_sided else 0.0
        return 0
    state.no_mid = state.lock_offset = 0.0
    _take_mid(state, bid, ask, scale)
    if state.stamps and state.mid_time == state.time:
        return HAS_MID
    _count_stamp(state)
    return HAS_MID | IS_ROW if state.stamps % STAMPS_PER_ROW == 1 else HAS_MID


def mirrored(values: F64) -> F64:
    """Events `values[event, field]` with prices negated and the sides swapped.

    The mirror image of a market is as likely as the market. Training on both doubles the data and leaves no
    trend to learn.
    """
    order = [ASK, BID, ASK_SIZE, BID_SIZE, PRICE, SIZE, SIDE]
    return np.ascontiguousarray(values[:, order] * [-1, -1, 1, 1, -1, 1, -1])
