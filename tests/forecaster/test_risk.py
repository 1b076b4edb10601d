import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import tickcast as tc
from tickcast.cli.app import main
from tickcast.forecaster.risk import risk, touch
from tickcast.risk.adapter import price_forecasts

SINCE, BOOK = "2025-01-24", {"ES": 2, "NQ": -1}
HEAD = ["series", "origin", "known_at", "step", "time"]


@pytest.fixture(scope="module")
def week(bars):
    return bars.filter(pl.col("time").dt.day() >= 21)


@pytest.fixture(scope="module")
def table(model, week):
    return risk(model, week, BOOK, SINCE)


def test_a_position_s_var_is_its_quantile_in_currency(model, week, table):
    assert table.columns == [
        *HEAD,
        *(f"{m}{r}" for r in (0.01, 0.025, 0.05) for m in ("var", "es")),
        "suspect",
    ]
    closes = week.select("series", "close", origin="time")
    both = table.join(model.predict(week, SINCE), on=HEAD).join(closes, on=["series", "origin"])
    assert len(both) == len(table.filter(pl.col("series") != "portfolio"))
    long, short = both.filter(series="ES"), both.filter(series="NQ")
    np.testing.assert_allclose(long["var0.01"], 2 * 50 * (long["close"] - long["q0.01"]), atol=1e-6)
    np.testing.assert_allclose(short["var0.05"], 20 * (short["q0.95"] - short["close"]), atol=1e-6)


def test_figures_depend_on_neither_since_nor_later_data(model, week, table):
    cut = week.filter(pl.col("time") < pl.datetime(2025, 1, 24, 15, time_zone="UTC", time_unit="ns"))
    latest = risk(model, cut, BOOK)
    assert latest["series"].unique(maintain_order=True).to_list() == ["ES", "NQ", "portfolio"]
    assert len(latest) == 3 * model.horizon
    assert_frame_equal(table.join(latest, on=HEAD, how="semi", maintain_order="left"), latest)


def test_the_next_bar_is_the_first_of_consecutive_steps(model, week):
    for run in model.forecasts(week, "2025-01-23"):
        np.testing.assert_array_equal(price_forecasts(model.pipeline, run).next_bar, run.times[:, 0])


def test_mistakes_are_named(model, week):
    with pytest.raises(tc.DataError, match="no forecasts of the positions YM"):
        risk(model, week, {"ES": 1, "YM": 1})
    with pytest.raises(tc.DataError, match="before 2026"):
        risk(model, week, BOOK, "2026-01-01")
    with pytest.raises(tc.ConfigError, match="none for NQ"):
        touch(model, week, {"ES": 1}, 2)


def test_a_nearer_barrier_is_likelier_and_likelier_first(model, week):
    table = touch(model, week, {"ES": 1, "NQ": 4}, {"ES": 3, "NQ": 12})
    assert table.columns == [*HEAD, "p_below", "p_above", "p_below_first", "p_above_first", "suspect"]
    assert (table["p_below"] > table["p_above"]).all()
    assert (table["p_below_first"] > table["p_above_first"]).all()


def test_a_predict_table_gives_its_distributions(model, week):
    table = model.predict(week)
    np.testing.assert_allclose(tc.Distribution.from_table(table).quantile(0.05), table["q0.05"])


def test_the_commands_write_the_same_tables(model, week, table, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model.save("m")
    week.write_parquet("week.parquet")
    for line, expected in (
        ("risk m week.parquet --positions ES=2 NQ=-1", table),
        ("touch m week.parquet --below 4", touch(model, week, 4, np.inf, SINCE)),
    ):
        with pytest.raises(SystemExit) as stopped:
            main([*line.split(), "--since", SINCE, "-o", "out.parquet"])
        assert stopped.value.code == 0
        assert_frame_equal(pl.read_parquet("out.parquet"), expected)
