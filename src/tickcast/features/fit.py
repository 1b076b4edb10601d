"""A featurizer from training data."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import polars as pl

from tickcast.compiled.struct import I64
from tickcast.config import FitOptions
from tickcast.data.calendars import calendar_of
from tickcast.data.frames import is_market, stamps_of
from tickcast.data.options import DAY, ReadOptions
from tickcast.data.schedule import Schedule
from tickcast.data.schedule_fit import by_weekdays, fit_schedule
from tickcast.features.clock import ZONE_STEP
from tickcast.features.columns import Columns
from tickcast.features.featurizer import Featurizer
from tickcast.features.market_fit import fit_market
from tickcast.features.rows import COLUMN, TARGETS, Source
from tickcast.features.series import each_series


def fit_featurizer(
    frames: Mapping[str, pl.DataFrame],
    size: tuple[int, int],
    split: int,
    options: FitOptions,
    read: ReadOptions,
    lag: int = 0,
) -> Featurizer:
    """Fit on each series' bars of `size`, as `infer_interval` gives it. Validation begins at `split`.

    `lag` is how long after midnight UTC a day may end.
    """
    stamps = {name: stamps_of(frame) for name, frame in frames.items()}
    market = is_market(next(iter(frames.values())))
    target = TARGETS.index(options.target[0] if options.target else "price") if market else COLUMN
    schedules = _schedules(stamps, size, options.calendar, read.tz, market, lag * (size[0] >= DAY))
    whole = pl.concat(frames.values(), rechunk=False)
    columns = Columns.fit(whole, read)
    source: Source
    if market:
        source = fit_market(list(frames.values()), schedules[1:], target, options.horizon, options.features)
    else:
        from tickcast.features.panel_fit import fit_panel

        training = [own.head(int(np.searchsorted(own.time, split))) for own in each_series(whole, columns)]
        source = fit_panel(training, schedules, options.horizon, options.lookback, columns)
    # Months differ in length, and a daily stamp in a local zone moves with its clocks.
    nominal = max(size[0] * 3 // 4, 1) if size[1] or schedules[0].phase < 0 else size[0]
    gaps = np.concatenate([np.diff(times) for times in stamps.values()])
    strays = (gaps % np.gcd(size[0], ZONE_STEP)).any()
    min_gap = min(int(gaps.min(initial=nominal)), size[0] - int(strays))
    return Featurizer(target, options.horizon, tuple(frames), tuple(schedules), min_gap, source, columns)


def _schedules(
    stamps: Mapping[str, I64],
    size: tuple[int, int],
    calendar: str | None,
    zone: str | None,
    market: bool,
    lag: int,
) -> list[Schedule]:
    """The schedule of unknown series, and then of each of these."""
    by_name: dict[str, Schedule] = {}
    distinct: dict[bytes, Schedule] = {}
    groups = [[name] for name in stamps] if market else by_weekdays(stamps, size[0])
    for group in groups:
        named = calendar or (calendar_of(group[0]) if market else None)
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
