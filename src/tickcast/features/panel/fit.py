"""A panel model's constants, from its training rows: seasons, effects, and its center and scale."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy.optimize import nnls

from tickcast.compiled.struct import F32, F64
from tickcast.data.schedule import Schedule, to_local
from tickcast.features.columns import Group
from tickcast.features.kind import Replay, Setting
from tickcast.features.panel import state
from tickcast.features.panel.effects import Effects
from tickcast.features.panel.effects_fit import Fitted, fit_effects
from tickcast.features.panel.inputs import term_counts
from tickcast.features.panel.kind import LONGEST, Constants, Panel
from tickcast.features.panel.seasons import Season, find_seasons
from tickcast.features.panel.varying import MAX_VARYING
from tickcast.features.series import SeriesRows

_SAMPLED_TERMS = 50_000_000  # bounds a fit's memory and time, whatever the panel's size
_RIDGE = 100.0  # in rows' worth of evidence
_OWN_WEIGHTS = 500  # sampled origins from which a series has weights of its own
_POOLING = 2000  # rows at which a series' own weights count as much as the panel's
_ROUNDS = 3
_EXTREME = 100.0  # usual changes: an origin with a term or an outcome past it teaches nothing
_VARYING_ROWS = 1000  # of a typical series, before its effects may vary
_MOVING = 0.2  # the share of rows in which an input must change for that
_CLEAR_GAIN = 0.01  # by which varying effects must beat fixed ones
_TRIAL_SERIES, _TRIAL_ROWS = 20, 50_000


def fit_panel(series: Sequence[SeriesRows], setting: Setting, lookback: int, replay: Replay) -> Panel:
    """Fit on each series' training rows. Effects vary over time only if that forecasts better."""
    known, length = setting.columns.known, np.median(list(map(len, series)))
    seasons, effects = _seasons_and_effects(series, setting.schedules[0], known)
    longest = int(np.clip(length // 3, 12, LONGEST))
    panel = _unweighted(series, setting, seasons, longest, effects, {})
    if length >= _VARYING_ROWS and (moving := _moving_inputs(series, known, panel.effects)):
        other = _unweighted(series, setting, seasons, longest, effects, moving)
        fixed, varying = (_trial(own, series, lookback, replay) for own in (panel, other))
        panel = other if np.log(varying / fixed).mean() < -_CLEAR_GAIN else panel
    return _weighted(panel, series, lookback, replay)


def refit_panel(
    panel: Panel, series: Sequence[SeriesRows], setting: Setting, lookback: int, replay: Replay
) -> Panel:
    """Fit anew all that leaves the network's inputs as they are."""
    effects = _effects_given(panel.seasons, series, setting.schedules[0], setting.columns.known)
    panel = _unweighted(series, setting, panel.seasons, panel.longest, effects, panel.varying)
    return _weighted(panel, series, lookback, replay)


def _unweighted(
    series: Sequence[SeriesRows],
    setting: Setting,
    seasons: tuple[Season, ...],
    longest: int,
    effects: Fitted,
    varying: Mapping[str, int],
) -> Panel:
    """A panel whose center is the last value, and whose scale is the unit of the terms."""
    values = [own.values[0] for own in series]
    center_terms, scale_terms = term_counts(len(seasons), bool(varying))
    plain = np.zeros((1, len(setting.offsets), center_terms + scale_terms), np.float32)
    plain[..., center_terms + np.array([state.FAST, state.SLOW])] = 0.5
    weight_set = np.zeros(len(series) + 1, np.int32)
    mean, deviation, change = _levels(values)
    change *= 1 if varying else effects.left
    return Panel(
        setting.schedules[0].interval,
        setting.offsets,
        longest,
        seasons,
        Constants(mean, deviation, change, weight_set, plain, effects.weights, effects.usual),
        Effects.of(setting.columns.known, effects.multiplies, effects.most),
        floored=not any((rows < 0).any() for rows in values),
        varying=varying,
    )


def _weighted(
    panel: Panel, series: Sequence[SeriesRows], lookback: int, replay: Replay, budget: int = _SAMPLED_TERMS
) -> Panel:
    """An `_unweighted` panel with its center and scale fitted. Long series get weights of their own."""
    plain, (center_terms, _) = panel.constants.weights, term_counts(len(panel.seasons), bool(panel.varying))
    share = min(1.0, budget / (sum(map(len, series)) * plain.size))
    sampler = _Sampler(panel, replay, share, warm_up=min(lookback, panel.longest))
    samples = [sampler.sample(code, own) for code, own in enumerate(series, 1)]
    pooled = _fit_steps(np.concatenate(samples, axis=1), center_terms, plain[0].astype(float))
    weights, weight_set = [pooled], panel.constants.weight_set.copy()
    for code, (sample, rows) in enumerate(zip(samples, series, strict=True), 1):
        if len(series) > 1 and sample.shape[1] >= _OWN_WEIGHTS:
            own = len(rows) / (len(rows) + _POOLING)
            weight_set[code] = len(weights)
            weights.append(own * _fit_steps(sample, center_terms, pooled) + (1 - own) * pooled)
    return panel.with_weights(weight_set, np.array(weights))


def _moving_inputs(series: Sequence[SeriesRows], known: Group, effects: Effects) -> dict[str, int]:
    """The real inputs that change often enough for recent rows to show their effect, and their places."""
    changes = np.sum([np.count_nonzero(np.diff(own.known, axis=0), axis=0) for own in series], 0)
    often = np.asarray(changes > _MOVING * sum(map(len, series)))
    places = [k for k in range(effects.reals) if often[k] and effects.first[k]]
    return {known.names[k]: k for k in places[:MAX_VARYING]}


def _trial(panel: Panel, series: Sequence[SeriesRows], lookback: int, replay: Replay) -> F64:
    """The summed miss of a quick fit's center, over the newer half of each of a few series."""
    every = -(-len(series) // _TRIAL_SERIES)
    tried = [own[-_TRIAL_ROWS:] if i % every == 0 else own[:0] for i, own in enumerate(series)]
    panel, misses = _weighted(panel, tried, lookback, replay, _SAMPLED_TERMS // 8), []
    for code, own in list(enumerate(tried, 1))[::every]:
        scales, standardized = np.full((2, len(own), len(panel.offsets)), np.nan)
        run, runs = replay(panel, own, panel.start(code))
        for _ in runs:
            origins = np.flatnonzero(run.source[: run.count] >= 0)
            scales[run.source[origins]] = run.origins.scale[origins, :, 0]
            run.outcomes.scatter(standardized, 0, run.outcomes.standardized)
        miss = np.abs(scales * standardized)[len(own) // 2 :]
        misses.append(np.nansum(miss) + panel.constants.change[code])  # never 0
    return np.array(misses)


def _effects_given(
    seasons: Sequence[Season], series: Sequence[SeriesRows], schedule: Schedule, known: Group
) -> Fitted:
    shortest = min(seasons, key=lambda season: season.slots, default=Season("none", 1, 1, 0))
    slots = [shortest.places(to_local(schedule.offsets, own.time)) for own in series]
    values, inputs = [own.values[0] for own in series], [own.known for own in series]
    return fit_effects(Effects.of(known), values, inputs, slots)


def _seasons_and_effects(
    series: Sequence[SeriesRows], schedule: Schedule, known: Group
) -> tuple[tuple[Season, ...], Fitted]:
    """Each can hide the other, so the seasons are looked for again once the effects are out."""
    stamps, values = [own.time for own in series], [own.values[0] for own in series]
    effects = _effects_given(first := find_seasons(stamps, values, schedule), series, schedule, known)
    if not effects.weights.any():
        return first, effects
    layout = Effects.of(known)
    plain = [effects.without(layout, code, own.values[0], own.known) for code, own in enumerate(series, 1)]
    seasons = find_seasons(stamps, plain, schedule)
    return seasons, effects if seasons == first else _effects_given(seasons, series, schedule, known)


def _levels(values: Sequence[F64]) -> tuple[F64, F64, F64]:
    """Each series' mean, deviation and change. A constant series gets a change small for its level."""
    mean, deviation, change = np.zeros((3, len(values) + 1))
    for code, series in enumerate(values, 1):
        if len(seen := series[np.abs(series) < 1e100]):
            mean[code] = seen.mean()
            deviation[code] = np.abs(seen - mean[code]).mean()
            change[code] = np.abs(np.diff(seen)).sum() / max(len(seen) - 1, 1)
    moving = change[change > 1e-100]
    # An unknown series may be far smaller than any other, and a floor above its changes would swamp them.
    tiny = 1e-3 * (moving.min() if len(moving) else 1.0)
    return (
        mean,
        deviation,
        np.where(change > 1e-100, change, np.where(np.abs(mean) > 1e-90, 1e-3 * np.abs(mean), tiny)),
    )


class _Sampler:
    """Runs series through the very code that serves them, and keeps the terms of some origins."""

    def __init__(self, panel: Panel, replay: Replay, share: float, warm_up: int) -> None:
        self.panel, self.replay, self.share, self.warm_up = panel, replay, share, warm_up
        self.terms = np.zeros((0, *panel.constants.weights.shape[1:]))
        self.random = np.random.default_rng(0)

    def sample(self, code: int, series: SeriesRows) -> F32:
        """[step, origin, term], with the outcome as one more term: NaN where it is masked."""
        _, horizon, terms = self.terms.shape
        chosen = (self.random.random(len(series)) < self.share) & np.isfinite(series.values[0])
        chosen[: min(self.warm_up, len(series) // 3) + 1] = False
        place = np.cumsum(chosen) - 1
        sample = np.full((horizon, chosen.sum(), terms + 1), np.nan, np.float32)
        if not chosen.any():
            return sample
        running = self.panel.start(code)
        run, runs = self.replay(self.panel, series, running)
        if len(self.terms) < len(run.source):
            self.terms = np.zeros((len(run.source), horizon, terms))
        running.struct.terms, running.struct.stride, outcomes = self.terms, terms, run.outcomes
        for _ in runs:
            source, decided = run.source[: run.count], outcomes.source[: outcomes.count]
            kept, known = (np.flatnonzero(chosen[rows] & (rows >= 0)) for rows in (source, decided))
            sample[:, place[source[kept]], :-1] = self.terms[kept].swapaxes(0, 1).clip(-1e9, 1e9)
            outcome = outcomes.standardized[known].clip(-1e9, 1e9)
            sample[outcomes.column[known], place[decided[known]], -1] = outcome
        return sample


def _fit_steps(sample: F32, center_terms: int, fallback: F64) -> F64:
    """The weights [step, term]. A step with too few outcomes keeps those of `fallback`."""
    weights = fallback.copy()
    for step, rows in enumerate(sample):
        size = np.abs(rows).max(1)
        rows = rows[size <= max(_EXTREME, 10 * np.nanmedian(np.r_[size, 0]))].astype(np.float64)
        if len(rows) >= 2 * sample.shape[2]:
            terms, sizes, outcome = rows[:, :center_terms], rows[:, center_terms:-1], rows[:, -1]
            center = _median_regression(terms, outcome)
            weights[step] = np.r_[center, _scale_regression(sizes, np.abs(outcome - terms @ center))]
    return weights


def _median_regression(terms: F64, outcome: F64) -> F64:
    """Ridge regression, reweighted toward least absolute error, since the center stands for a median."""
    weight = 1 / (1 + np.mean(terms**2, 1))
    for _ in range(_ROUNDS + 1):
        weighted = terms.T * (weight / weight.mean())
        gram = weighted @ terms
        miss = np.abs(outcome - terms @ np.linalg.solve(gram + 1e-3 * np.eye(len(gram)), weighted @ outcome))
        # Shrunk in proportion to the noise, so that a clean pattern is followed exactly.
        penalty = _RIDGE * np.median(miss) ** 2 + 1e-3
        solution = np.linalg.solve(gram + penalty * np.eye(len(gram)), weighted @ outcome)
        weight = 1 / np.maximum(np.abs(outcome - terms @ solution), 0.3 * miss.mean() + 1e-9)
    return solution


def _scale_regression(sizes: F64, miss: F64) -> F64:
    """Non-negative weights that give the mean absolute miss. A share is spread evenly, so none is 0."""
    total = sizes.sum(1) + 1e-9
    relative, target = sizes / total[:, None], miss / total
    target = np.minimum(target, 20 * target.mean())
    return 0.9 * nnls(relative, target)[0] + 0.1 * target.mean()
