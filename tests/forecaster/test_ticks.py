"""Tick models: the promises, and what they learn of a book with a known link."""

import numpy as np
import polars as pl
import pytest

import tickcast as tc
from tickcast.data.frames import STAMP
from tickcast.data.options import SECOND
from tickcast.data.ticks.events import FIELDS
from tickcast.data.ticks.generate import Market, generate_frame
from tickcast.serving.stream import SeriesSet
from tickcast.training import ticks as training

QUANTILES = pl.col(r"^q0\..*$")
EXTRAS = ("mean", "p_down", "p_up")
TEST = "2025-03-04"
MID = (pl.col("bid") + pl.col("ask")) / 2


def roughened(quotes, seed):
    """Events around a closure, with a roll, locked and one-sided books, and a spell of wide spreads."""
    rng, row = np.random.default_rng(seed), pl.int_range(pl.len())
    opens = int(quotes.select((STAMP.diff() > 3600 * SECOND).arg_max()).item())
    events = quotes.slice(opens - 1500, 6000)
    locked, empty = (pl.Series(rng.random(len(events)) < share) for share in (0.03, 0.01))
    return events.with_columns(
        bid=pl.when(empty).then(np.nan).when(locked).then("ask").otherwise("bid"),
        bid_size=pl.when(empty).then(0).otherwise("bid_size"),
        ask=pl.col("ask") + pl.when(~locked).then(0.5 * (row > 2500)).otherwise(0),
        contract=pl.when(row >= int(rng.integers(1000, 5000))).then(pl.lit("B")).otherwise(pl.lit("A")),
    )


def events_of(frame):
    return frame.select("series", STAMP, *FIELDS, "contract").iter_rows()


def by_origin(table, model):
    values = table.select(QUANTILES, *EXTRAS).to_numpy().reshape(-1, model.horizon, len(model.levels) + 3)
    return dict(zip(table["origin"].dt.epoch("ns")[:: model.horizon], map(bytes, values), strict=True))


def moves(quotes, table):
    """Each forecast beside the mid's move over its step, and the book at its origin."""
    book = quotes.select(pl.all(), mid=MID).unique("time", keep="last", maintain_order=True)
    later = book.select("time", later="mid")
    table = table.join(book.select("bid_size", "ask_size", "mid", origin="time"), on="origin").sort("time")
    return table.join_asof(later, on="time").with_columns(move=pl.col("later") - pl.col("mid"))


def test_every_stamp_with_a_mid_is_an_origin(tick_model, quotes):
    events = roughened(quotes, 0)
    table = tick_model.predict(events, TEST)
    priced = events.filter(pl.col("ask") > pl.col("bid").fill_nan(None), pl.col("time") >= table["origin"][0])
    assert table["origin"].unique().equals(priced["time"].unique(), check_names=False)
    assert table["known_at"].equals(table["origin"], check_names=False)
    assert (table["time"] - table["origin"]).dt.total_milliseconds()[:3].to_list() == [100, 1000, 10_000]
    assert tick_model.predict(events).equals(table.tail(3))


@pytest.mark.parametrize("seed", range(3))
def test_pushes_absorbs_and_thinning_give_the_bits_of_predict(tick_model, quotes, seed):
    events, rng = roughened(quotes, seed), np.random.default_rng(seed)
    table = tick_model.predict(events, "2000-01-01")
    pushing, absorbing, live = SeriesSet(tick_model.pipeline), SeriesSet(tick_model.pipeline), {}
    for i, event in enumerate(events_of(events)):
        absorbing.absorb_tick(*event)
        if (quantiles := pushing.push_tick(*event)) is not None:
            live[event[1]] = bytes(np.hstack([quantiles, pushing.probabilities("DEMO")]))
        if rng.random() < 0.05:
            np.testing.assert_array_equal(absorbing.forecast("DEMO"), quantiles)
        if i == 3000:
            absorbing.restore(absorbing.state())
    assert live == by_origin(table, tick_model)
    assert pushing.state()["now/tracker/log_width"].any()

    thinned = tick_model.predict(events, "2000-01-01", every="1s")
    first = table.filter(pl.col("origin") == pl.col("origin").min().over(pl.col("origin").dt.truncate("1s")))
    assert thinned.equals(first.tail(len(thinned))) and len(first) - len(thinned) <= 3


@pytest.mark.parametrize("seed", range(3))
def test_the_future_changes_no_forecast(tick_model, quotes, seed):
    events = roughened(quotes, seed)
    cut = events["time"][int(np.random.default_rng(seed).integers(500, 5500))]
    past, later = events.filter(pl.col("time") <= cut), events.filter(pl.col("time") > cut)
    changed = pl.concat([past, later.with_columns(pl.col("bid", "ask") + 7, bid_size=pl.col("ask_size"))])
    expected = tick_model.predict(past, "2000-01-01")
    assert tick_model.predict(changed, "2000-01-01").filter(pl.col("origin") <= cut).equals(expected)


def test_a_fit_ignores_all_that_follows_until(quotes):
    until = quotes["time"][9000]
    checksums = {
        tc.fit(data, interval="tick", until=until, max_steps=2, progress=False).checksum
        for data in (quotes.filter(pl.col("time") < until), quotes)
    }
    assert len(checksums) == 1


@pytest.mark.parametrize("precision", ["int8", "fp32"])
def test_quantiles_lie_in_order_on_the_grid_and_agree_with_the_probabilities(tick_model, quotes, precision):
    events = roughened(quotes, 1)
    table = tick_model.predict(events, TEST, precision=precision)
    quantiles, levels = table.select(QUANTILES).to_numpy(), np.array(tick_model.levels)
    assert (np.diff(quantiles) >= 0).all() and not (quantiles % 0.125).any()
    down, up = table.select("p_down", "p_up").to_numpy().T
    assert down.min() > 0 and up.min() > 0 and (down + up).max() < 1
    mid = np.concatenate([part.last for part in tick_model.forecasts(events, TEST)]).repeat(3)[:, None]
    np.testing.assert_array_equal(quantiles < mid, levels < down[:, None])
    np.testing.assert_array_equal(quantiles > mid, levels > 1 - up[:, None])


def test_a_width_from_a_wide_book_is_not_applied_to_a_tight_one(tick_model):
    stream, forecasts = SeriesSet(tick_model.pipeline), {}
    for i, spread in enumerate([0.25] * 500 + [1.0] * 500):
        stream.absorb_tick("DEMO", i * SECOND + 2**60, bid := 5000 + i % 7 * 0.25, bid + spread, 5, 9)
        for width in (1.0, 0.0) if i % 500 == 499 else ():
            stream["DEMO"].struct.tracker.state.log_width[:] = width
            forecasts[spread, width] = bytes(stream.forecast("DEMO"))
    assert forecasts[0.25, 1.0] == forecasts[0.25, 0.0] and forecasts[1.0, 1.0] != forecasts[1.0, 0.0]


def test_int8_is_close_to_fp32(tick_model, quotes):
    int8, fp32 = (tick_model.predict(quotes[-3000:], TEST, precision=p)["p_up"] for p in ("int8", "fp32"))
    assert 0 < (int8 - fp32).abs().max() < 0.03


@pytest.mark.parametrize(
    "change",
    [{"bid": 0.01}, {"ask": 999_999.0}, {"bid_size": 1e9}, {"time": 3600 * SECOND}, {"time": 5 * SECOND}],
    ids=str,
)
def test_one_bad_event_harms_only_its_own_forecast(tick_model, quotes, change):
    clean = [list(event) for event in events_of(quotes[:3000])]
    streams = [SeriesSet(tick_model.pipeline) for _ in range(2)]
    for event in clean[:2001]:
        for stream in streams:
            stream.absorb_tick(*event)
    ((name, value),), bad = change.items(), clean[2000].copy()
    bad[1 if name == "time" else 2 + FIELDS.index(name)] = bad[1] + value if name == "time" else value
    streams[1].push_tick(*bad)
    assert streams[1].suspect("DEMO") == (change != {"time": 5 * SECOND})
    for event in clean[2001:]:
        for stream in streams:
            stream.absorb_tick(*event)
        expected, served = (stream.probabilities("DEMO")[:, 1:] for stream in streams)
        assert np.abs(served - expected).max() < 0.02


@pytest.mark.parametrize("link", [0.9, 0.0])
def test_a_link_from_imbalance_to_the_next_move_is_found_only_if_it_is_there(link):
    quotes = generate_frame(400_000, Market(link=link, hours=2.0, rate=40.0, moves=0.1))
    model = tc.fit(quotes, interval="tick", until=TEST, max_steps=150, progress=False)
    table = moves(quotes, model.predict(quotes, TEST, every="100ms")).filter(step=1)
    imbalance = (pl.col("bid_size") - pl.col("ask_size")) / (pl.col("bid_size") + pl.col("ask_size"))
    x, lean, sign = table.select(imbalance, pl.col("p_up") - pl.col("p_down"), pl.col("move").sign())
    forecast, true = (np.polyfit(x, y, 1)[0] for y in (lean, sign))
    if link:
        assert true > 0.15 and forecast == pytest.approx(true, rel=0.25)
    else:
        assert abs(forecast) < 0.03 and lean.abs().mean() < 0.03


def test_outcomes_are_the_last_mid_by_each_steps_time(tick_model, quotes):
    (table,) = tick_model.features(quotes, every="250ms").values()
    stamps, mid = (column.to_numpy() for column in quotes.select(STAMP, MID))
    last = np.searchsorted(stamps, table.times, "right") - 1
    closes = np.diff(stamps, append=2**62) > 1800 * SECOND
    np.testing.assert_array_equal(table.outcome, np.where(closes[last], np.nan, mid[last]))


def test_a_model_of_several_symbols_serves_a_new_one(tmp_path):
    markets = [
        Market(series=n, price=p, tick=t) for n, p, t in (("A", 50, 0.01), ("B", 900, 0.5), ("C", 1, 1e-5))
    ]
    *fitted, new = (generate_frame(8000, market, seed) for seed, market in enumerate(markets))
    model = tc.fit(
        pl.concat(fitted), interval="tick", horizon=["1ms", "2m"], max_steps=2, validation=0.3, progress=False
    )
    model.save(tmp_path / "model")
    with pytest.raises(tc.DataError, match="any-series"):
        model.predict(new)
    with pytest.warns(UserWarning, match="unknown series"):
        table = tc.load(tmp_path / "model", any_series=True).predict(new)
    assert (model.series, model.tick("A")) == (("A", "B"), 0.01)
    assert abs(table["q0.5"][0] - new.select(MID).item(-1, 0)) < 2e-5


def test_large_data_is_sampled_within_the_limit(quotes, monkeypatch):
    monkeypatch.setattr(training, "_TRAINING_STEPS", 3 * 1200)
    options = tc.FitOptions(**training.DEFAULTS)
    examples = training.prepare_ticks(
        quotes, options, training.ReadOptions(interval="tick"), None, {}
    ).examples
    assert 900 < len(examples.training.targets) < 1600


def test_explain_finds_the_inputs(tick_model, quotes):
    importance = tick_model.explain(quotes, TEST).importance.filter(kind="known")
    assert importance["input"].to_list() == list(tick_model.input_names.known)
    assert importance["weight"].sum() == pytest.approx(1, abs=0.01)


def test_the_wrong_kind_of_data_or_call_is_refused(tick_model, model, bars, quotes):
    with pytest.raises(tc.DataError, match=r"bid|quotes"):
        tick_model.predict(bars)
    with pytest.raises(tc.DataError, match="too little history"):
        tick_model.predict(quotes[:50])
    with pytest.raises(tc.ConfigError, match="tick model"):
        model.predict(bars, every="1s")
    with pytest.raises(tc.RejectedBar, match="use push_tick"):
        SeriesSet(tick_model.pipeline).push("DEMO", 0, 1, 1, 1, 1, 1)
    with pytest.raises(tc.RejectedBar, match="negative"):
        SeriesSet(tick_model.pipeline).push_tick("DEMO", 10**18, 1.0, 1.25, -5, 1)
