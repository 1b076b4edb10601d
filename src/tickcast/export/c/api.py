"""The functions of `tickcast.h`, which documents them.

They are built for any x86-64, and reach the model's own code only through its address. So a CPU that lacks
that code's instructions gets an error, and no stream.
"""

from typing import Annotated

import numpy as np

from tickcast.compiled.backup import transfer
from tickcast.compiled.jit import call_at, inline, kernel
from tickcast.compiled.struct import F64, I32, I64, given, null_like, shifted
from tickcast.engine.advance import advance
from tickcast.export.c import codes, loader, system
from tickcast.export.c.image import LINE, WORD
from tickcast.export.c.layout import (
    SAVED_SIZE,
    Catalog,
    Handle,
    Header,
    SavedState,
    Template,
    mixed,
    sum_words,
)
from tickcast.export.c.system import Symbol, address_of, constant, pointer_to
from tickcast.features import rows
from tickcast.features.ticks.scale import EXTRA_OUTPUTS
from tickcast.serving.series import _stamp
from tickcast.serving.stream import REFUTED, forecast_now, push_row

CInt = Annotated[int, "int"]  # a plain `int` is an int64_t, a size_t or a pointer to bytes

FAULT = Symbol("fault", system.THREAD_LOCAL)  # of the last `tickcast_open`
TEXTS = Symbol("texts")  # a count, and then so many pairs of a code and the address of its text

_fault, _texts, _unknown_code = FAULT.words, TEXTS.words, constant(codes.UNKNOWN_CODE)
_as_handle, _as_header, _as_catalog, _as_saved = map(pointer_to, (Handle, Header, Catalog, SavedState))
_as_template, _as_words, _as_halves = map(pointer_to, (Template, I64, I32))
_advance_at, _push_at, _forecast_at, _stamp_at = map(call_at, (advance, push_row, forecast_now, _stamp))
_EXTRAS = len(EXTRA_OUTPUTS)


@kernel
def _template(catalog: Catalog, name: int) -> Template:
    for k in range(catalog.count):
        template = catalog.templates[k]
        if not given(template.name) or not system.strcmp(address_of(template.name), name):
            return template
    return _as_template(0)


@kernel
def _identity(catalog: Catalog, name: int) -> int:
    """See `state.stream_identity`."""
    total = mixed(np.uint64(catalog.identity), np.uint64(0))
    for k in range(system.strlen(name)):
        total += mixed(np.uint64(system.byte_at(name + k)), np.uint64(k + 1))
    return np.int64(total)  # type: ignore[return-value]


@kernel
def _start(model: int, name: int) -> int:
    """The address of a new stream, or a negative code."""
    catalog = _as_catalog(model + _as_header(model).catalog)
    template = _template(catalog, name)
    if not given(template):
        return codes.UNKNOWN_SERIES
    memory = system.aligned_alloc(LINE, template.size)
    if not memory:
        return codes.NO_MEMORY
    system.memset(memory, 0, template.size)  # which also spares the first pushes their page faults
    for patches in (catalog.base, template.changes):
        loader.patch(memory, template.size, model, patches.pairs, patches.count)
    stream = _as_handle(memory + template.handle)
    stream.catalog, stream.identity = catalog, _identity(catalog, name)
    stream.model, stream.memory = model, memory
    series, none = stream.series, null_like(stream.static)
    _advance_at(
        series.model.advance,
        (series.model.engine, series.network, 1, stream.static, none, 0, none, 0, none, none),
    )
    if given(template.history):
        _transfer(stream, address_of(template.history), False)
    return address_of(stream)


@kernel
def _open(folder: int, series: int) -> int:
    if not folder or not series:
        return codes.NULL_POINTER
    if not loader.cpu_suffices():
        return codes.UNSUPPORTED_CPU
    model = loader.acquire(folder)
    if model < 0:
        return model
    stream = _start(model, series)
    if stream < 0:
        loader.release(model)
    return stream


@kernel
def tickcast_open(folder: int, series: int) -> Handle:
    _fault()[0] = codes.OVERFLOW  # stays if the network raises
    stream = _open(folder, series)
    _fault()[0] = min(stream, rows.OK)
    return _as_handle(max(stream, 0))


@kernel
def tickcast_close(stream: Handle) -> None:
    if given(stream):
        model = stream.model
        system.free(stream.memory)
        loader.release(model)


@kernel
def tickcast_open_status() -> CInt:
    return _fault()[0]


@kernel
def tickcast_status_text(status: CInt) -> int:
    for k in range(_texts()[0]):
        if _texts()[1 + 2 * k] == status:
            return _texts()[2 + 2 * k]
    return _unknown_code()


@inline
def _push(
    stream: Handle, ticks: int, time: int,
    a: float, b: float, c: float, d: float, e: float, f: float, g: float, new_contract: int, out: F64,
) -> int:  # fmt: skip
    if not given(stream):
        return codes.NULL_POINTER
    catalog, position = stream.catalog, stream.position
    if catalog.ticks != ticks:
        return codes.WRONG_KIND
    position.contract += new_contract != 0  # even if this row is rejected: the next is of that contract too
    row = stream.pusher, stream.series, time, position.contract, a, b, c, d, e, f, g, out
    status = _push_at(catalog.push, row)
    position.refuted = status >= REFUTED
    status -= REFUTED * position.refuted
    stream.served = given(out) and (status == rows.OK or status == rows.SUSPECT)
    return status


@kernel
def tickcast_push(
    stream: Handle, time: int, open: float, high: float, low: float, close: float, volume: float,
    new_contract: CInt, out: F64,
) -> CInt:  # fmt: skip
    return _push(stream, 0, time, open, high, low, close, volume, 0.0, 0.0, new_contract, out)


@kernel
def tickcast_push_tick(
    stream: Handle, time: int, bid: float, ask: float, bid_size: float, ask_size: float,
    price: float, size: float, side: CInt, new_contract: CInt, out: F64,
) -> CInt:  # fmt: skip
    return _push(stream, 1, time, bid, ask, bid_size, ask_size, price, size, float(side), new_contract, out)


@kernel
def _serve(stream: Handle, out: F64) -> int:
    """Leave a tick model's forecast as of its last event as the pusher's last origin, and give its status."""
    if not given(stream) or not given(out):
        return codes.NULL_POINTER
    if not stream.catalog.ticks:
        return codes.WRONG_KIND
    if not stream.served:
        stream.served = (
            _forecast_at(stream.catalog.forecast, (stream.pusher, stream.series)) != rows.NOT_READY
        )
    return stream.pusher.run.status[0]


@inline
def _copy_last(stream: Handle, origins: F64, size: int, out: F64) -> None:
    own = shifted(origins, (stream.pusher.run.count - 1) * size)
    for k in range(size):
        out[k] = own[k]


@kernel
def tickcast_forecast(stream: Handle, out: F64) -> CInt:
    status = _serve(stream, out)
    if status >= 0 and stream.served:
        _copy_last(stream, stream.pusher.run.quantiles, tickcast_out_size(stream), out)
    return status


@kernel
def tickcast_probabilities(stream: Handle, out: F64) -> CInt:
    status = _serve(stream, out)
    if status >= 0 and stream.served:
        _copy_last(stream, stream.pusher.run.extras, tickcast_num_steps(stream) * _EXTRAS, out)
    return status


@kernel
def tickcast_refuted(stream: Handle) -> CInt:
    return stream.position.refuted if given(stream) else codes.NULL_POINTER


@kernel
def tickcast_num_targets(stream: Handle) -> CInt:
    return stream.series.model.units.count if given(stream) else codes.NULL_POINTER


@kernel
def tickcast_num_steps(stream: Handle) -> CInt:
    return stream.series.model.units.horizon if given(stream) else codes.NULL_POINTER


@kernel
def tickcast_num_levels(stream: Handle) -> CInt:
    return stream.series.model.units.levels if given(stream) else codes.NULL_POINTER


@kernel
def tickcast_out_size(stream: Handle) -> int:
    if not given(stream):
        return 0
    units = stream.series.model.units
    return units.count * units.horizon * units.levels


@kernel
def tickcast_target(stream: Handle, index: CInt) -> int:
    return address_of(stream.catalog.targets[index]) if 0 <= index < tickcast_num_targets(stream) else 0


@kernel
def tickcast_levels(stream: Handle) -> int:
    return address_of(stream.catalog.levels) if given(stream) else 0


@kernel
def tickcast_last_time(stream: Handle, time: I64) -> CInt:
    if not given(stream) or not given(time):
        return codes.NULL_POINTER
    clock = stream.series.clock.state
    if not clock.count:
        return rows.NOT_READY
    time[0] = clock.time
    return rows.OK


@kernel
def tickcast_step_times(stream: Handle, times: I64) -> CInt:
    status = tickcast_last_time(stream, times)
    if status:
        return status
    row = stream.pusher.run.row
    _stamp_at(stream.catalog.stamp, (stream.series, row))
    for step in range(row.horizon):
        times[step] = row.times[step]
    return rows.OK


@kernel
def tickcast_state_size(stream: Handle) -> int:
    return stream.catalog.state_size if given(stream) else 0


@kernel
def _transfer(stream: Handle, buffer: int, saving: bool) -> None:
    transfer(stream.lasting, _as_halves(buffer + SAVED_SIZE), saving)


@kernel
def tickcast_save(stream: Handle, buffer: int, size: int) -> CInt:
    if not given(stream) or not buffer:
        return codes.NULL_POINTER
    saved, words = _as_saved(buffer), stream.catalog.state_size // WORD
    if 0 <= size < stream.catalog.state_size:
        return codes.SHORT_BUFFER
    saved.identity, _as_words(buffer)[words - 1] = stream.identity, 0  # the arrays may not fill the last word
    _transfer(stream, buffer, True)
    saved.checksum = sum_words(_as_words(buffer + WORD), words - 1)
    return rows.OK


@kernel
def tickcast_load(stream: Handle, buffer: int, size: int) -> CInt:
    if not given(stream) or not buffer:
        return codes.NULL_POINTER
    saved = _as_saved(buffer)
    if size >= SAVED_SIZE and saved.identity != stream.identity:
        return codes.FOREIGN_STATE
    words = stream.catalog.state_size // WORD
    if size < stream.catalog.state_size or saved.checksum != sum_words(_as_words(buffer + WORD), words - 1):
        return codes.DAMAGED_STATE
    _transfer(stream, buffer, False)
    stream.served = 0
    return rows.OK
