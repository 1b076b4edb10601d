"""One bad row harms its own forecast, and real jumps are followed at once."""

import numpy as np
import polars as pl
import pytest

import tickcast as tc
from support.features import featurizer_of, table_of
from support.panels import panel, seasonal
from tickcast.data.frames import STAMP
from tickcast.data.options import DAY, MINUTE

PRICES = ("open", "high", "low", "close")
QUANTILES = pl.col(r"^q0\..*$")
TARGETS = ("price", "low", "high", "volatility", "volume", "cumulative_volume")
SMALL = {"hidden": 8, "lookback": 20, "horizon": 4, "max_steps": 10, "progress": False}
ROW = pl.int_range(pl.len())
BAD = 300

FAULTS = {
    "a close near zero": lambda bar: {"close": 0.01, "low": 0.01},
    "a close one percent off": lambda bar: {"close": bar["close"] + 50},
    "all prices tenfold": lambda bar: {name: 10 * bar[name] for name in PRICES},
    "a high": lambda bar: {"high": 2 * bar["high"]},
    "an open": lambda bar: {"open": 1.0, "low": 1.0},
    "a volume": lambda bar: {"volume": 1e9},
    "a minute ahead": lambda bar: {"time_ns": bar["time_ns"] + MINUTE},
    "twenty minutes ahead": lambda bar: {"time_ns": bar["time_ns"] + 20 * MINUTE},
    "a year ahead": lambda bar: {"time_ns": bar["time_ns"] + 365 * DAY},
}


@pytest.fixture(scope="module")
def es(bars):
    """Bars with none missing around the one that goes bad."""
    es = bars.filter(series="ES").slice(14_000, 2000)
    whole = es.select((STAMP.diff(12) == 12 * MINUTE).slice(BAD + 6).arg_max()).item()
    return es.slice(whole, 700)


@pytest.fixture(scope="module")
def joint(bars):
    return tc.fit(bars.filter(series="ES"), until="2025-01-20", target=TARGETS, **SMALL)


def rows_of(frame):
    names = ("series", "time_ns", *PRICES, "volume", "contract")
    return [dict(zip(names, row, strict=True)) for row in frame.with_columns(STAMP).rows()]


def worst_share_of_band(served, clean, model, slack=0.0):
    band = clean[..., model.levels.index(0.99)] - clean[..., model.levels.index(0.01)]
    return ((np.abs(served - clean).max(-1) - slack) / band).max()


@pytest.mark.parametrize("fault", FAULTS)
def test_from_the_third_row_after_a_bad_bar_every_target_is_as_if_it_were_clean(joint, es, fault):
    rows, stream, clean = rows_of(es), joint.stream(es[:BAD]), joint.stream(es[:BAD])
    stream.push(**rows[BAD] | FAULTS[fault](rows[BAD]))
    assert stream.suspect("ES") == (fault != "a minute ahead")
    served = np.array([stream.push(**row) for row in rows[BAD + 1 :]])
    expected = np.array([clean.push(**row) for row in rows[BAD:]])[1:]
    assert not stream.suspect("ES")
    assert worst_share_of_band(served[2:], expected[2:], joint) < (1e-12 if "ahead" in fault else 0.05)


@pytest.mark.parametrize("fault", [name for name in FAULTS if "ahead" not in name])
def test_a_batch_doubts_and_mends_as_a_stream_does(joint, es, fault):
    rows = rows_of(es)
    change = FAULTS[fault](rows[BAD])
    rows[BAD] |= change
    data = es.with_columns(pl.when(ROW == BAD).then(x).otherwise(n).alias(n) for n, x in change.items())
    table, stream = joint.predict(data, "2000-01-01"), joint.stream()
    live = np.array([q for row in rows if (q := stream.push(**row)) is not None])
    np.testing.assert_array_equal(table.select(QUANTILES).to_numpy().reshape(live.shape), live)
    assert table.filter("suspect")["origin"].unique().to_list() == [es["time"][BAD]]


def test_fp32_recovers_too(model, es):
    data = es.with_columns(pl.when(ROW == BAD).then(0.01).otherwise(n).alias(n) for n in ("low", "close"))
    served, clean = (model.predict(d, es["time"][BAD + 3], precision="fp32") for d in (data, es))
    assert worst_share_of_band(*(t.select(QUANTILES).to_numpy() for t in (served, clean)), model) < 0.05


def test_a_doubt_survives_a_restart(model, es, tmp_path):
    rows, stream = rows_of(es), model.stream(es[:BAD])
    stream.push(**rows[BAD] | {"close": 0.01})
    stream.save(tmp_path / "state")
    restarted = model.stream(state=tmp_path / "state")
    for row in rows[BAD + 1 : BAD + 20]:
        np.testing.assert_array_equal(restarted.push(**row), stream.push(**row))


def test_a_rejected_bar_far_ahead_is_not_remembered(model, es):
    rows, stream, clean = rows_of(es), model.stream(es[:BAD]), model.stream(es[: BAD + 5])
    with pytest.raises(tc.RejectedBar):
        stream.push(**rows[BAD] | {"time_ns": rows[BAD]["time_ns"] + 99 * DAY, "close": np.nan})
    for row in rows[BAD : BAD + 5]:
        stream.push(**row)
    for row in rows[BAD + 1 : BAD + 3]:
        with pytest.raises(tc.RejectedBar, match="late"):
            stream.push(**row)
    np.testing.assert_array_equal(stream.push(**rows[BAD + 5]), clean.push(**rows[BAD + 5]))


def test_three_wrong_stamps_in_a_row_are_undone_by_two_right_ones(model, es):
    rows, stream = rows_of(es), model.stream(es[:BAD])
    for row in rows[BAD : BAD + 3]:
        stream.push(**row | {"time_ns": row["time_ns"] + DAY})
    with pytest.raises(tc.RejectedBar, match="late"):
        stream.push(**rows[BAD + 3])
    assert stream.push(**rows[BAD + 4]) is not None and stream.last_time("ES") == rows[BAD + 4]["time_ns"]


def test_a_stamp_a_year_ahead_in_the_history_costs_no_live_bar(model, es):
    history = es[:BAD].with_columns(
        time=pl.when(ROW == 100).then(pl.col("time").dt.offset_by("1y")).otherwise("time")
    )
    row = rows_of(es)[BAD]
    expected = model.stream(es[:BAD].filter(ROW != 100)).push(**row)
    np.testing.assert_array_equal(model.stream(history).push(**row), expected)


def test_predict_passes_over_a_zero_price_as_a_stream_does(model, es):
    data = es.with_columns(pl.when(ROW == BAD).then(0.0).otherwise(n).alias(n) for n in ("low", "close"))
    with pytest.warns(UserWarning, match="passed over 1 bad row.*zero or less"):
        table = model.predict(data, "2000-01-01")
    assert table.equals(model.predict(es.filter(ROW != BAD), "2000-01-01"))


def test_a_null_volume_is_0_in_a_stream_as_in_a_file(model, es):
    row = rows_of(es)[BAD]
    null, nan, zero = (model.stream(es[:BAD]).push(**row | {"volume": x}) for x in (None, np.nan, 0))
    assert bytes(null) == bytes(nan) == bytes(zero)


def jumps(es):
    later, frozen = ROW >= BAD, ROW.is_between(BAD - 200, BAD - 1)
    prices = pl.col(*PRICES)
    yield "a split", es.with_columns(prices / (1 + later))
    yield (
        "an outage",
        es.with_columns(prices * (1 + 0.01 * later)).filter(~ROW.is_between(BAD - 120, BAD - 1)),
    )
    locked = es.with_columns(pl.when(frozen).then(es["close"][BAD - 201]).otherwise(prices).name.keep())
    yield "a limit that is lifted", locked.with_columns(prices * (1 - 0.03 * later))


def test_a_real_jump_is_followed_at_once(model, es):
    for name, data in jumps(es):
        table = (
            model.predict(data, es["time"][BAD]).filter(step=1).join(data, left_on="origin", right_on="time")
        )
        assert table["suspect"].to_list() == [True] + [False] * (len(table) - 1), name
        assert (table["q0.5"] / table["close"] - 1).abs().max() < 1e-3, name
        assert ((table["q0.99"] - table["q0.01"]) / table["close"]).max() < 0.02, name


@pytest.fixture(scope="module")
def sales():
    values = {name: 90 + seasonal(700, 7, seed, noise=1.0) for seed, name in enumerate("ab")}
    return panel(values)


@pytest.mark.parametrize("value", [999_999.0, -999.0, 1000.0])
def test_a_panel_forgets_one_absurd_value(sales, value):
    model = tc.fit(sales, target="y", until="2025-03-01", **SMALL)
    data = sales.with_columns(y=pl.when(ROW == 500).then(value).otherwise("y"))
    missing = sales.with_columns(y=pl.when(ROW != 500).then("y"))
    assert model.predict(data, sales["time"][500]).filter("suspect")["origin"].unique().to_list() == [
        sales["time"][500]
    ]
    assert model.predict(data, sales["time"][501]).equals(model.predict(missing, sales["time"][501]))


def test_a_spike_that_recurs_is_soon_accepted():
    values = 100 + np.random.default_rng(0).normal(0, 1, 900)
    values[100::100] = 3000
    frame = tc.read(panel({"a": values}), target="y")
    suspect = table_of(featurizer_of(frame[:90], horizon=1, lookback=10), frame).suspect[100::100]
    assert suspect[0] and not suspect[2:].any()


def test_one_bad_row_in_training_changes_no_fitted_constant(bars, sales):
    es = bars.filter(series="ES")[:4000]
    year = pl.when(ROW == 2000).then(pl.col("time").dt.offset_by("1y")).otherwise("time")
    absurd = pl.when(ROW == 200).then(999_999.0).otherwise("y")
    for data, clean, target in (
        (es.with_columns(time=year), es.filter(ROW != 2000), "price"),
        (sales.with_columns(y=absurd), sales.with_columns(y=pl.when(ROW != 200).then("y")), "y"),
    ):
        with pytest.warns(UserWarning, match="mended or left out"):
            model = tc.fit(data, target=target, **SMALL)
        assert model.checksum == tc.fit(clean, target=target, **SMALL).checksum


def test_under_one_real_bar_in_10_000_is_doubted(shared_data):
    for bars in tc.read(shared_data / "dbn" / "es-nq-1m").partition_by("series"):
        assert table_of(featurizer_of(bars[:100_000], calendar=None, horizon=1), bars).suspect.mean() < 1e-4
