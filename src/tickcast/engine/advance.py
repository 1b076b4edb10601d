"""The one compiled call that runs the network: it takes series over rows, and forecasts from the last.

A step, a cold window, a long run and a batch of streams are all this call, cut into the same blocks of
arithmetic, which is why they agree to the bit.
"""

from collections.abc import Callable
from typing import NamedTuple

from tickcast.compiled.jit import entry, inline, kernel
from tickcast.compiled.struct import F32, Struct, given, shifted
from tickcast.engine.attention import remember
from tickcast.engine.layers import Selection, acceptable, embed, known_codes, quantiles
from tickcast.engine.products import copy_out
from tickcast.engine.rows import below, prefetch, rows, view
from tickcast.engine.tft import Block, Network, begin, decode, encode, keys_and_values, resume
from tickcast.engine.vector import LANES
from tickcast.engine.workspace import Pool, State, claim, release
from tickcast.errors import InputError, ModelError

_PREFETCHED = 4096  # floats of a state, at most


class Engine(Struct):
    """A network, and the working memory of the threads that may run it."""

    network: Network
    block_rows: int  # most encoder rows in a block
    block_series: int
    block_origins: int  # most origins that are decoded together
    pool: Pool


class _Job(NamedTuple):
    """The caller's arrays, as `advance` describes them, and where in them a block's series are."""

    first_series: int
    historical: F32
    length: int
    future: F32
    origins: int
    out: F32
    lstm_out: F32


@kernel
def _decode(net: Network, block: Block, job: _Job, origin: int, each: int, row: int, apart: int) -> bool:
    """Forecast `each` origins per series, from the job's `origin` and the encoder's `row` on."""
    work, series, finite = block.work, block.series, True
    horizon, known = net.head.horizon, net.known.inputs
    for i in range(series):
        source = shifted(job.future, (origin + i * job.origins) * horizon * known.columns)
        embed(each * horizon, known, source, below(view(work.selected), i * horizon))
    x = decode(net, block, each, row, apart, job.length > 0)
    for i in range(series * each):
        place = origin + (i if series == 1 else i * job.origins)
        result = shifted(job.out, place * horizon * net.head.outputs)
        finite &= quantiles(net.head, below(x, i * horizon), work.scratch, result)
    return finite


@kernel
def _forecast(engine: Engine, block: Block, job: _Job, start: int, steps: int) -> bool:
    """Put encoded rows into memory, and forecast from those that are origins. Tells if that was finite."""
    net, series, finite = engine.network, block.series, True
    first_origin = job.length - job.origins
    plain = min(max(first_origin - start, 0), steps)
    for i in range(series):
        remember(plain, net.attention, block.states[i].memory, below(view(block.work.encoded), i * steps))

    # Origins that are decoded together are several of a lone series, or one of each.
    together, apart = (engine.block_origins, 1) if series == 1 else (1, steps)
    for row in range(plain, steps, together):
        origin = job.first_series * job.origins + start + row - first_origin
        finite &= _decode(net, block, job, origin, min(together, steps - row), row, apart)
    return finite


@kernel
def _run_block(engine: Engine, block: Block, job: _Job) -> bool:
    """Take a block's series over all their rows. Tells whether the forecasts are finite."""
    net, series, finite = engine.network, block.series, True
    if series == 1 and job.origins:
        # Among hundreds of streams a state has left the cache. It can return during variable selection.
        state = block.states[0]
        for index in range(0, min(state.size, _PREFETCHED), LANES):
            prefetch(state.floats, index)
    if job.length == 0 and job.origins == 1:
        for index in range(net.layers):
            resume(net, block, index, view(block.work.encoder[index]))
        return _decode(net, block, job, job.first_series, 1, 0, 1)
    past, span = net.historical.inputs, engine.block_rows // series
    for start in range(0, job.length, span):
        steps, first = min(span, job.length - start), job.first_series * job.length + start
        for i in range(series):
            source = shifted(job.historical, (first + i * job.length) * past.columns)
            embed(steps, past, source, below(view(block.work.selected), i * steps))
        output = encode(net, block, steps)
        if given(job.lstm_out):
            for i in range(series):
                target = below(rows(job.lstm_out, net.hidden), first + i * job.length)
                copy_out(steps, below(output, i * steps), net.hidden, target)
        elif start + steps <= job.length - job.origins - net.attention.lookback:
            for i in range(series):  # attention will never see these rows
                block.states[i].memory.seen += steps
        else:
            keys_and_values(net, block, steps, output)
            finite &= _forecast(engine, block, job, start, steps)
    return finite


def _checker(name: str) -> Callable[[int, Selection, F32], None]:
    """A check whose errors name the array: compiled code can raise fixed messages only."""
    values = f"{name} must be finite: it holds NaN, Inf or a value over 1e9 standard deviations from its mean"
    codes = f"a categorical column of {name} holds something other than one of its whole codes"

    @inline
    def check(count: int, layer: Selection, x: F32) -> None:
        if not acceptable(count, layer.inputs, x):
            raise InputError(values)
        if not known_codes(count, layer.inputs, x):
            raise InputError(codes)

    return check


_check_static, _check_historical, _check_future = map(_checker, ("static", "historical", "future"))


@entry
def advance(
    engine: Engine,
    states: list[State],
    series: int,
    static: F32,
    historical: F32,
    length: int,
    future: F32,
    origins: int,
    out: F32,
    lstm_out: F32,
) -> None:
    """Take series over `historical[series, length]`, and forecast from the last `origins` rows of each.

    With `static` the series begin afresh; they need no `states` then. `future` and `out` are
    [series, origins, horizon]. With `lstm_out` only the encoder's LSTM runs, and gives its output there.
    With `length` 0 and one origin, each series is forecast from its state, which does not change.
    Bad values are refused before any state changes; with neither `states` nor `static`, that is all.
    """
    net = engine.network
    if given(static):
        _check_static(series, net.static, static)
    _check_historical(series * length, net.historical, historical)
    _check_future(series * origins * net.head.horizon, net.known, future)
    if not given(states) and not given(static):
        return

    work, finite = claim(engine.pool), True
    for first in range(0, series, engine.block_series):
        own = shifted(states, first) if given(states) else work.spare
        block = Block(work, own, min(engine.block_series, series - first))
        if given(static):
            for i in range(block.series):
                begin(net, work, own[i], shifted(static, (first + i) * net.static.inputs.columns))
        finite &= _run_block(engine, block, _Job(first, historical, length, future, origins, out, lstm_out))
    release(work)
    if not finite:
        raise ModelError("the forecast overflowed: the network's weights or this state are far too large")
