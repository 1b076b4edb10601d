import subprocess
import sys

import numpy as np
import polars as pl
import pytest

import tickcast as tc
from support.market import MINUTE
from tickcast.errors import TickcastWarning

QUANTILES = pl.col(r"^q0\..*$")


def test_the_table_has_the_documented_columns(model, bars):
    table = model.predict(bars, "2025-01-17 21:00")
    assert table.columns[:8] == [
        "series",
        "contract",
        "origin",
        "known_at",
        "in_sample",
        "step",
        "time",
        "q0.01",
    ]
    assert table["step"].head(11).to_list() == [*range(1, 11), 1]
    assert ((table["known_at"] - table["origin"]).dt.total_nanoseconds() == MINUTE).all()
    assert table["in_sample"].equals(table["origin"].dt.epoch("ns") < model.until)
    assert 0 < table["in_sample"].mean() < 1
    assert table.select(QUANTILES).dtypes == [pl.Float64] * 15


def test_returns_are_logs_of_prices_over_the_close(model, bars):
    es = bars.filter(series="ES")
    prices, returns = (model.predict(es, returns=r).select(QUANTILES).to_numpy() for r in (False, True))
    np.testing.assert_allclose(es["close"][-1] * np.exp(returns), prices, rtol=1e-13)


def test_unseen_bars_are_covered_and_int8_loses_nothing(model, bars):
    outcome = np.concatenate([t.outcome for t in model.outcomes(bars, "2025-01-20").values()])[..., None]
    losses, levels = [], np.array(model.levels)
    for precision in ("int8", "fp32"):
        served = np.concatenate([f.quantiles for f in model.forecasts(bars, "2025-01-20", precision)])
        losses.append(np.nanmean((outcome - served) * (levels - (outcome < served))))
        inside = np.sign(served[..., -2:-1] - outcome) - np.sign(served[..., 1:2] - outcome)
        assert np.nanmean(inside) / 2 == pytest.approx(0.9, abs=0.015)
    assert losses[0] == pytest.approx(losses[1], rel=1e-3)


@pytest.mark.parametrize("fp32", [True, False])
def test_a_saved_model_forecasts_the_same(model, bars, tmp_path, fp32):
    model.save(tmp_path / "m", fp32=fp32)
    loaded = tc.load(tmp_path / "m")
    assert loaded.predict(bars).equals(model.predict(bars))
    assert loaded.checksum == model.checksum
    if not fp32:
        with pytest.raises(tc.ModelError, match="serving-only"):
            loaded.predict(bars, precision="fp32")


def test_serving_imports_nothing_heavy(model, bars, tmp_path):
    model.save(tmp_path / "m")
    bars.write_parquet(tmp_path / "b.parquet")
    code = (
        "import sys, tickcast as tc; m = tc.load('m'); m.predict('b.parquet'); m.stream('b.parquet');"
        "print({'torch', 'pandas', 'pandas_market_calendars', 'databento'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True) == "set()\n"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda b: b.head(30), r"too little history.*60 rows.*ES \(30 rows\)"),
        (lambda b: b.filter(pl.col("time").dt.minute() % 5 == 0), "bars of 5m, but .* bars of 1m"),
        (
            lambda b: b.head(99).with_columns(time=pl.from_epoch(pl.int_range(99) + 1736200000)),
            "1s after .* 1m",
        ),
        (lambda b: b.with_columns(series=pl.lit("CL"), contract=None), "fitted on ES, NQ, not on CL"),
        (
            lambda b: b.with_columns(pl.col("open", "high", "low", "close") - 5000),
            "zero or less, so no log return",
        ),
    ],
)
def test_unsuitable_data_is_refused(model, bars, change, message):
    with pytest.raises(tc.DataError, match=message):
        model.predict(change(bars.filter(series="ES")))


def test_bad_arguments_are_named(model, bars):
    with pytest.raises(tc.DataError, match="ends at 2025-01-24"):
        model.predict(bars, "2026-01-01")
    with pytest.raises(tc.ConfigError, match="int8 or fp32"):
        model.predict(bars, precision="int4")
    with pytest.raises(tc.ConfigError, match="no option 'sinse'"):
        model.predict(bars, sinse="2025-01-20")


def test_a_short_series_is_named_and_the_rest_served(model, bars):
    with pytest.warns(TickcastWarning, match=r"NQ \(5 rows\)"):
        table = model.predict(pl.concat([bars.filter(series="ES"), bars.filter(series="NQ").head(5)]))
    assert table["series"].unique().to_list() == ["ES"]


def test_another_instrument_is_served_when_asked(model, bars, tmp_path):
    model.save(tmp_path / "m")
    other = bars.filter(series="ES").with_columns(series=pl.lit("YM"), contract=pl.lit("YMH5"))
    with pytest.warns(TickcastWarning, match="YM as unknown"):
        last = tc.load(tmp_path / "m", any_series=True).predict(other).row(-1, named=True)
    assert 0.98 < last["q0.05"] / other["close"][-1] < 1 < last["q0.95"] / other["close"][-1] < 1.02


def test_features_are_what_the_network_is_served(model, bars):
    table = model.features(bars.filter(series="ES").head(500))["ES"]
    raw = model.int8.forward_sequence(table.static[None], table.historical[None], table.future[None])[0]
    (served,) = model.forecasts(bars.filter(series="ES").head(500), "2025-01-01")
    expected = table.to_units(model.correction.apply(raw.astype(float)))[
        table.origin.searchsorted(served.origin)
    ]
    np.testing.assert_allclose(served.quantiles, expected, rtol=1e-12)


def test_explain_weighs_every_input_and_lag(model, bars):
    explanation = model.explain(bars, "2025-01-24")
    assert explanation.importance.filter(kind="known")["input"].to_list() == list(model.input_names.known)
    assert explanation.importance.group_by("kind").agg(pl.sum("weight"))["weight"].to_list() == pytest.approx(
        [1] * 3
    )
    assert explanation.attention["lag"].to_list() == list(range(60))
    assert explanation.attention["weight"].sum() == pytest.approx(1)
