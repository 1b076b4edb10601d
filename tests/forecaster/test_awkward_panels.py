"""Panels whose inputs or levels do what training never saw."""

import warnings

import numpy as np
import polars as pl
import pytest

import tickcast as tc
from support.panels import panel
from tickcast.data.frames import stamps_of
from tickcast.errors import TickcastWarning

NAMES, ROWS, HORIZON = [f"s{i}" for i in range(8)], 200, 7
PRICES = dict(zip(NAMES, np.geomspace(1, 100, len(NAMES)), strict=True))
DAY = pl.int_range(pl.len()).over("series")
LAST = ROWS - HORIZON - 1


def fit(table, **options):
    sizes = {"horizon": HORIZON, "lookback": 28, "hidden": 8, "max_steps": 3}
    return tc.fit(table.filter(DAY <= LAST), target="y", progress=False, **sizes, **options)


def changed(table, series, days, **values):
    where = (pl.col("series") == series) & DAY.is_in(list(days))
    return table.with_columns(
        pl.when(where).then(new).otherwise(name).alias(name) for name, new in values.items()
    )


def medians(model, table, series):
    future = table.drop("y") if model.pipeline.featurizer.columns.known.names else None
    return model.predict(table.filter(DAY <= LAST), future=future).filter(series=series)["q0.5"].to_numpy()


def noise(rng):
    return np.exp(rng.normal(0, 0.05, ROWS))


@pytest.fixture(scope="module")
def shops():
    """Each sells 100 at its full price, which it charges in the last week, with an elasticity of -2."""
    rng = np.random.default_rng(0)
    cuts = {name: np.r_[rng.choice([1, 1, 0.9, 0.8], LAST + 1), np.ones(HORIZON)] for name in NAMES}
    return panel(
        {name: 100 * cut**-2 * noise(rng) for name, cut in cuts.items()},
        price={name: PRICES[name] * cut for name, cut in cuts.items()},
        heat={name: rng.normal(size=ROWS) for name in NAMES},
    )


@pytest.fixture(scope="module")
def model(shops):
    return fit(shops, known="price", observed="heat")


def test_a_price_near_zero_has_a_bounded_effect(model, shops):
    assert 300 < medians(model, changed(shops, "s7", [LAST + 1], price=0.01), "s7")[0] < 700


def test_a_price_of_zero_is_an_error_ahead_and_does_no_lasting_harm_behind(model, shops):
    with pytest.raises(tc.DataError, match="price is empty or not positive"):
        medians(model, changed(shops, "s7", [LAST + 1], price=0.0), "s7")
    past = changed(shops, "s7", [LAST - 3], price=0.0, y=0.0).filter(DAY <= LAST)
    with pytest.warns(TickcastWarning, match="price is empty or not positive"):
        table = model.predict(past, future=shops.drop("y"))
    np.testing.assert_allclose(table.filter(series="s7")["q0.5"], 100, rtol=0.2)


def test_a_missing_price_is_the_series_own_usual_one(shops):
    gaps = changed(changed(shops, "s3", [50, 90], price=None), "s7", [LAST, LAST + 2], price=None)
    np.testing.assert_allclose(medians(fit(gaps, known="price"), gaps, "s7"), 105, rtol=0.2)


def test_one_negative_value_leaves_effects_multiplying(shops):
    sizes = shops.with_columns(y=pl.col("y") * pl.col("series").replace_strict(PRICES))
    effects = fit(changed(sizes, "s0", [50], y=-1.0), known="price").explain(sizes).effects
    assert effects["multiplies"].all()
    np.testing.assert_allclose(effects["effect"], -2, atol=0.15)


@pytest.mark.parametrize(("factor", "expected"), [(0, 0), (2, 200)])
def test_a_new_level_is_followed_though_training_had_none(factor, expected):
    rng, week = np.random.default_rng(0), np.resize([0.9, 0.9, 0.9, 1, 1, 1.15, 1.15], ROWS)
    steady = panel({name: 100 * week * noise(rng) for name in NAMES})
    moved = changed(steady, "s0", range(LAST - 20, ROWS), y=pl.col("y") * factor)
    np.testing.assert_allclose(medians(fit(steady), moved, "s0"), expected * week[-HORIZON:], atol=20)


@pytest.mark.parametrize("number", [pl.col("time").dt.ordinal_day(), pl.col("time").dt.month()])
def test_growth_does_not_pass_for_the_effect_of_a_calendar_number(number):
    rng, growth = np.random.default_rng(0), 100 * np.exp(0.004 * np.arange(ROWS))
    table = panel({name: growth * noise(rng) for name in NAMES}, start="2023-06-21").with_columns(when=number)
    model = fit(table, known="when")
    for name in NAMES:  # New Year falls on the second step
        np.testing.assert_allclose(medians(model, table, name), growth[-HORIZON:], rtol=0.15)


def test_a_rare_flags_effect_is_reported_whole():
    rng, event = np.random.default_rng(0), np.arange(ROWS) == 100
    values = {name: level * (1 + 4 * event) * noise(rng) for name, level in PRICES.items()}
    table = panel(values, event=dict.fromkeys(NAMES, event))
    effect, multiplies = fit(table, known="event").explain(table).effects.row(0)[3:]
    assert effect == pytest.approx(np.log(5) if multiplies else 4, rel=0.1)


def test_empty_rows_are_the_future_in_predict_and_streams_beside_a_series_that_has_ended(model, shops):
    live = shops.filter(pl.col("series") != "s0")
    blank = live.with_columns(pl.when(DAY <= LAST).then(pl.col("y", "heat")))
    with pytest.warns(TickcastWarning, match="some origins of s0"):
        table = model.predict(pl.concat([shops.head(100), blank]))
    assert table.equals(model.predict(live.filter(DAY <= LAST), future=live.drop("y")))
    with warnings.catch_warnings(action="error"):
        assert model.stream(blank).last_time("s1") == stamps_of(model.read(live))[LAST]


def test_a_future_table_without_its_series_column_says_so(shops):
    stores = shops.rename({"series": "store"})
    model = tc.fit(stores, target="y", series="store", known="price", hidden=8, max_steps=1, progress=False)
    with pytest.raises(tc.DataError, match="no column store"):
        model.predict(stores, future=stores.drop("y").rename({"store": "branch"}))
