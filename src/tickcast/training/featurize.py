"""A featurizer from training data."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache

import numpy as np
import polars as pl

from tickcast.config import FitOptions
from tickcast.data.calendars import calendar_of
from tickcast.data.events import is_us_market
from tickcast.data.frames import stamps_of
from tickcast.data.options import DAY, ReadOptions
from tickcast.data.schedule import ZONE_STEP, Schedule
from tickcast.data.schedule_fit import by_weekdays, fit_schedule
from tickcast.errors import ConfigError
from tickcast.features.columns import Columns
from tickcast.features.events import NONE, Events
from tickcast.features.featurizer import Featurizer
from tickcast.features.kind import Kind, Replay, Running, Setting
from tickcast.features.series import SeriesRows, each_series
from tickcast.features.steps import parse_steps
from tickcast.serving.run import Run
from tickcast.serving.series import SeriesFactory, SeriesState


def fit_featurizer(
    kind: type[Kind],
    frames: Mapping[str, pl.DataFrame],
    size: tuple[int, int],
    split: int,
    options: FitOptions,
    read: ReadOptions,
    lag: int = 0,
) -> Featurizer:
    """Fit on each series' rows of `size`, as `infer_interval` gives it. Validation begins at `split`.

    `lag` is how long after midnight UTC a day may end.
    """
    schedules = _schedules(frames, size, options.calendar, read.tz, kind.market, lag * (size[0] >= DAY))
    whole = pl.concat(frames.values(), rechunk=False)
    columns, offsets = Columns.fit(whole, read), parse_steps(options.horizon, size[0])
    if not kind.market and (offsets[-1] < 0 or set(options.events) - {NONE}):
        raise ConfigError(
            "events, and close as a horizon, are for market data. Give a panel's events as --known"
        )
    targets = (options.target if kind.market else ()) or kind.targets[:1]
    # Months differ in length, and a daily stamp in a local zone moves with its clocks.
    nominal = (
        max(size[0] * 3 // 4, 1) if size[1] or schedules[0].monthly or schedules[0].phase < 0 else size[0]
    )
    gaps = np.concatenate([np.diff(stamps_of(frame)) for frame in frames.values()])
    strays = (gaps % np.gcd(size[0], ZONE_STEP)).any()
    min_gap = min(int(gaps.min(initial=nominal)), size[0] - int(strays))

    def featurizer(constants: Kind) -> Featurizer:
        inputs = constants.chosen(options)
        return Featurizer(
            constants, targets, offsets, tuple(frames), tuple(schedules), min_gap, inputs, columns
        )

    series = list(each_series(whole, kind.layout.fields, columns))
    us = [kind.market and size[0] <= DAY and is_us_market(own.zone, own.calendar) for own in schedules]
    events = Events.of(options.events, list(frames), us, read.tz, daily=size[0] >= DAY)
    setting = Setting(offsets, len(series) + 1, schedules, columns, events)
    replay = replayer(featurizer, max(map(len, series)))
    return featurizer(
        kind.fit(_before(series, split, kind.market * options.lookback), setting, options, replay)
    )


def replayer(featurizer_of: Callable[[Kind], Featurizer], longest: int) -> Replay:
    """A `Replay` for series of up to `longest` rows. Those with the same constants share their buffers."""

    @cache
    def buffers(constants: Kind) -> tuple[SeriesFactory, Run]:
        factory = SeriesFactory(featurizer_of(constants))
        return factory, factory.run(longest)

    def replay(constants: Kind, series: SeriesRows, running: Running) -> tuple[Run, Iterator[slice]]:
        factory, run = buffers(constants)
        state = SeriesState(factory, series.name, series.static, running=running)
        state.expect(None, series.known_inputs)
        return run, state.feed(series, run, np.zeros(len(series), bool))

    return replay


def _before(series: Sequence[SeriesRows], split: int, least: int) -> list[SeriesRows]:
    """Each series' training rows, or its first `least` if it starts too late to have them."""
    return [own[: max(int(np.searchsorted(own.time, split)), least)] for own in series]


def _schedules(
    frames: Mapping[str, pl.DataFrame],
    size: tuple[int, int],
    calendar: str | None,
    zone: str | None,
    market: bool,
    lag: int,
) -> list[Schedule]:
    """The schedule of unknown series, and then of each of these."""
    stamps = {name: stamps_of(frame) for name, frame in frames.items()}
    by_name: dict[str, Schedule] = {}
    distinct: dict[bytes, Schedule] = {}
    groups = [[name] for name in stamps] if market else by_weekdays(stamps, size[0])
    for group in groups:
        named = calendar or (calendar_of(group[0], frames[group[0]]) if market else None)
        schedule = fit_schedule(
            [stamps[name] for name in group],
            *size,
            calendar=None if named == "none" else named,
            insist=calendar is not None,
            zone=zone,
            market=market,
        )
        key = repr(schedule.save()[0]).encode() + schedule.windows.tobytes()
        by_name |= dict.fromkeys(group, distinct.setdefault(key, replace(schedule, lag=lag)))
    return [by_name[name] for name in (groups[0][0], *stamps)]
