"""General panels from fit to forecast. Most cases come from other libraries' bug reports."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import tickcast as tc
from support.panels import panel, seasonal
from tickcast.errors import TickcastWarning

DAYS, HORIZON, LOOKBACK = 300, 3, 14
SMALL = {"horizon": HORIZON, "lookback": LOOKBACK, "hidden": 16, "max_steps": 10, "progress": False}
QUANTILES = r"^q0\.\d+$"
KNOWN = ["offer", "holiday"]


def quantiles(table):
    values = table.select(QUANTILES).to_numpy()
    assert len(values)
    assert np.isfinite(values).all()
    assert (np.diff(values) >= 0).all()
    return values


@pytest.fixture(scope="module")
def shops():
    """Sales that an offer lifts by 3, with gaps in the target and in inputs of every kind."""
    rng, names = np.random.default_rng(0), "abcdef"
    offer = {name: (rng.random(DAYS) < 0.3) * 1.0 for name in names}
    sales = {name: seasonal(DAYS, 7, seed) + 3 * offer[name] for seed, name in enumerate(names)}
    heat = {name: rng.normal(size=DAYS) for name in names}
    sales["a"][[20, 21, 280]] = heat["b"][[5, 290]] = offer["c"][40] = np.nan
    return panel(
        sales,
        offer=offer,
        heat=heat,
        holiday={name: rng.choice(["none", "bank"], DAYS) for name in names},
        sky={name: rng.choice(["sun", "rain"], DAYS) for name in names},
        area=dict(zip(names, [1.0, 2.0, np.nan, 4.0, 5.0, 6.0], strict=True)),
        town=dict(zip(names, "xxxyyy", strict=True)),
    )


@pytest.fixture(scope="module")
def shop_model(shops):
    roles = {"static": ["area", "town"], "known": KNOWN, "observed": ["heat", "sky"]}
    return tc.fit(shops, target="y", until="2024-09-01", **roles, **SMALL | {"max_steps": 250})


@pytest.fixture(scope="module")
def plain():
    """Nixtla's columns and nothing else: no known-future input at all."""
    values = {"zero": np.zeros(DAYS), "constant": np.full(DAYS, 7.0), "short": seasonal(5, 7)}
    table = panel(values | {name: seasonal(DAYS, 7, seed) for seed, name in enumerate("ab")})
    table = table.rename({"series": "unique_id", "time": "ds"})
    with pytest.warns(TickcastWarning, match=r"short \(5 rows\)"):
        return table, tc.fit(table, **SMALL)


def split(shops):
    last = shops["time"].unique().sort()[-HORIZON - 1]
    return shops.filter(pl.col("time") <= last), shops.filter(pl.col("time") > last).select(
        "series", "time", *KNOWN
    )


def test_a_known_input_moves_the_forecast_of_its_own_step(shop_model, shops):
    past, future = split(shops)
    second = pl.col("time") == future["time"][1]
    without, with_offer = (
        shop_model.predict(past, future=future.with_columns(offer=second * lift))["q0.5"].to_numpy()
        for lift in (0, 1)
    )
    np.testing.assert_allclose((with_offer - without).reshape(-1, HORIZON).mean(0), [0, 3, 0], atol=0.6)
    with pytest.raises(tc.DataError, match="--future"):
        shop_model.predict(past)


def test_missing_values_are_masked_and_never_spread(shop_model, shops):
    past, future = split(shops)
    table = shop_model.predict(past, since="2024-01-14", future=future)
    assert len(quantiles(table)) == 6 * (DAYS - HORIZON - LOOKBACK + 1) * HORIZON
    outcome = shop_model.outcomes(past)["a"].outcome[:-HORIZON]
    assert np.isnan(outcome).sum() == 3 * HORIZON


def test_a_stream_and_a_saved_model_give_the_same_bits(shop_model, shops, tmp_path):
    past, future = split(shops.filter(series="a"))
    table = shop_model.predict(past, since=past["time"][270], future=future)
    shop_model.save(tmp_path / "m.safetensors")
    stream = tc.load(tmp_path / "m.safetensors").stream(
        past.head(270), future=shops.select("series", "time", *KNOWN)
    )
    rows = past.with_columns(pl.col("time").dt.epoch("ns"))[270:].iter_rows(named=True)
    pushed = [stream.push_value("a", row["time"], row["y"], inputs=row) for row in rows]
    np.testing.assert_array_equal(np.concatenate(pushed), quantiles(table))


def test_later_rows_change_no_forecast(shop_model, shops):
    past, future = split(shops)
    later = pl.col("time") > past["time"][260]
    changed = past.with_columns(
        pl.when(later).then(1e3).otherwise(pl.col(name)).alias(name) for name in ("y", "heat")
    )
    tables = (shop_model.predict(data, since="2024-08-01", future=future) for data in (past, changed))
    assert_frame_equal(
        *(table.filter(pl.col("origin") <= past["time"][260]) for table in tables), check_exact=True
    )


@pytest.mark.parametrize(("column", "label"), [("series", "new"), ("town", "z"), ("sky", "snow")])
def test_what_training_never_saw_takes_the_unknown_slot(shop_model, shops, column, label):
    past, future = split(shops.filter(series="b"))
    seen = shop_model.predict(past, future=future)
    with pytest.warns(TickcastWarning, match=label):
        unseen = shop_model.predict(
            past.with_columns(pl.lit(label).alias(column)), future=future.drop("series")
        )
    assert np.abs(quantiles(unseen) - quantiles(seen))[:, 7].max() < 1


def test_constant_series_are_forecast_and_short_ones_named(plain):
    table, model = plain
    with pytest.warns(TickcastWarning, match=r"short \(5 rows\)"):
        forecasts = model.predict(table)
    assert forecasts["series"].unique().sort().to_list() == ["a", "b", "constant", "zero"]
    np.testing.assert_allclose(quantiles(forecasts.filter(series="constant")), 7, atol=0.01)
    np.testing.assert_allclose(quantiles(forecasts.filter(series="zero")), 0, atol=0.01)


def test_a_panel_of_nothing_but_zeros_fits():
    table = panel({"zero": np.zeros(100)})
    np.testing.assert_allclose(quantiles(tc.fit(table, target="y", **SMALL).predict(table)), 0, atol=0.01)


@pytest.mark.parametrize(
    ("start", "every", "times"),
    [
        ("2024-01-01", "1s", ["2024-01-01 00:02:00", "2024-01-01 00:02:01", "2024-01-01 00:02:02"]),
        ("2024-01-01", "1w", ["2026-04-20 00:00:00", "2026-04-27 00:00:00", "2026-05-04 00:00:00"]),
        ("2014-01-31", "1mo", ["2024-01-31 00:00:00", "2024-02-29 00:00:00", "2024-03-31 00:00:00"]),
    ],
)
def test_several_targets_at_any_frequency(start, every, times):
    table = panel({"a": seasonal(120, 4)}, start, every).drop("series").with_columns(z=-pl.col("y"))
    forecasts = tc.fit(table, target=["y", "z"], **SMALL).predict(table)
    assert forecasts["series"].to_list() == ["y"] * HORIZON + ["z"] * HORIZON
    assert forecasts["time"].dt.to_string("%F %T").to_list() == times * 2
    np.testing.assert_allclose(forecasts["q0.5"], [10] * HORIZON + [-10] * HORIZON, atol=2)


def test_nights_and_weekends_are_skipped_and_a_row_in_them_is_kept():
    hours = panel({"office": seasonal(24 * 7 * 8 - 48, 24)}, every="1h")  # from a Monday to a Friday
    table = hours.filter(pl.col("time").dt.weekday() <= 5, pl.col("time").dt.hour().is_between(9, 16))
    model = tc.fit(table, target="y", **SMALL)
    assert len(model.read(table)) == len(table)
    assert model.predict(table.head(-1))["time"].dt.to_string("%a %H").to_list() == [
        "Fri 16",
        "Mon 09",
        "Mon 10",
    ]
    saturday = table.tail(1).with_columns(pl.col("time").dt.offset_by("1d"))
    forecasts = model.predict(pl.concat([table, saturday]))
    assert forecasts["origin"][0] == saturday["time"][0]
    assert forecasts["time"].dt.to_string("%a %H").to_list() == ["Mon 09", "Mon 10", "Mon 11"]
