"""Panels as a kind of data: which inputs there are, and their fitted constants."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

import numpy as np
import polars as pl

from tickcast.compiled.struct import F32, F64, I32
from tickcast.config import FitOptions, check_size
from tickcast.data.frames import IS_HISTORY
from tickcast.data.schedule import MAX_INTERVAL
from tickcast.errors import ModelError
from tickcast.features.kind import Kind, Layout, Replay, Running, Setting, Stages
from tickcast.features.panel import inputs, state, varying
from tickcast.features.panel.effects import Effects
from tickcast.features.panel.seasons import MAX_SEASONS, MAX_SLOTS, Season
from tickcast.features.rows import INPUT_LIMIT, InputNames
from tickcast.features.series import SeriesRows
from tickcast.files import Tensors, checked

LONGEST = 1000  # rows: the longest half-life, given data enough
FLOOR = 0.05  # of a series' usual change in training
_LASTING = 7, 48  # the fewest and most large misses in a row that show a new level
_STATIC_INPUTS = ("typical_change", "typical_level")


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
class Panel(Kind):
    """The constants of a panel model."""

    name, noun, market, targets = "panel", "a panel", False, ("column",)
    least_inputs = len(inputs.ROW_INPUTS) + state.MEANS, len(inputs.STEP_INPUTS)
    # Real panels spike for one row, so only what is far beyond any recent spike is doubted.
    layout = Layout(("value",), ("value",), (), False, suspect_move=40, peak_move=20, held_move=math.inf)

    interval: int
    offsets: tuple[int, ...]
    longest: int
    seasons: tuple[Season, ...]
    constants: Constants
    effects: Effects
    floored: bool  # no value was negative in training, so no forecast is until one comes
    varying: Mapping[str, int]  # the known inputs whose effect drifts, and their places among all

    @cached_property
    def _half_lives(self) -> F64:
        return np.geomspace(1.0, self.longest, state.MEANS)

    @cached_property
    def catalog(self) -> InputNames:
        """A distance from a running mean is named after its half-life in rows."""
        means = (f"above_mean_{life:.3g}" for life in self._half_lives)
        rows = (f"{season.name}_{name}" for season in self.seasons for name in inputs.SEASON_ROW_INPUTS)
        steps = (
            f"step_{season.name}_{name}" for season in self.seasons for name in inputs.SEASON_STEP_INPUTS
        )
        effects = (f"{name}({own})" for own in self.varying for name in varying.VARYING_ROW_INPUTS)
        ahead = (f"step_{name}({own})" for own in self.varying for name in varying.VARYING_STEP_INPUTS)
        return InputNames(
            _STATIC_INPUTS,
            (*inputs.ROW_INPUTS, *means, *rows, *effects),
            (*inputs.STEP_INPUTS, *steps, *ahead),
        )

    @property
    def memory(self) -> int:
        cycles = math.ceil(3 / state.SEASON_RATES[-1])
        return max([5 * self.longest, *(cycles * season.slots for season in self.seasons)])

    def static(self, code: int) -> F32:
        """A series' size among the others, and how far above zero it lies. Both are 0 if it is unknown."""
        if not code:
            return np.zeros(len(_STATIC_INPUTS), np.float32)
        mean, deviation = self.constants.mean[code], self.constants.deviation[code]
        size = math.log(self.constants.change[code] / self._median_change)
        return np.array([math.tanh(size / 3), mean / (abs(mean) + 4 * deviation or 1.0)], np.float32)

    def usual_move(self, code: int) -> float:
        return float(self.constants.change[code]) if code else 0.0

    @classmethod
    def history(cls, frame: pl.DataFrame) -> pl.DataFrame:
        return frame.filter(IS_HISTORY)

    @classmethod
    def fit(
        cls, series: Sequence[SeriesRows], setting: Setting, options: FitOptions, replay: Replay
    ) -> Panel:
        from tickcast.features.panel.fit import fit_panel

        return fit_panel(series, setting, options.lookback, replay)

    def refit(self, series: Sequence[SeriesRows], setting: Setting, lookback: int, replay: Replay) -> Panel:
        """New constants from more rows, for the same network inputs."""
        from tickcast.features.panel.fit import refit_panel

        return refit_panel(self, series, setting, lookback, replay)

    @classmethod
    @cache
    def stages(cls) -> Stages:
        return Stages(screen=inputs.screen, update=inputs.update, look_ahead=inputs.look_ahead)

    def start(self, code: int) -> Running:
        design, fitted = self._design, self.constants
        drifting, arrays = self._start_varying(code)
        own = (state.VaryingState if drifting else state.PanelState)(
            **{f"input_{name}": array for name, array in arrays.items()},
            count=0,
            span=0,
            value=0.0,
            expected=0.0,
            drift=0.0,
            gain=0.0,
            usual=fitted.usual[code].copy(),
            negative=0,
            lags=np.zeros(state.LAGS),
            means=np.zeros(state.MEANS),
            sizes=np.zeros(state.SIZES),
            slots=np.zeros((len(design.sin), state.SLOT_WIDTH)),
            anomalies=np.zeros((len(self.seasons), state.ANOMALIES, state.ANOMALY_WIDTH)),
        )
        struct = state.PanelSeries(
            design=design,
            state=own,
            terms=np.zeros(design.terms),
            stride=0,
            mean=fitted.mean[code],
            deviation=fitted.deviation[code],
            floor=FLOOR * fitted.change[code],
            weights=self._weights[fitted.weight_set[code]],
            effect_weights=self._fixed_effects[code],
            varying=drifting,
        )
        return Running(struct, own)

    def _start_varying(self, code: int) -> tuple[state.Varying | None, dict[str, F64]]:
        """A series' varying effects, which start from the fixed ones, and the arrays of them that change."""
        if not (count := len(self.varying)):
            return None, {}
        fitted, places = self.constants, np.array([*self.varying.values()], np.int64)
        per_unit = (fitted.mean[code] if self.effects.multiplies else 1) / fitted.change[code] if code else 0
        prior = fitted.effects[code, self.effects.first[places]] * per_unit
        prior = prior.clip(-varying.MAX_COEFFICIENT, varying.MAX_COEFFICIENT)
        arrays = {
            "last": fitted.usual[code, places],
            "surprises": np.zeros(count),
            "means": fitted.usual[code, places].repeat(state.MEANS),
            "slots": np.zeros((len(self._design.sin), count, varying.RATES)),
            "gram": np.zeros((count, count)),
            "moments": np.zeros(count),
            "coefficients": prior.copy(),
        }
        own = state.Varying(count=count, places=places, prior=prior, **arrays)
        return own, arrays

    @cached_property
    def _fixed_effects(self) -> F64:
        """The effects' weights, with each varying input held at its mean."""
        weights = self.constants.effects.copy()
        for place in self.varying.values():
            weights[:, 0] += weights[:, self.effects.first[place]] * self.constants.usual[:, place]
            weights[:, self.effects.first[place]] = 0
        return weights

    def with_weights(self, weight_set: I32, weights: F64) -> Panel:
        """The same constants with other weights for its centers and scales."""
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
    def _design(self) -> state.Design:
        lengths, slots, shifts = (
            np.array([getattr(season, name) for season in self.seasons], np.int64)
            for name in ("slot_length", "slots", "shift")
        )
        angles = np.concatenate([[], *(np.linspace(0, 2 * np.pi, count, endpoint=False) for count in slots)])
        steps = np.log(np.array(self.offsets, np.float32))
        rates = 1 - 0.5 ** (1 / self._half_lives)
        center_terms, scale_terms = inputs.term_counts(len(self.seasons), bool(self.varying))
        # A new level must outlast a cycle, or it is only an odd day.
        lasting = np.clip(min(slots, default=0), *_LASTING)
        return state.Design(
            drift_rate=1 - (1 - state.DRIFTED) ** (1 / lasting),
            interval=self.interval,
            step=steps - steps.mean(),
            mean_rate=rates,
            size_rate=rates[[state.MEDIUM - 1, state.MEDIUM + 1, state.MEDIUM]],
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
        meta = {"longest": self.longest, "seasons": [list(s) for s in self.seasons], "floored": self.floored}
        effects = {
            "multiplies": bool(self.effects.multiplies),
            "most": self.effects.most,
            "varying": [*self.varying.values()],
        }
        return meta | effects, vars(self.constants)

    @classmethod
    def load(cls, meta: Mapping[str, Any], tensors: Tensors, setting: Setting) -> Panel:
        known, horizon, codes = setting.columns.known, len(setting.offsets), setting.codes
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
        check_size("the number of varying effects", len(meta["varying"]), 0, varying.MAX_VARYING)
        places = [check_size("a varying input", k, 0, known.real_inputs - 1) for k in meta["varying"]]
        terms = sum(inputs.term_counts(len(seasons), bool(places)))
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
        interval = setting.schedules[0].interval
        floored, drifting = bool(meta["floored"]), {known.names[k]: k for k in places}
        return cls(interval, setting.offsets, longest, seasons, fitted, effects, floored, drifting)
