"""The Temporal Fusion Transformer in INT8, layer for layer as in `tickcast.model.tft`.

One compiled call takes some series over some rows, and forecasts from the last few. A step, a cold
window, a long run and a batch of streams are all that call, which is why they agree to the bit.
A block of rows holds all those of its first series, then those of the next.
"""

from tickcast.compiled.jit import entry, inline, kernel
from tickcast.compiled.struct import F32, Struct, given, shifted
from tickcast.engine.attention import Attention, attend, remember
from tickcast.engine.layers import (
    Gate,
    GatedResidual,
    QuantileHead,
    Selection,
    acceptable,
    embed,
    gate,
    gated_residual,
    known_codes,
    no_context,
    quantiles,
    select,
)
from tickcast.engine.products import Linear, copy, copy_out, linear, quantize
from tickcast.engine.recurrence import LSTMLayer, recur
from tickcast.engine.rows import Rows, below, beside, every, rows, view
from tickcast.engine.workspace import ENRICHMENT, HISTORICAL, KNOWN, State, Workspace, claim, release
from tickcast.errors import InputError, ModelError


class Network(Struct):
    """The weights, by the names that they have in PyTorch."""

    hidden: int
    width: int  # hidden, padded
    layers: int
    static: Selection
    static_projection: Linear
    selection_context: GatedResidual
    enrichment_context: GatedResidual
    contexts: list[Linear]  # into the rows of `State.contexts`, with the bias of the layer that adds each
    historical: Selection
    encoder: list[LSTMLayer]
    encoder_residual: Linear
    known: Selection
    decoder: list[LSTMLayer]
    decoder_residual: Linear
    lstm_gate: Gate
    enrichment: GatedResidual
    attention: Attention
    attention_gate: Gate
    feed_forward: GatedResidual
    output_gate: Gate
    head: QuantileHead


class Engine(Struct):
    """A network, and the working memory of the threads that may run it."""

    network: Network
    block_rows: int  # most encoder rows in a block
    block_series: int
    block_origins: int  # most origins that are decoded together
    workspace_count: int
    workspaces: list[Workspace]


@kernel
def _begin(net: Network, work: Workspace, state: State, static: F32) -> None:
    """Put a series before its first row, with the contexts of its static inputs."""
    scratch, contexts = work.scratch, rows(state.contexts, net.width)
    selected, x, context = view(work.selected), view(work.skip), view(work.enriched)
    embed(1, net.static.inputs, static, selected)
    select(1, net.static, selected, no_context(net.static.scores), scratch)
    linear(1, net.static_projection, selected, x)
    quantize(1, x, net.width)
    gated_residual(1, net.selection_context, x, no_context(net.selection_context), scratch, context)
    linear(1, net.contexts[HISTORICAL], context, below(contexts, HISTORICAL))
    linear(1, net.contexts[KNOWN], context, below(contexts, KNOWN))
    gated_residual(1, net.enrichment_context, x, no_context(net.enrichment_context), scratch, context)
    linear(1, net.contexts[ENRICHMENT], context, below(contexts, ENRICHMENT))

    zeros, attention = rows(scratch.zeros, 0), net.attention
    copy(net.layers, zeros, net.width, rows(state.hidden, net.width))
    copy(net.layers, zeros, net.width, rows(state.cell, net.width))
    keys = rows(state.memory.keys, attention.slots)
    copy(attention.heads * attention.head_dim, zeros, attention.slots, keys)
    state.memory.seen = 0


@kernel
def _context(net: Network, work: Workspace, states: list[State], series: int, each: int, kind: int) -> Rows:
    """The context of one `kind` for a block with `each` rows per series."""
    if series == 1:
        return rows(shifted(states[0].contexts, kind * net.width), 0)
    out = view(work.scratch.hidden)  # where the gated residual network adds to it
    for i in range(series):
        copy(each, rows(shifted(states[i].contexts, kind * net.width), 0), net.width, below(out, i * each))
    return out


@kernel
def _enrich(
    net: Network, work: Workspace, states: list[State], series: int, each: int, output: Rows, residual: Linear
) -> None:
    """From an LSTM's `output` to `work.skip` and `work.enriched`."""
    count, skip = series * each, view(work.skip)
    linear(count, residual, view(work.selected), skip)
    gate(count, net.lstm_gate, output, skip, work.scratch, skip)
    context = _context(net, work, states, series, each, ENRICHMENT)
    gated_residual(count, net.enrichment, skip, context, work.scratch, view(work.enriched))


@kernel
def _encode(net: Network, work: Workspace, states: list[State], series: int, steps: int) -> Rows:
    """Take the LSTM of each series over its `steps` embedded rows of `work.selected`; return its output."""
    x, carried, width = view(work.selected), view(work.carried), net.width
    context = _context(net, work, states, series, steps, HISTORICAL)
    select(series * steps, net.historical, x, context, work.scratch)
    for index in range(net.layers):
        layer, out = net.encoder[index], view(work.encoder[index])
        for i in range(series):
            copy(1, rows(shifted(states[i].hidden, index * width), 0), width, below(carried, i))
            copy(
                1,
                rows(shifted(states[i].cell, index * width), 0),
                width,
                beside(below(carried, i), layer.cell),
            )
        quantize(series, carried, width)
        recur(series, steps, layer, x, carried, view(work.gates), out)
        for i in range(series):
            last = below(out, (i + 1) * steps - 1)
            copy(1, last, width, rows(shifted(states[i].hidden, index * width), 0))
            copy(1, beside(last, layer.cell), width, rows(shifted(states[i].cell, index * width), 0))
        x = out
    return x


@kernel
def _decode(
    net: Network, work: Workspace, states: list[State], series: int, each: int, first: int, apart: int
) -> Rows:
    """Decode `each` origins per series from their embedded rows of `work.selected`, up to the head.

    The origins are the encoder's rows `first`, `first + apart` and so on. Each enters its series' memory.
    """
    attention, scratch = net.attention, work.scratch
    origins, steps = series * each, attention.horizon
    count = origins * steps

    x = view(work.selected)
    select(count, net.known, x, _context(net, work, states, series, each * steps, KNOWN), scratch)
    for index in range(net.layers):
        start, out = every(view(work.encoder[index]), first, apart), view(work.decoder[index])
        recur(origins, steps, net.decoder[index], x, start, view(work.gates), out)
        x = out
    _enrich(net, work, states, series, each * steps, x, net.decoder_residual)

    x, query, key_value, attended = (
        view(work.enriched),
        view(work.query),
        view(work.key_value),
        view(work.attended),
    )
    linear(count, attention.query, x, query)
    linear(count, attention.key_value, x, key_value)
    for origin in range(origins):
        memory, row = states[origin if each == 1 else 0].memory, origin * steps
        remember(attention, memory, below(view(work.encoded), first + origin * apart))
        attend(
            attention,
            below(query, row),
            below(key_value, row),
            memory,
            work.scores,
            scratch.zeros,
            below(attended, row),
        )
    quantize(count, attended, attention.value_width)

    gate(count, net.attention_gate, attended, x, scratch, x)
    gated_residual(count, net.feed_forward, x, no_context(net.feed_forward), scratch, x)
    gate(count, net.output_gate, x, view(work.skip), scratch, x)
    return x


@kernel
def _advance(
    engine: Engine,
    work: Workspace,
    states: list[State],
    series: int,
    historical: F32,
    length: int,
    future: F32,
    origins: int,
    out: F32,
    lstm_out: F32,
) -> bool:
    """`advance` for one block of series. Tells whether the forecasts are finite."""
    net, selected, finite = engine.network, view(work.selected), True
    attention, past, known = net.attention, net.historical.inputs, net.known.inputs
    horizon, first_origin = attention.horizon, length - origins
    # Origins that are decoded together are those of one series, or one of each.
    together = engine.block_origins if series == 1 else 1
    span = engine.block_rows // series
    for start in range(0, length, span):
        steps = min(span, length - start)
        for i in range(series):
            embed(
                steps,
                past,
                shifted(historical, (i * length + start) * past.columns),
                below(selected, i * steps),
            )
        output = _encode(net, work, states, series, steps)
        if given(lstm_out):
            for i in range(series):
                target = below(rows(lstm_out, net.hidden), i * length + start)
                copy_out(steps, below(output, i * steps), net.hidden, target)
        if (
            given(lstm_out) or start + steps <= first_origin - attention.lookback
        ):  # attention never sees these
            for i in range(series):
                states[i].memory.seen += steps
            continue

        _enrich(net, work, states, series, steps, output, net.encoder_residual)
        linear(series * steps, attention.key_value, view(work.enriched), view(work.encoded))
        plain = min(max(first_origin - start, 0), steps)
        for i in range(series):
            for row in range(i * steps, i * steps + plain):
                remember(attention, states[i].memory, below(view(work.encoded), row))

        for row in range(plain, steps, together):
            each, origin = min(together, steps - row), start + row - first_origin
            for i in range(series):
                source = shifted(future, (i * origins + origin) * horizon * known.columns)
                embed(each * horizon, known, source, below(selected, i * horizon))
            x = _decode(net, work, states, series, each, row, 1 if series == 1 else steps)
            for i in range(series * each):
                place = origin + (i if series == 1 else i * origins)
                result = shifted(out, place * horizon * net.head.levels)
                finite &= quantiles(net.head, below(x, i * horizon), work.scratch, result)
    return finite


def _checker(name: str):  # type: ignore[no-untyped-def]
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
    Bad values are refused before any state changes; with neither `states` nor `static`, that is all.
    """
    net = engine.network
    if given(static):
        _check_static(series, net.static, static)
    _check_historical(series * length, net.historical, historical)
    _check_future(series * origins * net.head.horizon, net.known, future)
    if not given(states) and not given(static):
        return

    work, finite = claim(engine.workspaces, engine.workspace_count), True
    for first in range(0, series, engine.block_series):
        count = min(engine.block_series, series - first)
        block = shifted(states, first) if given(states) else work.spare
        if given(static):
            for i in range(count):
                _begin(net, work, block[i], shifted(static, (first + i) * net.static.inputs.columns))
        past, ahead = first * length, first * origins * net.head.horizon
        finite &= _advance(
            engine,
            work,
            block,
            count,
            shifted(historical, past * net.historical.inputs.columns),
            length,
            shifted(future, ahead * net.known.inputs.columns),
            origins,
            shifted(out, ahead * net.head.levels),
            shifted(lstm_out, past * net.hidden) if given(lstm_out) else lstm_out,
        )
    release(work)
    if not finite:
        raise ModelError("the forecast overflowed: the network's weights or this state are far too large")
