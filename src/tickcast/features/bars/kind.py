"""Market bars as a kind of data: which inputs there are, and their fitted constants."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import Any, Self

import numpy as np

from tickcast.compiled.struct import F32
from tickcast.config import MARKET_TARGETS, FitOptions, check_size
from tickcast.data.frames import PRICES
from tickcast.data.options import DAY, MINUTE
from tickcast.data.schedule import Schedule
from tickcast.errors import ModelError
from tickcast.features.bars import inputs, scale, state
from tickcast.features.bars.constants import (
    FAR_HALF_LIVES,
    LOG_STEP,
    LONGEST,
    SCALE_HALF_LIVES,
    Constants,
    day_slots,
    rate,
)
from tickcast.features.events import NO_EVENTS, Events
from tickcast.features.kind import Kind, Layout, Replay, Running, Setting, Stages
from tickcast.features.releases import covers
from tickcast.features.rows import InputNames
from tickcast.features.series import SeriesRows
from tickcast.features.steps import reach, typical_offsets
from tickcast.files import Tensors

# The compact set leaves out inputs that change over days. They tell the network which day it is in, and
# it then learns that day's noise.
_WIDE_ONLY = ("volatility_level", "week_sin", "week_cos")
# Half-lives, in bars, of the running means of each signal.
_MEANS = {
    "compact": {
        "size": (1.5, 4, 12, 40, 150, 600),
        "move": (8, 120),
        "volume": (2, 8, 40),
        "trend": (3, 12, 60),
        "bounce": (60,),
        "position": (5,),
        "still": (60,),
    },
    "wide": dict.fromkeys(inputs.SIGNALS, tuple(np.geomspace(1, LONGEST, 19).tolist())),
}
# The jump over a night or a weekend is mostly small and now and then huge. Told of one, the network fits the
# many small ones with a narrow band, so new models are told of halts only.
_STEP_INPUTS = tuple("halt_share" if name == "closure_share" else name for name in scale.STEP_INPUTS[:-1])
_STATIC_INPUTS = ("typical_size", "typical_tick", "typical_volume", "interval")
_LEVEL_GAINS = {"size": 10.0, "move": 8.0, "volume": 6.0, "surprise": 4.0, "still": 3.0, "bounce": 6.0}


def mean_name(signal: str, half_life: float, longest: int) -> str:
    """A running mean is named after its half-life in bars, which short training data shortens."""
    return f"{signal}_{math.log(0.5) / math.log1p(-rate(half_life, longest)):.4g}"


@dataclass(frozen=True, eq=False)
class Bars(Kind):
    """The constants of a model of bars."""

    name, noun, market, targets = "bars", "market bars", True, MARKET_TARGETS
    least_inputs = 34, len(_STEP_INPUTS)
    layout = Layout(inputs.FIELDS, PRICES, ("volume",), True, suspect_move=25, peak_move=1, held_move=6)

    schedules: Sequence[Schedule]
    offsets: tuple[int, ...]
    means: tuple[tuple[str, float], ...]  # each one's signal and half-life
    longest: int
    far: bool  # whether steps reach far enough to lean on slower means. Never in files of format version 1.
    constants: Constants
    events: Events = NO_EVENTS
    _seasons: dict[int, state.Season] = field(default_factory=dict, init=False)

    @classmethod
    def fit(cls, series: Sequence[SeriesRows], setting: Setting, options: FitOptions, replay: Replay) -> Self:
        from tickcast.features.bars.fit import fit_constants

        longest = int(np.clip(np.median([len(own) for own in series]) // 12, 60, LONGEST))
        means = tuple(
            (signal, float(life)) for signal, lives in _MEANS[options.features].items() for life in lives
        )
        constants, events = fit_constants(series, setting.schedules[1:], longest, setting.events)
        far = reach(setting.offsets) > state.NEAR
        return cls(setting.schedules, setting.offsets, means, longest, far, constants, events)

    @classmethod
    def load(cls, meta: Mapping[str, Any], tensors: Tensors, setting: Setting) -> Self:
        interval, longest = setting.schedules[0].interval, check_size("longest", meta["longest"], 2, LONGEST)
        means = tuple((signal, float(life)) for signal, life in meta["means"])
        if not means or not all(signal in inputs.SIGNALS and 1 <= life <= LONGEST for signal, life in means):
            raise ModelError("its running means are not valid")
        constants = Constants.load(tensors, interval, setting.codes)
        events = Events.load(meta, tensors, setting.codes)
        return cls(
            setting.schedules, setting.offsets, means, longest, bool(meta.get("far")), constants, events
        )

    def save(self) -> tuple[Mapping[str, Any], Tensors]:
        meta, tensors = self.events.save()
        own = {"means": self.means, "longest": self.longest, "far": self.far}
        return own | meta, vars(self.constants) | tensors

    @property
    def interval(self) -> int:
        """The bar size in nanoseconds."""
        return self.schedules[0].interval

    @classmethod
    @cache
    def stages(cls) -> Stages:
        return Stages(screen=inputs.screen, update=inputs.update, look_ahead=scale.look_ahead)

    @cached_property
    def catalog(self) -> InputNames:
        means = (mean_name(*mean, self.longest) for mean in self.means)
        return InputNames(_STATIC_INPUTS, (*inputs.BAR_INPUTS, *means), scale.STEP_INPUTS)

    def chosen(self, options: FitOptions) -> InputNames:
        left_out = () if options.features == "wide" else _WIDE_ONLY
        return replace(
            self.catalog,
            historical=tuple(n for n in self.catalog.historical if n not in left_out),
            known=_STEP_INPUTS,
        )

    @property
    def memory(self) -> int:
        days = math.ceil(4.5 / inputs.RECENT_RATE)
        longest = max(*self._scale_half_lives, *(life for _, life in self.means))
        return max(math.ceil(6 / rate(longest, self.longest)), days * max(DAY // self.interval, 1))

    def static(self, code: int) -> F32:
        """Logs, scaled to about 1 across markets."""
        fitted = self.constants
        tick = fitted.tick[code] / fitted.price[code]
        values = (
            math.log(fitted.size[code] * 1e3) / 4,
            2 * tick / (tick + fitted.size[code]),
            math.log1p(fitted.volume[code]) / 10,
            math.log(self.interval / MINUTE) / 8,
        )
        return np.array(values, np.float32)

    def usual_move(self, code: int) -> float:
        return float(self.constants.size[code]) if code else 0.0

    def tick(self, code: int) -> float:
        return float(self.constants.tick[code])

    def price(self, code: int) -> float:
        return float(self.constants.price[code])

    def start(self, code: int) -> Running:
        own = state.BarState(
            count=0,
            close=0.0,
            last_return=0.0,
            direction=0.0,
            size=np.zeros(len(SCALE_HALF_LIVES)),
            volume=np.zeros(len(self._scale_half_lives)),
            **{
                name: np.zeros(day_slots(self.interval)[1], np.float32)
                for name in ("recent_size", "recent_volume")
            },
            signals=np.zeros(len(inputs.SIGNALS)),
            means=np.zeros(len(self.means)),
        )
        constants = {
            "season": self._season(code),
            "design": self._design,
            "releases": self.events.releases(code),
        }
        return Running(state.BarSeries.blank(state=own, totals=state.Totals.blank(), **constants), own)

    @property
    def _scale_half_lives(self) -> tuple[int, ...]:
        return SCALE_HALF_LIVES + FAR_HALF_LIVES * self.far

    def _season(self, code: int) -> state.Season:
        if code not in self._seasons:
            fitted, (length, slots) = self.constants, day_slots(self.interval)
            weekday = fitted.size_weekday[code].astype(np.float32) * LOG_STEP
            size = (fitted.size_profile[code].astype(np.float32) + weekday).ravel()
            volume = (fitted.volume_profile[code].astype(np.float32) + weekday).ravel()
            self._seasons[code] = state.Season(
                table=self.schedules[code].timetable,
                interval=self.interval,
                covers=covers(self.interval),
                bars_a_minute=MINUTE / self.interval,
                slot_length=length,
                day_slots=slots,
                tick=fitted.tick[code],
                typical_size=fitted.size[code],
                gaps=fitted.gaps[code],
                size_profile=np.exp(size),
                log_size_profile=size,
                volume_profile=np.exp(volume),
                log_volume_profile=volume,
                summed_variance=np.r_[0, np.exp(size).astype(float) ** 2].cumsum(),
                summed_volume=np.r_[0, np.exp(volume).astype(float)].cumsum(),
            )
        return self._seasons[code]

    @cached_property
    def _design(self) -> state.Design:
        rates = rate(np.array([life for _, life in self.means], float), self.longest)
        # The mean of a signed signal is scaled by its own noise, so that every half-life varies alike.
        gains = [
            _LEVEL_GAINS.get(s, math.sqrt(2 / r - 1)) for (s, _), r in zip(self.means, rates, strict=True)
        ]
        week = np.linspace(0, 2 * np.pi, 7 * day_slots(self.interval)[1], endpoint=False, dtype=np.float32)
        day = week if self.interval >= DAY else 7 * week
        steps = np.log(typical_offsets(self.offsets).astype(np.float32))
        return state.Design(
            means=len(rates),
            signal=np.array([inputs.SIGNALS.index(signal) for signal, _ in self.means], np.int64),
            rate=rates,
            gain=np.array(gains),
            scale_means=len(self._scale_half_lives),
            scale_rate=rate(np.array(self._scale_half_lives, float), self.longest),
            blend_until=np.array(state.BLEND_UNTIL[0 if self.far else -1 :]),
            size_blends=np.array(state.SIZE_BLENDS),
            volume_blends=np.array(state.VOLUME_BLENDS),
            offsets=np.array(self.offsets, np.int64),
            step=steps - steps.mean(),
            day_sin=np.sin(day),
            day_cos=np.cos(day),
            week_sin=np.sin(week),
            week_cos=np.cos(week),
        )
