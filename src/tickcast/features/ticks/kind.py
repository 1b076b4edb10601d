"""Top-of-book events as a kind of data. Their inputs have no units, so nothing is fitted but for checks."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, Self

import numpy as np

from tickcast.compiled.struct import F32, F64
from tickcast.config import FitOptions
from tickcast.data.events import trades_us_hours
from tickcast.data.identity import infer_tick
from tickcast.data.ticks.events import BID, FIELDS
from tickcast.features.events import NO_EVENTS, Events
from tickcast.features.kind import Kind, Layout, Replay, Running, Setting, Stages
from tickcast.features.rows import InputNames
from tickcast.features.series import SeriesRows
from tickcast.features.ticks import inputs, stages, state
from tickcast.features.ticks.scale import EXTRA_OUTPUTS
from tickcast.files import Tensors, checked

_WAITING = 64  # tracked origins


@dataclass(frozen=True, eq=False)
class Ticks(Kind):
    """The constants of a tick model."""

    name, noun, market, targets, extras = "ticks", "ticks", True, ("mid",), EXTRA_OUTPUTS
    scheduled = False
    least_inputs = len(inputs.ROW_INPUTS), len(inputs.KNOWN_INPUTS)
    layout = Layout(
        *(FIELDS, ("bid", "ask"), ("bid_size", "ask_size", "size"), False),
        suspect_move=40,
        peak_move=2,
        held_move=math.inf,
        suspect_skip=120,
    )

    offsets: tuple[int, ...]
    ticks: F64  # [series], as the next
    prices: F64
    events: Events = NO_EVENTS  # ticks show too few releases to fit on, so each has its prior

    @classmethod
    def fit(
        cls, series: Sequence[SeriesRows], setting: Setting, options: FitOptions, replay: Replay | None = None
    ) -> Self:
        """`series` is a sample of each one's events that have a mid."""
        bids = [own.values[BID] for own in series]
        ticks, prices = ([0.0, *map(measure, bids)] for measure in (infer_tick, np.median))
        us = [trades_us_hours(own.name, own.time) for own in (series[0], *series)]
        events = Events.of(options.events, [own.name for own in series], us, None, daily=False)
        return cls(setting.offsets, np.array(ticks), np.array(prices), events)

    @classmethod
    def load(cls, meta: Mapping[str, Any], tensors: Tensors, setting: Setting) -> Self:
        ticks, prices = (checked(tensors, name, np.float64, (setting.codes,)) for name in ("tick", "price"))
        return cls(setting.offsets, ticks, prices, Events.load(meta, tensors, setting.codes))

    def save(self) -> tuple[Mapping[str, Any], Tensors]:
        meta, tensors = self.events.save()
        return meta, {"tick": self.ticks, "price": self.prices} | tensors

    @classmethod
    @cache
    def stages(cls) -> Stages:
        return Stages(screen=stages.screen, update=stages.update, look_ahead=stages.look_ahead)

    @property
    def catalog(self) -> InputNames:
        return InputNames((), inputs.ROW_INPUTS, inputs.KNOWN_INPUTS)

    @property
    def memory(self) -> int:
        return 32 * state.STAMPS_AVERAGED

    def waiting(self, offsets: Sequence[int]) -> int:
        return _WAITING

    def static(self, code: int) -> F32:
        return np.zeros(0, np.float32)

    def usual_move(self, code: int) -> float:
        return float(self.ticks[code])

    def tick(self, code: int) -> float:
        return float(self.ticks[code])

    def price(self, code: int) -> float:
        return float(self.prices[code])

    def start(self, code: int) -> Running:
        own = state.initial_state()
        return Running(state.Ticks(design=self._design, state=own, releases=self.events.releases(code)), own)

    @cached_property
    def _design(self) -> state.TickDesign:
        return state.design_for(self.offsets, max(self.offsets) // (_WAITING - 2))
