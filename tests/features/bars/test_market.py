import numpy as np
import polars as pl
import pytest

from support.features import featurizer_of, table_of
from support.market import bars_from, generate, session_minutes
from tickcast.data.identity import infer_tick
from tickcast.features.rows import INPUT_LIMIT
from tickcast.features.units import to_units

PRICES = pl.col("open", "high", "low", "close")


@pytest.fixture(scope="module")
def es():
    return generate(series=["ES"])


def test_the_wide_set_has_the_reference_sizes(es):
    featurizer = featurizer_of(es, features="wide")
    table, names = table_of(featurizer, es), featurizer.names
    assert [len(set(part)) for part in (names.static, names.historical, names.known)] == [5, 210, 10]
    assert max(np.abs(table.historical).max(), np.abs(table.future).max()) <= INPUT_LIMIT
    varied = table.historical.std(0) > 0.01
    assert {name for name, ok in zip(names.historical, varied, strict=True) if not ok} == {
        "new_contract",
        "opening_gap",
    }


def test_the_scale_absorbs_the_time_of_day(es):
    table = table_of(featurizer_of(es), es)
    hour = es["time"].dt.hour().to_numpy()
    busy, quiet = (hour >= 15) & (hour < 20), hour < 12
    moves, scaled = np.abs(np.log(table.outcome[:, 4] / table.last)), np.abs(table.standardized[:, 4])
    assert np.nanmean(moves[busy]) / np.nanmean(moves[quiet]) > 2.2
    assert np.nanmean(scaled[busy]) / np.nanmean(scaled[quiet]) == pytest.approx(1, abs=0.12)


def test_a_step_beyond_a_closure_gets_the_fitted_gap(es):
    days = (es["time"].diff().dt.total_minutes() > 31).fill_null(False).cum_sum().to_numpy()
    signs = np.where(days % 2, 1.0, 0.0)
    jumpy = es.with_columns(PRICES * np.exp(0.004 * signs))
    scales = []
    for bars in (es, jumpy):
        table = table_of(featurizer_of(bars), bars)
        scales.append(np.median(table.scale[table.times[:, 0] - table.origin == 61 * 60 * 10**9, 0]))
    assert scales[0] < 0.001 < 0.003 < scales[1] < 0.008


def test_no_input_sees_the_price_level_or_a_roll_gap(es):
    rolled = es.with_columns(
        contract=pl.when(pl.int_range(pl.len()) >= 5000).then(pl.lit("ESM5")).otherwise("contract")
    )
    rolled = rolled.with_columns(PRICES * 1.000001234)  # off the grid, so that the tick plays no part
    moved = rolled.with_columns(PRICES * pl.when(pl.col("contract") == "ESM5").then(4).otherwise(1))
    featurizer = featurizer_of(rolled.with_columns(PRICES + pl.int_range(pl.len()).sin() * 1e-3))
    np.testing.assert_allclose(
        table_of(featurizer, moved).historical, table_of(featurizer, rolled).historical, atol=1e-5
    )


def test_a_constant_price_stays_finite():
    times = session_minutes("2025-01-06", "2025-01-08")
    bars = bars_from("X", times, np.full(len(times), 7.0)).with_columns(volume=0.0)
    table = table_of(featurizer_of(bars), bars)
    assert np.isfinite(table.historical).all() and np.isfinite(table.future).all()
    assert 0 < table.scale.min() <= table.scale.max() < 1e-8


@pytest.mark.parametrize(
    ("tick", "price"), [(0.25, 5000), (1 / 64, 110), (1 / 256, 104), (0.01, 1e5), (1e-8, 1e-5), (5, 4e4)]
)
def test_the_tick_is_inferred(tick, price):
    prices = (round(price / tick) + np.random.default_rng(0).integers(-2, 3, 2000).cumsum()) * tick
    assert infer_tick(prices) == tick
    assert infer_tick(prices * np.random.default_rng(1).uniform(0.99, 1.01, 2000)) == 0


def test_prices_snap_to_exact_ticks_except_halfway():
    z = np.log(np.array([[[100.072, 100.075, 100.079]]]) / 100.05)
    rest = {"times": 0, "scale": 1.0, "tick": 0.01, "least": 0.0}
    assert to_units(z, "price", center=100.05, **rest)[0, 0].tolist() == [
        100.07,
        pytest.approx(100.075),
        100.08,
    ]
    off_grid = to_units(z, "price", center=100.0551, **rest)
    np.testing.assert_allclose(off_grid, 100.0551 * np.exp(z), rtol=1e-13)
