"""No look-ahead, live equals backtest, and quantiles that never cross."""

import numpy as np
import polars as pl
import pytest

import tickcast as tc
from support.market import bars_from, generate
from tickcast.files import load_tensors
from tickcast.serving import run as runs

QUANTILES = pl.col(r"^q0\..*$")
PRICES = pl.col("open", "high", "low", "close")
SINCE = "2025-01-01"


def roughened(bars, seed):
    """One series with a roll, an outage, a bad print and a spell of unchanged prices."""
    rng = np.random.default_rng(seed)
    bars = bars.filter(series="ES").slice(11_500, 3_000)
    roll, outage, spike, still = rng.integers(100, 2_900, 4).tolist()
    row = pl.int_range(pl.len())
    return (
        bars.with_columns(
            pl.when(row.is_between(still, still + 60))
            .then(bars["close"][still])
            .otherwise(PRICES)
            .name.keep(),
            contract=pl.when(row >= roll).then(pl.lit("ESM5")).otherwise("contract"),
        )
        .with_columns(
            *(
                pl.when(row == spike).then(pl.col(c) * 10).otherwise(c).alias(c)
                for c in ("open", "high", "low", "close")
            )
        )
        .filter(~row.is_between(outage, outage + 90))
    )


def pushed(stream, bars):
    rows = bars.with_columns(pl.col("time").dt.epoch("ns")).iter_rows()
    return np.array([q for row in rows if (q := stream.push(*row)) is not None])


def quantiles(table, model):
    return table.select(QUANTILES).to_numpy().reshape(-1, model.horizon, len(model.levels))


@pytest.mark.parametrize("seed", range(6))
def test_the_future_changes_no_forecast(model, bars, seed):
    cut = int(np.random.default_rng(seed).integers(200, 2_700))
    original = roughened(bars, seed)
    other = roughened(generate(seed=seed + 1), seed + 1).filter(pl.col("time") > original["time"][cut])
    past = pl.col("origin") <= original["time"][cut]
    expected = model.predict(original, SINCE).filter(past)
    assert len(expected) > 100
    assert model.predict(original.head(cut + 1), SINCE).equals(expected)
    assert model.predict(pl.concat([original.head(cut + 1), other]), SINCE).filter(past).equals(expected)


def test_a_fit_ignores_all_that_follows_until(bars, tmp_path):
    before = bars.filter(pl.col("time") < pl.datetime(2025, 1, 10, time_zone="UTC"))
    later = (
        generate("2025-01-10", "2025-01-18", ("ES", "YM"), seed=5).gather_every(5).with_columns(PRICES + 0.01)
    )
    saved = []
    for data in (before, pl.concat([before, later]).sort("series", "time")):
        fitted = tc.fit(data, until="2025-01-10", hidden=8, max_steps=3, seed=3, progress=False)
        fitted.save(tmp_path / "model")
        saved.append((tmp_path / "model").read_bytes())
    assert saved[0] == saved[1]
    assert load_tensors(tmp_path / "model", "model")[0]["features"]["series"] == ["ES", "NQ"]


@pytest.mark.parametrize(
    ("seed", "history", "run", "threads"),
    [(0, 0, 7, 1), (1, 30, 700, 2), (2, 59, 64, 1), (3, 2_400, 8192, 2)],
)
def test_a_stream_gives_the_bits_of_predict(model, bars, seed, history, run, threads):
    data, before = roughened(bars, seed), tc.get_num_threads()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(runs, "_RUN_ROWS", run)
        tc.set_num_threads(threads)
        try:
            table = model.predict(data, SINCE)
        finally:
            tc.set_num_threads(before)
    stream = model.stream(data.head(history) if history else None)
    live = pushed(stream, data.slice(history))
    assert len(live) == len(data) - max(history, model.config.lookback - 1)
    np.testing.assert_array_equal(live, quantiles(table, model)[-len(live) :])
    np.testing.assert_array_equal(stream.times("ES"), table["time"].dt.epoch("ns").tail(model.horizon))


def test_since_only_filters_rows(model, bars):
    whole = model.predict(bars, "2025-01-17")
    late = whole.filter(pl.col("origin") >= pl.datetime(2025, 1, 23, time_zone="UTC"))
    assert model.predict(bars, "2025-01-23").equals(late)
    assert model.predict(bars).equals(whole.filter(pl.col("origin") == pl.col("origin").max().over("series")))


@pytest.mark.parametrize("precision", ["int8", "fp32"])
@pytest.mark.parametrize("seed", range(3))
def test_quantiles_never_cross(model, bars, seed, precision):
    served = quantiles(model.predict(roughened(bars, seed), SINCE, precision=precision), model)
    assert np.isfinite(served).all() and served.min() > 0
    assert (np.diff(served) >= 0).all()


def test_the_state_forgets_beyond_the_recommended_history(model):
    data = generate("2025-01-20", "2025-05-01", ["NQ"], seed=2)
    assert len(data) > 2 * model.history
    since = data["time"][-300]
    long, short = (
        quantiles(model.predict(part, since), model) for part in (data, data.tail(model.history + 300))
    )
    band = long[..., model.levels.index(0.95)] - long[..., model.levels.index(0.05)]
    assert (np.abs(long - short) / band[..., None]).max() < 0.02


def test_a_day_in_a_western_zone_is_known_and_fitted_only_once_it_has_ended():
    hours = pl.datetime_range(
        pl.datetime(2024, 1, 1), pl.datetime(2024, 6, 1), "1h", time_zone="UTC", eager=True
    )
    close = 100 * np.exp(np.random.default_rng(0).normal(0, 0.002, len(hours)).cumsum())
    bars, until = bars_from("CFD", hours, close), "2024-05-01"
    later = pl.col("time").dt.month() >= 5
    changed = bars.with_columns(pl.col("open", "high", "low", "close") + 50 * later)
    options = {
        "interval": "1d",
        "tz": "America/Chicago",
        "lookback": 10,
        "horizon": 2,
        "hidden": 8,
        "max_steps": 2,
    }
    model, other = (tc.fit(data, until=until, progress=False, **options) for data in (bars, changed))
    assert model.checksum == other.checksum
    tables = (
        model.predict(data, since="2024-04-20").filter(pl.col("known_at") <= hours[121 * 24])
        for data in (bars, changed)
    )
    assert next(tables).equals(next(tables))


def test_a_date_written_as_a_number_is_refused(model, bars):
    with pytest.raises(tc.ConfigError, match="not in nanoseconds"):
        model.predict(bars, since=20250122)
