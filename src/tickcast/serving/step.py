"""The one compiled call that takes a row through guard, inputs, outcomes, network, calibration and units.

Batches, streams and the C library all run it, which is why they give the same bits. The first three
stages take a row at a time. The last three then take the run's origins together, since the network is
faster that way, and its bits are the same.
"""

from tickcast.calibration.online import Tracker, calibrate, learn, remember
from tickcast.compiled.backup import Backup, transfer
from tickcast.compiled.jit import call_at, call_back, entry, inline, kernel
from tickcast.compiled.struct import F32, F64, I64, Code, Struct, given, null_like, shifted
from tickcast.engine.advance import Engine, advance
from tickcast.engine.workspace import State
from tickcast.features import rows
from tickcast.features.clock import Clock, advance_clock, check_time
from tickcast.features.covariates import OUTSIDE, Covariates, join_covariates
from tickcast.features.kind import Stages, call_stage
from tickcast.features.outcomes import Pending, await_outcomes, resolve_outcomes
from tickcast.features.rows import ENCODED, ORIGIN, TRACKED
from tickcast.features.steps import Steps, stamp_steps
from tickcast.features.ticks.scale import (
    EXTRA_OUTPUTS,
    MEAN,
    P_DOWN,
    P_UP,
    across_release,
    direction_chances,
    snap,
)
from tickcast.features.units import Units, to_target_units
from tickcast.serving.guard import MENDED, STANDS, Guard, doubt, review_stamp, review_values
from tickcast.serving.health import Monitor, note_origin, note_outcome, note_row
from tickcast.serving.run import DOUBTED, FORECAST, LEARNS, REPLAYED, Run

_EXTRAS = len(EXTRA_OUTPUTS)
_advance_at = call_at(advance)


class Model(Struct):
    """What all of a model's series share. With no network, only inputs and outcomes are made."""

    stages: Stages
    past_inputs: int
    past_places: I64  # of the network's inputs, among the row's
    step_inputs: int
    step_places: I64
    lookback: int
    until: int  # origins before it were fitted on, so their outcomes teach nothing
    outputs: int  # of the network, for each step
    levels: F64
    advance: Code
    engine: Engine
    units: Units


class Progress(Struct):
    """How far a series has come."""

    encoded: int  # rows that the encoder has taken
    flags: int  # what the last row was to the network


class Series(Struct):
    """One series, stage by stage."""

    model: Model
    guard: Guard
    backup: Backup  # of all the rest, before the guard's held row
    clock: Clock
    steps: Steps
    covariates: Covariates
    inputs: Struct  # the kind's own
    pending: Pending
    progress: Progress
    network: list[State]  # just one
    tracker: Tracker
    monitor: Monitor  # or None: it changes no forecast


@kernel
def _check(series: Series, run: Run, time: int, contract: int, values: F64) -> int:
    """Put a row in hand, and return its fault, if it has one. Changes no state."""
    row = run.row
    row.time, row.contract, row.values = time, contract, values
    if fault := call_stage(series.model.stages.screen, (series.inputs, row)) or check_time(series.clock, row):
        return fault
    stamp_steps(series.steps, row)
    if given(series.covariates) and join_covariates(series.covariates, row) == OUTSIDE and run.needs_known:
        return rows.UNCOVERED
    return rows.OK


@inline
def _gather(count: int, places: I64, inputs: F32, out: F32) -> None:
    for k in range(count):
        out[k] = inputs[places[k]]


@kernel
def _add_origin(series: Series, run: Run, source: int, flags: int) -> None:
    """Write the row in hand as the run's next origin."""
    model, pending, row, origins, at = series.model, series.pending, run.row, run.origins, run.count
    run.source[at], run.flags[at], run.slot[at], run.last[at] = source, flags, -1, row.last
    row.origin, run.count = at, at + 1
    if flags & ENCODED:
        _gather(
            model.past_inputs, model.past_places, row.past, shifted(run.historical, at * model.past_inputs)
        )
    if not flags & (FORECAST | TRACKED):
        return
    call_stage(model.stages.look_ahead, (series.inputs, row))
    origins.least[at], origins.tick[at], origins.nearest[at] = row.least, row.tick, row.nearest
    for step in range(row.horizon):
        place = at * row.horizon + step
        origins.times[place], run.coverage[place] = row.times[step], row.coverage[step]
        origins.released[place] = row.released[step]
        if flags & FORECAST:
            ahead, out = (
                shifted(row.ahead, step * row.ahead_width),
                shifted(run.future, place * model.step_inputs),
            )
            _gather(model.step_inputs, model.step_places, ahead, out)
        for t in range(pending.count):
            target = pending.targets[t]
            origins.center[place * pending.count + t] = row.center[step] if target.centered else 0.0
            origins.scale[place * pending.count + t] = row.scales[target.scale * row.horizon + step]
    if flags & TRACKED:
        run.slot[at] = await_outcomes(pending, row, origins, source)
        series.guard.state.expected = row.center[0] - row.last if row.last == row.last else 0.0


@inline
def _can_forecast(series: Series) -> bool:
    return series.progress.flags & ORIGIN > 0 and series.progress.encoded >= series.model.lookback


@kernel
def _take(series: Series, run: Run, source: int, wanted: int) -> None:
    """Take in the row in hand."""
    model, row, progress = series.model, run.row, series.progress
    advance_clock(series.clock, row)
    flags = progress.flags = call_stage(model.stages.update, (series.inputs, row))
    row.origin = run.count
    resolve_outcomes(series.pending, row, run.outcomes)
    progress.encoded += (flags & ENCODED) > 0
    if _can_forecast(series):
        if flags & TRACKED and row.time >= model.until:
            flags |= FORECAST | LEARNS
        if wanted:  # with no network, a caller wants the outcomes too
            flags |= FORECAST if given(model.engine) else FORECAST | TRACKED
    if flags & (ENCODED | FORECAST | TRACKED):
        _add_origin(series, run, source, flags | DOUBTED * series.guard.state.suspect)


@kernel
def _run_network(series: Series, run: Run, start: int, end: int) -> None:
    """Each pass encodes some rows and decodes the last few, or decodes one origin that is not encoded."""
    model, horizon, none = series.model, run.row.horizon, null_like(run.raw)
    while start < end:
        first = start
        while first < end and run.flags[first] & (ENCODED | FORECAST) == ENCODED:
            first += 1
        stop = first
        while stop < end and run.flags[stop] & (ENCODED | FORECAST) == ENCODED | FORECAST:
            stop += 1
        length, origins = (
            stop - start,
            stop - first if stop > start else (run.flags[start] & FORECAST) // FORECAST,
        )
        past = shifted(run.historical, start * model.past_inputs)
        future = shifted(run.future, first * horizon * model.step_inputs)
        raw = shifted(run.raw, first * horizon * model.outputs)
        _advance_at(
            model.advance, (model.engine, series.network, 1, none, past, length, future, origins, raw, none)
        )
        start += max(length, 1)


@kernel
def _learn(series: Series, run: Run, origin: int) -> None:
    """Learn from the outcomes that came before an origin."""
    tracker, outcomes, k = series.tracker, run.outcomes, run.learnt
    while k < outcomes.count and outcomes.before[k] <= origin:
        learn(
            tracker, outcomes.slot[k], outcomes.column[k], outcomes.standardized[k], outcomes.relative_tick[k]
        )
        if given(series.monitor):
            note_outcome(series.monitor, outcomes.slot[k], outcomes.column[k], outcomes.value[k])
        k += 1
    run.learnt = k


@kernel
def _place_on_grid(model: Model, run: Run, at: int, out: F64) -> None:
    """Write a tick's mean and probabilities, and move its quantiles to the prices that agree with those."""
    origins, levels = run.origins, model.units.levels
    for ahead in range(model.units.horizon):
        place = at * model.units.horizon + ahead
        raw, extras = shifted(run.raw, place * model.outputs + levels), shifted(run.extras, place * _EXTRAS)
        mid, scale, prices = origins.center[place], origins.scale[place], shifted(out, ahead * levels)
        chances, share = direction_chances(raw), origins.released[place]
        if share:
            across_release(prices, model.levels, levels, mid, scale, share)
            chances = chances[0] + share * (0.5 - chances[0]), chances[1] + share * (0.5 - chances[1])
        extras[MEAN], (extras[P_DOWN], extras[P_UP]) = mid + scale * (1 - share) ** 0.5 * raw[MEAN], chances
        snap(prices, model.levels, levels, mid, (origins.tick[at], origins.nearest[at]), chances)
        for k in range(levels if run.flags[at] & LEARNS else 0):
            run.standardized[ahead * levels + k] = (prices[k] - mid) / scale


@kernel
def _serve(series: Series, run: Run, at: int) -> None:
    """Calibrate an origin's forecast, and put it in its targets' units."""
    model, units = series.model, series.model.units
    for ahead in range(units.horizon):
        for t in range(units.count):
            column, raw = (
                ahead * units.count + t,
                (at * units.horizon + ahead) * model.outputs + t * units.levels,
            )
            calibrate(
                series.tracker,
                column,
                shifted(run.raw, raw),
                not run.flags[at] & rows.TIGHT,
                shifted(run.standardized, column * units.levels),
            )
    out = shifted(run.quantiles, at * units.count * units.horizon * units.levels)
    to_target_units(units, run.origins, at, run.standardized, out)
    if model.outputs > units.count * units.levels:
        _place_on_grid(model, run, at, out)


@kernel
def _finish(series: Series, run: Run) -> None:
    """Run the network on the origins so far, and serve each."""
    tracker = series.tracker
    if not given(series.model.engine):
        return
    if run.network_hook:
        call_back(run.network_hook, run.finished, run.count)
    else:
        _run_network(series, run, run.finished, run.count)
    for at in range(run.finished, run.count):
        _learn(series, run, at)
        if run.flags[at] & FORECAST:
            _serve(series, run, at)
        if run.slot[at] >= 0:
            tracker.state.tracked[run.slot[at]] = (run.flags[at] & LEARNS) > 0
        if run.flags[at] & LEARNS:
            remember(tracker, run.slot[at], run.standardized)
        if given(series.monitor):
            note_origin(series.monitor, run, at)
    _learn(series, run, run.count)
    run.finished = run.count


@kernel
def _admit(series: Series, run: Run, i: int) -> int:
    """Take row `i` past the guard and in, and return its status."""
    guard, clock, backup, values = (
        series.guard,
        series.clock.state,
        series.backup,
        shifted(run.values, i * run.width),
    )
    fault, verdict = _check(series, run, run.time[i], run.contract[i], values), STANDS
    if not fault:
        verdict = review_values(guard, run.row)
    elif fault == rows.LATE or fault == rows.DUPLICATE:
        verdict = review_stamp(guard, run.row)
    if verdict != STANDS:
        _finish(series, run)
        transfer(backup, backup.copy, False)
        if verdict == MENDED and not _check(
            series, run, guard.state.time, guard.state.contract, guard.values
        ):
            _take(series, run, REPLAYED, False)
        fault = _check(series, run, run.time[i], run.contract[i], values)
    if fault:
        return fault
    if doubt(guard, run.row, clock.time, clock.due):
        _finish(series, run)
        transfer(backup, backup.copy, True)
    if given(series.monitor):
        note_row(series.monitor, run.row, guard.state.suspect)
    _take(series, run, run.first + i, run.wanted[i])
    return _status(series)


@inline
def _status(series: Series) -> int:
    return (
        rows.NOT_READY
        if not _can_forecast(series)
        else rows.SUSPECT
        if series.guard.state.suspect
        else rows.OK
    )


@entry
def step(series: Series, run: Run, count: int) -> int:
    """Take up to `count` of the run's rows, as many as it has room for, and return how many.

    With no rows, forecast from the state as it is. Only kinds whose forecasts change no state allow that.
    """
    outcomes, row, pending, taken = run.outcomes, run.row, series.pending, 0
    run.count = run.finished = run.learnt = outcomes.count = 0
    reserve = (pending.size + 1) * row.horizon * pending.count
    while taken < count and run.count + 2 <= run.room and outcomes.count + reserve <= outcomes.room:
        run.status[taken] = _admit(series, run, taken)
        taken += 1
    if not count:
        run.status[0] = _status(series)
        if _can_forecast(series):
            row.time, row.last = series.clock.state.time, pending.state.last
            stamp_steps(series.steps, row)
            _add_origin(series, run, run.first, FORECAST | series.progress.flags & rows.TIGHT)
    _finish(series, run)
    return taken
