"""The built-in inputs of a panel model: which ones there are, and their fitted constants."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from tickcast.compiled.struct import F32, F64, I32, I64
from tickcast.config import check_size
from tickcast.data.options import DAY, HOUR, MINUTE, WEEK
from tickcast.data.schedule import MAX_INTERVAL, Schedule
from tickcast.errors import ModelError
from tickcast.features import panel, panel_state
from tickcast.features.columns import Group
from tickcast.features.effects import Effects
from tickcast.features.rows import INPUT_LIMIT, InputNames, Updater
from tickcast.files import Tensors, checked

YEAR = DAY * 146_097 // 400
CYCLES = {"minute": MINUTE, "hour": HOUR, "day": DAY, "week": WEEK, "year": YEAR}
MAX_SLOTS = 2016  # a week of 5-minute rows
MAX_SEASONS = 4
LONGEST = 1000  # rows: the longest half-life, given data enough
FLOOR = 0.05  # of a series' usual change in training
_LASTING = 7, 48  # the fewest and most large misses in a row that show a new level
_STATIC_INPUTS = ("typical_change", "typical_level")


class Season(NamedTuple):
    """A cycle on the local clock, cut into slots of about one row."""

    name: str
    slot_length: int
    slots: int
    shift: int

    def places(self, local: I64) -> I64:
        """The slot of each local time."""
        return (local + self.shift) // self.slot_length % self.slots


@dataclass(frozen=True, eq=False)
class Constants:
    """What was fitted of each series. Row 0 stands for unknown ones."""

    mean: F64  # [series]
    deviation: F64  # [series]: the mean distance from `mean`, or 0 if unknown
    change: F64  # [series]: the mean absolute change, positive
    weight_set: I32  # [series]: short series share set 0
    weights: F32  # [set, step, term]
    effects: F64  # [series, term]: the weights of the known inputs
    usual: F64  # [series, real input]: the means of those


@dataclass(frozen=True, eq=False)
class PanelSource:
    """The `Source` of panel models."""

    interval: int
    horizon: int
    longest: int
    seasons: tuple[Season, ...]
    constants: Constants
    effects: Effects
    floored: bool  # no value was negative in training, so no forecast is until one comes

    @cached_property
    def _half_lives(self) -> F64:
        return np.geomspace(1.0, self.longest, panel_state.MEANS)

    @cached_property
    def names(self) -> InputNames:
        """The built-in columns. A distance from a running mean is named after its half-life in rows."""
        means = (f"above_mean_{life:.3g}" for life in self._half_lives)
        rows = (f"{season.name}_{name}" for season in self.seasons for name in panel.SEASON_ROW_INPUTS)
        steps = (f"step_{season.name}_{name}" for season in self.seasons for name in panel.SEASON_STEP_INPUTS)
        return InputNames(_STATIC_INPUTS, (*panel.ROW_INPUTS, *means, *rows), (*panel.STEP_INPUTS, *steps))

    @property
    def memory(self) -> int:
        """Rows after which the running state has forgotten its start."""
        cycles = math.ceil(3 / panel_state.SEASON_RATES[-1])
        return max([5 * self.longest, *(cycles * season.slots for season in self.seasons)])

    def static(self, code: int) -> F32:
        """A series' size among the others, and how far above zero it lies. Both are 0 if it is unknown."""
        if not code:
            return np.zeros(len(_STATIC_INPUTS), np.float32)
        mean, deviation = self.constants.mean[code], self.constants.deviation[code]
        size = math.log(self.constants.change[code] / self._median_change)
        return np.array([math.tanh(size / 3), mean / (abs(mean) + 4 * deviation or 1.0)], np.float32)

    def tick(self, code: int) -> float:
        """A panel's values lie on no grid."""
        return 0.0

    def start(self, code: int) -> Updater:
        """A series' state before its first row."""
        design, fitted = self._design, self.constants
        state = panel_state.PanelState(
            count=0,
            span=0,
            value=0.0,
            expected=0.0,
            drift=0.0,
            gain=0.0,
            usual=fitted.usual[code].copy(),
            negative=0,
            lags=np.zeros(panel_state.LAGS),
            means=np.zeros(panel_state.MEANS),
            sizes=np.zeros(panel_state.SIZES),
            slots=np.zeros((len(design.sin), panel_state.SLOT_WIDTH)),
            anomalies=np.zeros((len(self.seasons), panel_state.ANOMALIES, panel_state.ANOMALY_WIDTH)),
        )
        struct = panel_state.Panel(
            design=design,
            state=state,
            terms=np.zeros(design.terms),
            stride=0,
            mean=fitted.mean[code],
            deviation=fitted.deviation[code],
            floor=FLOOR * fitted.change[code],
            weights=self._weights[fitted.weight_set[code]],
            effect_weights=fitted.effects[code],
        )
        return Updater(panel.update_panel, struct, state)

    def with_weights(self, weight_set: I32, weights: F64) -> PanelSource:
        """The same source with other weights for its centers and scales."""
        return replace(
            self, constants=replace(self.constants, weight_set=weight_set, weights=weights.astype(np.float32))
        )

    @cached_property
    def _weights(self) -> F64:
        return np.ascontiguousarray(self.constants.weights, np.float64)

    @cached_property
    def _median_change(self) -> float:
        return float(np.median(self.constants.change[1:]))

    @cached_property
    def _design(self) -> panel_state.Design:
        lengths, slots, shifts = (
            np.array([getattr(season, name) for season in self.seasons], np.int64)
            for name in ("slot_length", "slots", "shift")
        )
        angles = np.concatenate([[], *(np.linspace(0, 2 * np.pi, count, endpoint=False) for count in slots)])
        steps = np.log(np.arange(1, self.horizon + 1, dtype=np.float32))
        rates = 1 - 0.5 ** (1 / self._half_lives)
        center_terms, scale_terms = panel.term_counts(len(self.seasons))
        # A new level must outlast a cycle, or it is only an odd day.
        lasting = np.clip(min(slots, default=0), *_LASTING)
        return panel_state.Design(
            drift_rate=1 - (1 - panel_state.DRIFTED) ** (1 / lasting),
            interval=self.interval,
            step=steps - steps.mean(),
            mean_rate=rates,
            size_rate=rates[[panel_state.MEDIUM - 1, panel_state.MEDIUM + 1, panel_state.MEDIUM]],
            seasons=len(slots),
            slot_length=lengths,
            slots=slots,
            shift=shifts,
            first_slot=np.cumsum(slots) - slots,
            sin=np.sin(angles).astype(np.float32),
            cos=np.cos(angles).astype(np.float32),
            center_terms=center_terms,
            terms=center_terms + scale_terms,
            effects=self.effects,
            floored=self.floored,
        )

    def save(self) -> tuple[Mapping[str, Any], Tensors]:
        """Metadata and tensors for a model file."""
        meta = {"longest": self.longest, "seasons": [list(s) for s in self.seasons], "floored": self.floored}
        effects = {"multiplies": bool(self.effects.multiplies), "most": self.effects.most}
        return meta | effects, vars(self.constants)

    @classmethod
    def load(
        cls,
        meta: Mapping[str, Any],
        tensors: Tensors,
        *,
        schedule: Schedule,
        known: Group,
        horizon: int,
        codes: int,
    ) -> PanelSource:
        """The inverse of `save`, for untrusted input."""
        check_size("the number of seasons", len(meta["seasons"]), 0, MAX_SEASONS)
        seasons = tuple(
            Season(
                str(name),
                check_size("a season's slot length", length, 1, MAX_INTERVAL),
                check_size("a season's slots", slots, 1, MAX_SLOTS),
                check_size("a season's shift", shift, 0, MAX_INTERVAL),
            )
            for name, length, slots, shift in meta["seasons"]
        )
        terms = sum(panel.term_counts(len(seasons)))
        effects = Effects.of(known, bool(meta["multiplies"]), float(meta["most"]))
        fitted = Constants(
            **{
                name: checked(tensors, name, np.float64, (codes,)) for name in ("mean", "deviation", "change")
            },
            weight_set=checked(tensors, "weight_set", np.int32, (codes,)),
            weights=checked(tensors, "weights", np.float32, (None, horizon, terms)),
            effects=checked(tensors, "effects", np.float64, (codes, effects.terms)),
            usual=checked(tensors, "usual", np.float64, (codes, effects.reals)),
        )
        if not (
            0 <= fitted.weight_set.min() <= fitted.weight_set.max() < len(fitted.weights)
            and 1e-200 < fitted.change.min() <= fitted.change.max() < 1e101
            and 0 <= fitted.deviation.min() <= fitted.deviation.max() < 1e101
            and max(np.abs(fitted.mean).max(), np.abs(fitted.effects).max()) < 1e101
            and np.abs(fitted.usual).max(initial=0) <= INPUT_LIMIT
            and 1 <= effects.most < 1e101
        ):
            raise ModelError("its panel constants are out of range")
        longest = check_size("longest", meta["longest"], 2, LONGEST)
        return cls(schedule.interval, horizon, longest, seasons, fitted, effects, bool(meta["floored"]))
