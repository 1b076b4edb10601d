"""A panel as pytorch-forecasting's users have it: two id columns, step numbers, prices and promotions."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import tickcast as tc
from support.live import pumped
from support.panels import panel, seasonal

ROWS, HORIZON = 72, 4
ROLES = {"target": "volume", "series": "agency,sku", "known": ["price", "promo", "event"]}
SMALL = {"horizon": HORIZON, "lookback": 12, "hidden": 8, "max_steps": 5, "progress": False}


@pytest.fixture(scope="module")
def sales():
    """A promotion sells 1.6 times as much, and the price's elasticity is -2. One product sells rarely."""
    rng, frames = np.random.default_rng(0), []
    for i, level in enumerate([0.3, *np.geomspace(200, 9000, 11)]):
        change, promo = rng.normal(0, 0.1, ROWS), rng.random(ROWS) < 0.25
        mean = level * np.exp(-2 * change + 0.2 * np.sin(np.arange(ROWS) * np.pi / 3)) * 1.6**promo
        columns = {"volume": rng.poisson(mean), "mean": mean, "price": (1 + 3 * i) * np.exp(change)}
        keys = {"agency": f"A{i % 3}", "sku": f"S{i // 3}", "time_idx": np.arange(ROWS)}
        frames.append(
            pl.DataFrame(keys | columns | {"promo": promo, "event": rng.choice(["-", "fair"], ROWS)})
        )
    return pl.concat(frames)


@pytest.fixture(scope="module")
def past(sales):
    return sales.filter(pl.col("time_idx") < ROWS - HORIZON)


@pytest.fixture(scope="module")
def plan(sales):
    return sales.filter(pl.col("time_idx") >= ROWS - HORIZON).drop("volume")


@pytest.fixture(scope="module")
def model(sales):
    return tc.fit(sales, until=ROWS - 16, **ROLES, **SMALL)


def test_forecasts_join_on_the_step_number_and_come_near_the_truth(model, past, plan):
    keyed = plan.with_columns(series=pl.concat_str("agency", "sku", separator="/"), time="time_idx")
    table = model.predict(past, future=plan).join(keyed, ["series", "time"])
    assert len(table) == len(plan)
    assert (table["q0.5"] - table["mean"]).abs().sum() / table["mean"].sum() < 0.06
    assert table["q0.01"].min() == 0


@pytest.mark.parametrize(
    ("base", "changed", "lift"),
    [({"promo": False}, {"promo": True}, 1.6), ({}, {"price": pl.col("price") * 0.9}, 0.9**-2)],
)
def test_a_plan_moves_the_forecast_by_its_true_effect(model, sales, plan, base, changed, lift):
    rows = sales.with_columns(volume=pl.when(pl.col("time_idx") < ROWS - HORIZON).then("volume"))
    before, after = (  # the plan wins over the data's own rows
        model.predict(rows, future=plan.with_columns(**columns))["q0.5"].sum() for columns in (base, changed)
    )
    assert after / before == pytest.approx(lift, rel=0.03)


def test_effects_are_explained_in_the_inputs_own_units(model, past):
    effects = dict(model.explain(past).effects.group_by("input").agg(pl.col("effect").median()).iter_rows())
    assert effects["log(price)"] == pytest.approx(-2, abs=0.1)
    assert effects["promo"] == pytest.approx(np.log(1.6), abs=0.03)


def test_empty_rows_after_the_data_are_the_plan(model, past, plan):
    assert_frame_equal(
        model.predict(pl.concat([past, plan], how="diagonal")), model.predict(past, future=plan)
    )


def test_a_label_that_looks_missing_stays_a_label(model, past, plan):
    mixed = plan.with_columns(
        event=pl.when(pl.col("sku") == "S0").then(pl.lit("-")).otherwise(pl.lit("fair"))
    )
    tables = (
        model.predict(past, future=own).filter(series="A1/S0")
        for own in (mixed, plan.with_columns(event=pl.lit("-")))
    )
    assert_frame_equal(*tables)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda plan: plan.with_columns(pl.col("time_idx") + 12), "a row for each step"),
        (lambda plan: plan.filter(time_idx=ROWS - 1), "a row for each step"),
        (lambda plan: plan.with_columns(price=np.nan), "price is empty or not positive at step 68"),
        (lambda plan: plan.drop("sku"), "known inputs.*no column 'sku'"),
        (lambda plan: plan.with_columns(pl.col("time_idx").cast(pl.Date)), "fitted on step numbers"),
    ],
)
def test_a_plan_that_misses_the_steps_is_refused(model, past, plan, change, message):
    with pytest.raises(tc.DataError, match=message):
        model.predict(past, future=change(plan))


def test_json_lines_and_a_plan_in_a_file_give_the_bits_of_predict(model, sales, past, tmp_path):
    sales.drop("volume").write_csv(tmp_path / "plan.csv")
    stream = model.stream(past.filter(pl.col("time_idx") < 60), future=tmp_path / "plan.csv")
    lines = pumped(
        stream,
        past.filter(pl.col("time_idx") >= 60).sort("agency", "sku", "time_idx").write_ndjson().encode(),
    )
    table = model.predict(past, since=60, future=tmp_path / "plan.csv")
    assert [time for line in lines for time in line["times"]] == table["time"].to_list()
    np.testing.assert_array_equal(
        np.concatenate([line["quantiles"] for line in lines]), table.select(r"^q0\..*$")
    )


def test_a_backtest_scores_up_to_the_last_row(model, sales, tmp_path):
    result = tc.backtest(sales, model, since=ROWS - HORIZON)
    assert (result.origins, result.folds[0].last_origin) == (12 * (HORIZON - 1), "step 70")
    walked = tc.backtest(sales, since=56, folds=2, **ROLES, **SMALL)
    assert walked.scores["seasonal_naive"].pinball != walked.scores["naive"].pinball
    walked.save_html(tmp_path / "report.html")


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"known": ["volume"]}, tc.ConfigError, "leak"),
        ({"static": ["mean"]}, tc.DataError, "mean changes within A0/S0"),
        ({"until": "2024-01-01"}, tc.ConfigError, "not a step number"),
    ],
)
def test_mistakes_are_named(sales, options, error, message):
    with pytest.raises(error, match=message):
        tc.fit(sales, **ROLES | options, **SMALL)


def test_volume_beside_a_price_is_a_panel_if_it_is_daily():
    table = panel({"a": seasonal(60, 7)}).rename({"y": "volume"}).with_columns(price=3.0)
    assert tc.read(table, target="volume").columns == ["series", "time", "value"]


def test_a_history_is_refused_without_the_plan_for_its_last_steps(model, past):
    with pytest.raises(tc.DataError, match="known inputs from step 68 through step 71"):
        model.stream(past)


def test_the_floor_gives_way_to_a_negative_value():
    table = panel({"a": np.abs(seasonal(100, 7) - 10)})
    model = tc.fit(table, target="y", **SMALL)
    assert model.predict(table)["q0.01"].min() >= 0
    assert model.predict(table.with_columns(pl.col("y") - 50))["q0.5"].max() < -45


def test_each_shop_keeps_its_own_days_of_the_week():
    table = panel({name: seasonal(118, 7) for name in "abc"})  # to a Saturday
    table = table.filter((pl.col("series") == "c") | (pl.col("time").dt.weekday() < 7))
    first = tc.fit(table, target="y", **SMALL).predict(table).filter(step=1)
    assert first["time"].dt.to_string("%a").to_list() == ["Mon", "Mon", "Sun"]


@pytest.mark.parametrize("zone", ["America/Los_Angeles", "Asia/Tokyo"])
def test_midnight_in_any_zone_means_that_date(zone):
    table = panel({"a": seasonal(100, 7)}).with_columns(pl.col("time").dt.replace_time_zone(zone))
    model = tc.fit(table, target="y", until=table["time"][80], **SMALL)
    assert model.training.bars == 80
    assert model.predict(table, since=table["time"][80])["origin"][0].date() == table["time"][80].date()
