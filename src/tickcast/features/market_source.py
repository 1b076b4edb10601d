"""The built-in inputs of a market model: which ones there are, and their fitted constants."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from tickcast.compiled.struct import F32, F64
from tickcast.config import check_size
from tickcast.data.options import DAY, MINUTE
from tickcast.errors import ModelError
from tickcast.features import market
from tickcast.features.rows import InputNames, Updater
from tickcast.files import Tensors, checked

LONGEST = 3000  # bars: the longest half-life, given data enough
SCALE_HALF_LIVES = (10, 60, 600)
LOG_STEP = 1 / 32  # weekday corrections to the profile are stored as multiples of this

# The compact set leaves out inputs that change over days. They tell the network which day it is in, and
# it then learns that day's noise.
_BAR_INPUTS = {"compact": market.BAR_INPUTS[:17], "wide": market.BAR_INPUTS}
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
    "wide": dict.fromkeys(market.SIGNALS, tuple(np.geomspace(1, LONGEST, 19).tolist())),
}
_STATIC_INPUTS = ("typical_size", "typical_tick", "typical_volume", "interval")
_LEVEL_GAINS = {"size": 10.0, "move": 8.0, "volume": 6.0, "surprise": 4.0, "still": 3.0, "bounce": 6.0}


def day_slots(interval: int) -> tuple[int, int]:
    """The length of a slot of the day, and how many there are."""
    length = min(max(interval, MINUTE), DAY)
    return length, -(-DAY // length)


def rate(half_life: Any, longest: int) -> Any:
    """The weight of the newest bar in a running mean. Short data gets all half-lives shortened."""
    return 1 - 0.5 ** (1 / half_life ** (math.log(longest) / math.log(LONGEST)))


@dataclass(frozen=True, eq=False)
class Constants:
    """What was fitted of each series. Row 0 stands for unknown ones."""

    tick: F64  # [series]
    price: F64  # [series]: typical values, as the next two
    size: F64
    volume: F64
    gaps: F64  # [series, kind of closure]
    size_profile: Any  # [series, day slot], float16 logs, as the next
    volume_profile: Any
    size_weekday: Any  # [series, weekday, day slot], int8 corrections to the logs


@dataclass(frozen=True, eq=False)
class MarketSource:
    """The `Source` of market models."""

    target: int
    interval: int
    horizon: int
    features: str
    longest: int
    constants: Constants
    _seasons: dict[int, market.Season] = field(default_factory=dict, init=False)

    @cached_property
    def _means(self) -> list[tuple[str, float]]:
        return [(signal, life) for signal, lives in _MEANS[self.features].items() for life in lives]

    @cached_property
    def names(self) -> InputNames:
        """The built-in columns. A running mean is named after its half-life in bars."""
        lives = (math.log(0.5) / math.log1p(-rate(life, self.longest)) for _, life in self._means)
        means = (f"{signal}_{life:.4g}" for (signal, _), life in zip(self._means, lives, strict=True))
        return InputNames(_STATIC_INPUTS, (*_BAR_INPUTS[self.features], *means), market.KNOWN_INPUTS)

    @property
    def memory(self) -> int:
        """Bars after which the running state has forgotten its start."""
        days = math.ceil(4.5 / market.RECENT_RATE)
        longest = max(life for _, life in self._means)
        return max(math.ceil(6 / rate(longest, self.longest)), days * max(DAY // self.interval, 1))

    def static(self, code: int) -> F32:
        """A series' static inputs: logs, scaled to about 1 across markets."""
        fitted = self.constants
        tick = fitted.tick[code] / fitted.price[code]
        values = (
            math.log(fitted.size[code] * 1e3) / 4,
            2 * tick / (tick + fitted.size[code]),
            math.log1p(fitted.volume[code]) / 10,
            math.log(self.interval / MINUTE) / 8,
        )
        return np.array(values, np.float32)

    def tick(self, code: int) -> float:
        """The grid that a series' prices lie on, or 0."""
        return float(self.constants.tick[code])

    def start(self, code: int) -> Updater:
        """A series' state before its first bar."""
        state = market.MarketState(
            count=0,
            close=0.0,
            last_return=0.0,
            direction=0.0,
            **{name: np.zeros(len(SCALE_HALF_LIVES)) for name in ("size", "volume")},
            **{
                name: np.zeros(day_slots(self.interval)[1], np.float32)
                for name in ("recent_size", "recent_volume")
            },
            signals=np.zeros(len(market.SIGNALS)),
            means=np.zeros(len(self._means)),
        )
        struct = market.Market(season=self._season(code), design=self._design, state=state)
        return Updater(market.update_market, struct, state)

    def _season(self, code: int) -> market.Season:
        if code not in self._seasons:
            fitted, (length, slots) = self.constants, day_slots(self.interval)
            weekday = fitted.size_weekday[code].astype(np.float32) * LOG_STEP
            size = (fitted.size_profile[code].astype(np.float32) + weekday).ravel()
            volume = (fitted.volume_profile[code].astype(np.float32) + weekday).ravel()
            self._seasons[code] = market.Season(
                interval=self.interval,
                slot_length=length,
                day_slots=slots,
                tick=fitted.tick[code],
                typical_size=fitted.size[code],
                gaps=fitted.gaps[code],
                size_profile=np.exp(size),
                log_size_profile=size,
                volume_profile=np.exp(volume),
                log_volume_profile=volume,
            )
        return self._seasons[code]

    @cached_property
    def _design(self) -> market.Design:
        rates = rate(np.array([life for _, life in self._means], float), self.longest)
        # The mean of a signed signal is scaled by its own noise, so that every half-life varies alike.
        gains = [
            _LEVEL_GAINS.get(s, math.sqrt(2 / r - 1)) for (s, _), r in zip(self._means, rates, strict=True)
        ]
        week = np.linspace(0, 2 * np.pi, 7 * day_slots(self.interval)[1], endpoint=False, dtype=np.float32)
        day = week if self.interval >= DAY else 7 * week
        steps = np.log(np.arange(1, self.horizon + 1, dtype=np.float32))
        return market.Design(
            target=self.target,
            bar_inputs=len(_BAR_INPUTS[self.features]),
            means=len(rates),
            signal=np.array([market.SIGNALS.index(signal) for signal, _ in self._means], np.int64),
            rate=rates,
            gain=np.array(gains),
            scale_rate=rate(np.array(SCALE_HALF_LIVES, float), self.longest),
            step=steps - steps.mean(),
            day_sin=np.sin(day),
            day_cos=np.cos(day),
            week_sin=np.sin(week),
            week_cos=np.cos(week),
        )

    def save(self) -> tuple[Mapping[str, Any], Tensors]:
        """Metadata and tensors for a model file."""
        return {"features": self.features, "longest": self.longest}, vars(self.constants)

    @classmethod
    def load(
        cls,
        meta: Mapping[str, Any],
        tensors: Tensors,
        *,
        target: int,
        interval: int,
        horizon: int,
        codes: int,
    ) -> MarketSource:
        """The inverse of `save`, for untrusted input."""
        slots = day_slots(interval)[1]
        fitted = Constants(
            **{
                name: checked(tensors, name, np.float64, (codes,))
                for name in ("tick", "price", "size", "volume")
            },
            **{
                n: checked(tensors, n, np.float16, (codes, slots)) for n in ("size_profile", "volume_profile")
            },
            gaps=checked(tensors, "gaps", np.float64, (codes, len(market.CLOSURE_KINDS) + 1)),
            size_weekday=checked(tensors, "size_weekday", np.int8, (codes, 7, slots)),
        )
        if not (
            meta["features"] in _MEANS
            and min(fitted.tick.min(), fitted.volume.min(), fitted.gaps.min()) >= 0
            and min(fitted.price.min(), fitted.size.min()) > 1e-100
            and max(fitted.size.max(), fitted.gaps.max(), (fitted.tick / fitted.price).max()) < 1e9
            and max(np.abs(fitted.size_profile).max(), np.abs(fitted.volume_profile).max()) < 16
        ):
            raise ModelError("its market constants are out of range")
        return cls(
            target,
            interval,
            horizon,
            meta["features"],
            check_size("longest", meta["longest"], 2, LONGEST),
            fitted,
        )
