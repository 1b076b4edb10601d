"""The Temporal Fusion Transformer in INT8, layer for layer as in `tickcast.model.tft`.

The stages work on a block of rows, which holds all those of its first series, then those of the next.
"""

from typing import NamedTuple

from tickcast.compiled.jit import inline, kernel
from tickcast.compiled.struct import F32, Struct, shifted
from tickcast.engine.attention import Attention, attend, remember
from tickcast.engine.layers import (
    Gate,
    GatedResidual,
    QuantileHead,
    Selection,
    embed,
    gate,
    gated_residual,
    no_context,
    select,
)
from tickcast.engine.products import Linear, copy, linear, quantize
from tickcast.engine.recurrence import LSTMLayer, recur
from tickcast.engine.rows import Rows, below, beside, every, rows, view
from tickcast.engine.workspace import ENRICHMENT, HISTORICAL, KNOWN, State, Workspace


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


class Block(NamedTuple):
    """Series that are worked on together, and the memory for that."""

    work: Workspace
    states: list[State]
    series: int


@kernel
def begin(net: Network, work: Workspace, state: State, static: F32) -> None:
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
    copy(attention.key_width, zeros, attention.slots, keys)
    state.memory.seen = 0


@inline
def _context(net: Network, block: Block, each: int, kind: int) -> Rows:
    """The context of one `kind` for `each` rows per series."""
    if block.series == 1:
        return rows(shifted(block.states[0].contexts, kind * net.width), 0)
    out = view(block.work.scratch.hidden)  # where the gated residual network adds to it
    for i in range(block.series):
        own = rows(shifted(block.states[i].contexts, kind * net.width), 0)
        copy(each, own, net.width, below(out, i * each))
    return out


@kernel
def _enrich(net: Network, block: Block, each: int, output: Rows, residual: Linear) -> Rows:
    """The gated skip around an LSTM, which stays in `work.skip`, and then static enrichment."""
    work, count = block.work, block.series * each
    skip, out = view(work.skip), view(work.enriched)
    linear(count, residual, view(work.selected), skip)
    gate(count, net.lstm_gate, output, skip, work.scratch, skip)
    gated_residual(count, net.enrichment, skip, _context(net, block, each, ENRICHMENT), work.scratch, out)
    return out


@kernel
def resume(net: Network, block: Block, index: int, out: Rows) -> None:
    """The carried states of the encoder's layer `index`, as a row of `out` for each series."""
    states, width = block.states, net.width
    cells = beside(out, net.encoder[index].cell)
    for i in range(block.series):
        copy(1, below(rows(states[i].hidden, width), index), width, below(out, i))
        copy(1, below(rows(states[i].cell, width), index), width, below(cells, i))
    quantize(block.series, out, width)


@kernel
def encode(net: Network, block: Block, steps: int) -> Rows:
    """Take the LSTM of each series over its `steps` embedded rows of `work.selected`; return its output."""
    work, states, series = block
    x, carried, width = view(work.selected), view(work.carried), net.width
    select(series * steps, net.historical, x, _context(net, block, steps, HISTORICAL), work.scratch)
    for index in range(net.layers):
        layer, out = net.encoder[index], view(work.encoder[index])
        resume(net, block, index, carried)
        recur(series, steps, layer, x, carried, view(work.gates), out)
        for i in range(series):
            last = below(out, (i + 1) * steps - 1)
            copy(1, last, width, below(rows(states[i].hidden, width), index))
            copy(1, beside(last, layer.cell), width, below(rows(states[i].cell, width), index))
        x = out
    return x


@kernel
def keys_and_values(net: Network, block: Block, steps: int, output: Rows) -> None:
    """From the `output` of `encode` to `work.encoded`."""
    x = _enrich(net, block, steps, output, net.encoder_residual)
    linear(block.series * steps, net.attention.key_value, x, view(block.work.encoded))


@kernel
def decode(net: Network, block: Block, each: int, first: int, apart: int, new: bool) -> Rows:
    """Decode `each` origins per series from their embedded rows of `work.selected`, up to the head.

    The origins are the encoder's rows `first`, `first + apart` and so on. If they are `new`, each enters
    its series' memory.
    """
    work, attention, scratch = block.work, net.attention, block.work.scratch
    origins, steps = block.series * each, attention.horizon
    count = origins * steps

    x = view(work.selected)
    select(count, net.known, x, _context(net, block, each * steps, KNOWN), scratch)
    for index in range(net.layers):
        start, out = every(view(work.encoder[index]), first, apart), view(work.decoder[index])
        recur(origins, steps, net.decoder[index], x, start, view(work.gates), out)
        x = out
    x = _enrich(net, block, each * steps, x, net.decoder_residual)

    query, key_value, attended = view(work.query), view(work.key_value), view(work.attended)
    linear(count, attention.query, x, query)
    linear(count, attention.key_value, x, key_value)
    for origin in range(origins):
        memory, row = block.states[origin // each].memory, origin * steps
        remember(int(new), attention, memory, below(view(work.encoded), first + origin * apart))
        own_query, own_key_value = below(query, row), below(key_value, row)
        attend(attention, own_query, own_key_value, memory, work.scores, below(attended, row))

    gate(count, net.attention_gate, attended, x, scratch, x)
    gated_residual(count, net.feed_forward, x, no_context(net.feed_forward), scratch, x)
    gate(count, net.output_gate, x, view(work.skip), scratch, x)
    return x
