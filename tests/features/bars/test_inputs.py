"""The compiled inputs against the formulas in docs/bars.md, written with whole arrays."""

import numpy as np
import polars as pl
import pytest

from support.features import featurizer_of, table_of
from support.market import generate
from tickcast.data.frames import stamps_of
from tickcast.data.options import DAY, HOUR, MINUTE
from tickcast.data.schedule import to_local
from tickcast.features.bars.constants import LOG_STEP, rate
from tickcast.features.bars.kind import mean_name

BLEND = {10: 0.45, 60: 0.35, 600: 0.2}
GAINS = {"size": 10, "move": 8, "volume": 6, "surprise": 4, "still": 3, "bounce": 6}


def ewma(values, weight, plain_start):
    means, mean = np.empty(len(values)), 0.0
    for i, value in enumerate(values.tolist()):
        mean = means[i] = mean + max(weight, plain_start / (i + 1)) * (value - mean)
    return means


def lagged(values, first=0.0):
    return np.r_[first, values[:-1]]


def squash(x):
    return x / np.sqrt(1 + x**2 / 36)


@pytest.fixture(scope="module")
def case():
    bars = generate(end="2025-01-15", series=["ES"])
    bars = bars.with_columns(pl.col("open") + 0.25 * (pl.int_range(pl.len()) % 7 == 0))
    bars = bars.with_columns(high=pl.max_horizontal("open", "high"))
    featurizer = featurizer_of(bars, features="wide", events="none", horizon=4)
    return bars, featurizer, table_of(featurizer, bars)


def reference(bars, featurizer, times):
    kind, stamps = featurizer.kind, stamps_of(bars)
    fitted = {name: array[1].astype(float) for name, array in vars(kind.constants).items()}

    def season(times):
        minute = to_local(featurizer.schedules[1].offsets, times) // MINUTE
        weekday = LOG_STEP * fitted["size_weekday"].ravel()[minute % 10080]
        profiles = (np.exp(fitted[f"{name}_profile"][minute % 1440] + weekday) for name in ("size", "volume"))
        return minute, *profiles

    def gap_over(elapsed):
        missing = elapsed - MINUTE
        return (missing > 30 * MINUTE) * fitted["gaps"][np.searchsorted([6 * HOUR, 30 * HOUR], missing)]

    def means(values):
        return {life: ewma(values, rate(life, kind.longest), True) for life in BLEND}

    (minute, profile, volume_profile), elapsed = season(stamps), np.diff(stamps, prepend=stamps[0])
    open, high, low, close = np.log(bars.select("open", "high", "low", "close").to_numpy().T)
    before, gap = lagged(close, open[0]), gap_over(elapsed)
    start = np.where(gap > 0, open, before)
    upper, lower = (np.maximum(high, start) - close) / profile, (close - np.minimum(low, start)) / profile
    move, jump = (close - start) / profile, (open - before) / np.hypot(profile, gap)
    size, volume = (upper + lower + np.abs(move)) / 2, bars["volume"].to_numpy() / volume_profile
    tick = fitted["tick"] / np.exp(close)
    floor = 0.01 * fitted["size"] + 0.02 * tick / profile
    blends = [sum(BLEND[life] * mean for life, mean in means(x).items()) for x in (size, volume)]
    level, volume_level = blends[0] + floor, blends[1]
    surprise = np.minimum(size / (lagged(blends[0]) + floor), 4) - 1
    volume_surprise = np.minimum(volume / lagged(volume_level, 1e-12), 4) - 1
    change, idle = squash((move + jump * (gap > 0)) / level), np.maximum(elapsed / MINUTE - 1, 0)
    position = (lower - upper) / np.maximum(upper + lower, 1e-300)
    past = {
        "return": change,
        "previous_return": lagged(change),
        "move": 2 * np.sqrt(np.abs(change)) - 1.5,
        "size": 2 * np.log(size / level + 0.1),
        "position": 1.5 * position,
        "upper_wick": 2 * squash(upper / level) - 1,
        "lower_wick": 2 * squash(lower / level) - 1,
        "opening_gap": 2 * squash(jump / level),
        "last_direction": pl.Series(np.sign(move)).replace(0, None).forward_fill().fill_null(0).to_numpy(),
        "volume": 1.5 * np.log(volume / volume_level + 0.05),
        "elapsed": 2 * idle / (1 + idle),
        "after_closure": 2.0 * (gap > 0),
        "new_contract": 0 * gap,
        "tick": 4 * tick / (tick + level * profile) - 1,
        "profile": 1.5 * np.log(profile),
        "day_sin": np.sin(2 * np.pi * minute / 1440),
        "day_cos": np.cos(2 * np.pi * minute / 1440),
        "volatility_level": np.log(level / fitted["size"]).clip(-1.5, 1.5),
        "week_sin": 0.5 * np.sin(2 * np.pi * minute / 10080),
        "week_cos": 0.5 * np.cos(2 * np.pi * minute / 10080),
    }
    ratios = {"size": (size, level), "move": (np.abs(move), 0.7 * level), "volume": (volume, volume_level)}
    signals = {
        "trend": change,
        "skew": change * np.abs(change) / 2,
        "bounce": change * lagged(change),
        "position": position,
        "flow": np.sign(move) * (1 + volume_surprise) / 2,
        "surprise": np.abs(surprise) - 0.4,
        "still": 1.0 * ((move == 0) | (idle > 0)),
    }
    for signal, life in kind.means:
        weight = rate(life, kind.longest)
        if signal in ratios:
            ratio = ewma(ratios[signal][0], weight, True) / ratios[signal][1]
            mean = (ratio - 1) / (ratio + 1)
        else:
            mean = ewma(signals[signal], weight, False)
        past[mean_name(signal, life, kind.longest)] = mean * GAINS.get(signal, np.sqrt(2 / weight - 1))

    ahead, profiles, volume_profiles = season(times)
    recent, latest = np.empty((len(times), 2, times.shape[1])), np.zeros((2, 1440))
    for i, news in enumerate(zip(surprise, volume_surprise, strict=True)):
        latest[:, minute[i] % 1440] += 0.15 * (news - latest[:, minute[i] % 1440])
        recent[i] = latest[:, ahead[i] % 1440]
    spans, steps = np.diff(times, prepend=stamps[:, None]), np.arange(1, times.shape[1] + 1)
    gaps, summed = (gap_over(spans) * (means(size)[600] / level)[:, None]) ** 2, (profiles**2).cumsum(1)
    variance = summed + gaps.cumsum(1)
    scale, relative = level[:, None] * np.sqrt(variance), summed / steps / profile[:, None] ** 2
    known = {
        "step": np.log(steps) - np.log(steps).mean() + 0 * times,
        "profile_ahead": 4 * (relative - 1) / (relative + 1),
        "step_profile": 1.5 * np.log(profiles),
        "recent_size": 6 * (recent[:, 0] * profiles**2).cumsum(1) / summed,
        "step_volume_profile": np.log(volume_profiles / profiles**2),
        "recent_volume": 3 * recent[:, 1],
        "halt_share": 2 * (gaps * (spans < DAY)).cumsum(1) / variance,
        "step_tick": 4 * tick[:, None] / (tick[:, None] + scale) - 0.5,
        "step_day_sin": np.sin(2 * np.pi * ahead / 1440),
        "step_day_cos": np.cos(2 * np.pi * ahead / 1440),
    }
    return past, known, scale


def test_every_input_and_the_scale_follow_their_formulas(case):
    bars, featurizer, table = case
    past, known, scale = reference(bars, featurizer, table.times)
    for names, inputs, expected in (
        (featurizer.names.historical, table.historical, past),
        (featurizer.names.known, table.future, known),
    ):
        assert list(expected) == list(names)
        for k, name in enumerate(names):
            np.testing.assert_allclose(inputs[..., k], expected[name].clip(-8, 8), atol=1e-4, err_msg=name)
    np.testing.assert_allclose(table.scale, scale, rtol=1e-6)
