import numpy as np
import polars as pl
import pytest

import tickcast as tc
from tickcast.data.options import SECOND, parse_time
from tickcast.data.ticks.generate import Market, generate_frame
from tickcast.evaluation.ticks import backtest

UNTIL = "2025-03-03T15:10"
SMALL = {"interval": "tick", "horizon": ["100ms", "1s"], "max_steps": 100, "progress": False}


@pytest.fixture(scope="module")
def quotes():
    return generate_frame(40_000, Market(link=0.9, rate=10, moves=0.2, series="<i>A"))


@pytest.fixture(scope="module")
def model(quotes):
    return tc.fit(quotes, until=UNTIL, **SMALL)


@pytest.fixture(scope="module")
def table(quotes, model):
    return model.predict(quotes, UNTIL)


@pytest.fixture(scope="module")
def result(quotes, model, table):
    return tc.backtest(quotes, model, against=table)


def test_the_scores_are_those_of_predict_against_later_mids(quotes, model, table, result):
    book = quotes.filter(pl.col("ask") > pl.col("bid"))
    time, mid = book["time"].dt.epoch("ns").to_numpy(), ((book["bid"] + book["ask"]) / 2).to_numpy()
    rows = table.filter(pl.col("origin").dt.epoch("ns") + 11 * SECOND // 10 < time[-1], step=2)
    origin = rows["origin"].dt.epoch("ns").to_numpy()
    now, then, late, later = (
        mid[time.searchsorted(origin + ms * 10**6, "right") - 1] for ms in (0, 1000, 100, 1100)
    )
    error, levels = then[:, None] - rows.select(r"^q0\..*$").to_numpy(), np.array(model.levels)
    horizon, expected = result.horizons[1], rows["mean"].to_numpy() - now
    assert result.origins == len(rows)
    assert horizon.pinball["model"] == pytest.approx((error * (levels - (error < 0))).mean() / 0.25)
    assert horizon.skill["yours"].value == 0
    for found, move in ((horizon.late[0], then - now), (horizon.late[-1], later - late)):
        assert found.r_squared.value == pytest.approx(1 - ((move - expected) ** 2).sum() / (move**2).sum())


def test_a_known_link_is_found_by_all_but_the_activity_baseline(result):
    first = result.horizons[0]
    assert all(first.r_squared[name].low > 0 for name in ("model", "imbalance", "lightgbm"))
    assert abs(first.r_squared["activity"].value) < 0.01
    assert first.late[-1].r_squared.value < first.late[0].r_squared.value / 2
    assert sum(row.origins for row in first.reliability) == result.origins
    assert "not a profit after the spread and the queue" in result.verdict


def test_the_report_keeps_names_as_text(result):
    page = result.html()
    assert "&lt;i&gt;A" in page
    assert "<i>A" not in page
    assert page.count("data:image/svg") == 4
    assert result.to_dict()["horizons"][0]["late"][1]["delay"] == "1ms"
    heights = [bar.get_height() for bar in result.chart().axes[0].containers[0]]
    assert heights == [horizon.skill["activity"].value for horizon in result.horizons]


def test_folds_walk_forward_on_a_sample_and_find_no_link_where_there_is_none(monkeypatch):
    monkeypatch.setattr(backtest, "TEST_ORIGINS", 3000)
    monkeypatch.setattr(backtest, "TRAINING_ORIGINS", 3000)
    noise = generate_frame(40_000, Market(link=0, rate=10, moves=0.2))
    found = tc.backtest(noise, folds=2, until="2025-03-03T15:30", **SMALL | {"max_steps": 20})
    first, second = found.folds
    assert first.fitted_until <= first.first_origin < first.last_origin < second.fitted_until
    assert parse_time(second.last_origin) < parse_time("2025-03-03T15:30")
    assert found.origins == pytest.approx(3000, rel=0.1)
    assert all(gain.value < 0.005 for horizon in found.horizons for gain in horizon.r_squared.values())


def test_mistakes_are_named(quotes, model):
    with pytest.raises(tc.ConfigError, match="model of bars"):
        tc.backtest(quotes, model, positions={"ES": 1})
    with pytest.raises(tc.DataError, match="nothing to score"):
        tc.backtest(quotes, model, since="2026-01-01")
    with pytest.raises(tc.DataError, match="ends before"):
        tc.backtest(quotes, model, until="2025-03-03T15:00")
