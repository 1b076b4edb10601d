import warnings

import numpy as np
import orjson
import polars as pl
import pytest

import tickcast as tc
from tickcast.data.frames import STAMP
from tickcast.data.options import HOUR, parse_time
from tickcast.errors import TickcastWarning
from tickcast.evaluation import fold
from tickcast.evaluation.baselines import boosting
from tickcast.evaluation.fold import score_fold
from tickcast.live.lines import format_update
from tickcast.live.messages import Update

TINY = {"max_steps": 3, "hidden": 8, "horizon": 3, "lookback": 12, "progress": False}


@pytest.fixture(scope="module")
def few(bars):
    """The last days of one series."""
    return bars.filter(series="ES").tail(5000)


@pytest.fixture(scope="module")
def result(bars, model):
    return tc.backtest(bars, model)


def test_the_loss_is_that_of_predict_against_the_closes(bars, model):
    session = bars.filter(pl.col("series") == "ES", model.until + 5 * HOUR > STAMP)
    closes = session.select("time", outcome="close")
    table = model.predict(session, since=model.until).filter(pl.col("time") <= closes["time"].max())
    table = table.sort("time").join_asof(closes, on="time")  # a minute with no trade keeps the last close
    quantiles, levels = table.select(pl.selectors.starts_with("q0")).to_numpy(), np.array(model.levels)
    error = 1e4 * np.log(table["outcome"].to_numpy()[:, None] / quantiles)
    found = tc.backtest(session, model)
    assert found.outcomes == len(table)
    assert found.scores["model"].pinball == pytest.approx(
        np.maximum(levels * error, (levels - 1) * error).mean()
    )


def test_a_saved_model_meets_every_baseline_on_unseen_origins(result, model):
    assert set(result.skill) == {"historical", "fhs", "fhs_tick", "garch", "lightgbm"}
    assert parse_time(result.folds[0].first_origin) >= model.until
    assert abs(result.skill["fhs"].skill) < 0.03
    assert abs(result.skill["lightgbm"].skill) < 0.03
    assert 0 < abs(result.int8_against_fp32.skill) < 0.002
    assert {row["input"] for row in result.importance} >= set(model.input_names.historical)


def test_the_json_holds_the_same_figures(result, tmp_path):
    result.save_json(tmp_path / "out.json")
    figures = orjson.loads((tmp_path / "out.json").read_bytes())
    assert figures == result.to_dict()
    assert figures["verdict"] == result.verdict
    assert figures["scores"]["model"]["pinball"] == result.scores["model"].pinball


def test_fitted_origins_are_never_scored(bars, model):
    data = bars.filter(pl.col("series") == "ES", model.until + 5 * HOUR > STAMP)
    with pytest.warns(TickcastWarning, match="the model was fitted on them"):
        early = tc.backtest(data, model, since="2025-01-08")
    assert parse_time(early.folds[0].first_origin) >= model.until
    with pytest.raises(tc.DataError, match="fitted on data up to"):
        tc.backtest(bars.filter(model.until > STAMP), model)


def test_data_that_starts_after_the_fit_lends_its_start_to_the_baselines(bars, model):
    later = bars.filter(series="ES").tail(2000)
    with pytest.warns(TickcastWarning, match="baselines are fitted on the bars before"):
        assert 1300 < tc.backtest(later, model).origins <= 1400
    with pytest.raises(tc.DataError, match="to fit the baselines on"):
        tc.backtest(later, model, since=later["time"][0])


def test_no_forecaster_sees_past_the_outcomes_that_are_scored(few):
    since = few.select(STAMP)[4000].item()
    model = tc.fit(few, until=since, **TINY)
    prices = pl.col("open", "high", "low", "close")
    changed = few.with_columns(prices * (1 + (pl.int_range(pl.len()) > 4003) * pl.int_range(pl.len()) % 7))
    first, second = (score_fold(model, frame, since, since + 1).table.losses for frame in (few, changed))
    assert first.shape == (1, 7)
    assert first.equals(second)


@pytest.mark.parametrize(
    ("target", "baselines"),
    [("low", {"fhs_tick", "garch"}), ("volatility", {"har", "garch"}), ("volume", {"har"})],
)
def test_folds_walk_forward_over_each_origin_once(few, target, baselines):
    found = tc.backtest(few, folds=2, target=target, **TINY)
    first, second = found.folds
    assert first.fitted_until <= first.first_origin < first.last_origin < second.fitted_until
    assert second.fitted_until <= second.first_origin
    assert found.origins == 1499  # the last 30% of the bars, less the last, which has no outcome
    assert set(found.skill) == {"historical", "fhs", "lightgbm", *baselines}
    assert abs(found.skill["fhs"].skill) < 0.25  # all are scored in the same units
    assert bool(found.calibration.stops) == (target == "low")


def test_a_panel_meets_seasonal_naive_and_a_late_series_is_named():
    rng, hours = np.random.default_rng(0), np.arange(900)
    time = np.datetime64("2024-01-01", "us") + hours.astype("timedelta64[h]")
    season = 10 * rng.normal(size=24)[hours % 24]
    panel = pl.concat(
        pl.DataFrame({"unique_id": name, "ds": time, "y": season + rng.normal(size=900), "promo": hours % 2})[
            start:
        ]
        for name, start in (("a", 0), ("b", 0), ("late", 800))
    ).with_columns(y=pl.when(pl.int_range(pl.len()) % 50 > 0).then("y"))
    with pytest.warns(TickcastWarning, match="Left out .*: late"):
        found = tc.backtest(panel, folds=1, known=["promo"], **TINY)
    assert found.series == ["a", "b"]
    assert found.scores["seasonal_naive"].pinball < 0.3 * found.scores["naive"].pinball


def test_without_lightgbm_the_other_baselines_remain(few, monkeypatch):
    monkeypatch.setattr(boosting, "find_spec", lambda name: None)
    with pytest.warns(TickcastWarning, match="lightgbm extra"):
        assert "lightgbm" not in tc.backtest(few, folds=1, **TINY).skill


def test_a_span_too_short_for_an_interval_claims_nothing(few, tmp_path):
    with warnings.catch_warnings():
        warnings.simplefilter("error", RuntimeWarning)
        found = tc.backtest(few, since=few["time"][-3], folds=1, levels=[0.5], **TINY)
        found.save_html(tmp_path / "short.html")
    assert found.findings.standing == "unknown"
    assert found.to_dict()["skill"]["fhs"]["low"] is None


@pytest.mark.parametrize(
    ("options", "error", "cause"),
    [
        ({"folds": 0}, tc.ConfigError, "folds"),
        ({"until": "2020-01-23"}, tc.DataError, "no data before 2020"),
        ({"hiden": 3}, tc.ConfigError, "hiden"),
        ({"since": "2030-01-01"}, tc.DataError, "stamps are in the test"),
        ({"since": "2020-01-01"}, tc.DataError, "some to fit on"),
        ({"model": "any.safetensors", "folds": 3}, tc.ConfigError, "folds cannot be used"),
        ({"model": "any.safetensors", "hidden": 3}, tc.ConfigError, "hidden cannot be used"),
    ],
)
def test_mistakes_are_named(few, options, error, cause):
    with pytest.raises(error, match=cause):
        tc.backtest(few, **options)


def test_a_starting_model_that_has_seen_the_test_is_refused(bars, model, tmp_path):
    model.save(tmp_path / "model.safetensors")
    with pytest.raises(tc.ConfigError, match="inside the test"):
        tc.backtest(bars, since="2025-01-15", init=str(tmp_path / "model.safetensors"))


def test_your_own_forecasts_are_scored_on_the_same_origins(few, model, tmp_path):
    own, window = model.predict(few, since="2025-01-23"), {"since": "2025-01-23", "until": "2025-01-24"}
    own.write_csv(tmp_path / "own.csv")
    same = tc.backtest(few, model, against=tmp_path / "own.csv", **window)
    assert same.skill["yours"].skill == pytest.approx(0, abs=1e-12)
    assert "2025-01-23 23:5" in same.folds[0].last_origin
    shifted = own.with_columns(pl.selectors.starts_with("q0") + 5)
    assert tc.backtest(few, model, against=shifted, **window).skill["yours"].skill > 0.1
    with pytest.raises(tc.DataError, match=r"forecast of ES for step 3 .* is absent"):
        tc.backtest(few, model, against=own.filter(pl.col("step") != 3), **window)


def test_a_leak_that_lightgbm_shares_is_named(few):
    leaky = few.with_columns(tip=(pl.col("close").shift(-1) / pl.col("close")).log().fill_null(0))
    result = tc.backtest(leaky, observed="tip", folds=1, **TINY | {"max_steps": 150, "horizon": 1})
    assert "usually means a leak: check when tip was known" in result.verdict


def test_a_long_horizon_compares_fp32_on_the_first_origins(bars, model, result, monkeypatch):
    monkeypatch.setattr(fold, "_FP32_STEPS", 1)
    with pytest.warns(TickcastWarning, match="on the first origins only"):
        found = tc.backtest(bars, model)
    assert found.scores["model"] == result.scores["model"]
    assert "fp32" not in found.scores
    assert list(found.int8_against_fp32.by_series) == ["ES"]
    assert 0 < abs(found.int8_against_fp32.skill) < 0.002


def test_a_stream_s_log_is_scored_as_its_table_is(few, model, tmp_path):
    lines = [b'{"series":"ES","status":"not_ready","quantiles":null}\n']
    for run in model.forecasts(few, "2025-01-24"):
        for origin, times, quantiles in zip(run.origin.tolist(), run.times, run.quantiles, strict=True):
            lines.append(
                format_update(Update("ES", None, origin, origin, "ok", times, model.levels, quantiles))
            )
    log = tmp_path / "stream.log"
    log.write_bytes(b"".join([*lines, *lines[-9:], lines[-1][:50]]))  # a restart, and a line half written
    assert tc.backtest(few, model, "2025-01-24", against=log).skill["yours"].skill == 0
    log.write_bytes(b"".join([*lines[:3], b"oops\n"]))
    with pytest.raises(tc.DataError, match=r"line 4 of .* is not JSON"):
        tc.backtest(few, model, "2025-01-24", against=log)


def test_bad_prints_neither_break_nor_skew_the_scores_or_the_var(few, model):
    row, prices = pl.int_range(pl.len()), pl.col("open", "high", "low", "close")
    dirty = few.with_columns(prices * pl.when(row == 4000).then(10).when(row == 4400).then(0).otherwise(1))
    clean = tc.backtest(few, model, "2025-01-23", positions={"ES": 1})
    with pytest.warns(TickcastWarning) as caught:
        found = tc.backtest(dirty, model, "2025-01-23", positions={"ES": 1})
    assert any("suspect" in str(warning.message) for warning in caught)
    assert found.origins == clean.origins - 2
    for name, scores in clean.scores.items():
        assert found.scores[name].pinball == pytest.approx(scores.pinball, rel=0.01)
    assert found.risk[0].worst[0].loss == clean.risk[0].worst[0].loss


def test_the_model_s_releases_are_a_group(few):
    events = pl.DataFrame({"time": [few["time"][-300]], "event": "auction"})
    model = tc.fit(few, until="2025-01-24", **TINY).with_events(events)
    groups = tc.backtest(few, model).calibration.groups
    assert [group.outcomes for group in groups if group.name == "across releases"] == [3 + 2 + 1]


def test_a_joint_model_with_far_steps_is_scored_by_target_and_its_book_by_fold(bars, tmp_path, monkeypatch):
    monkeypatch.setattr(fold, "fit_booster", lambda *_: None)  # the next test has it, and it is slow
    data = bars.filter(pl.col("time").dt.day() >= 17)
    targets, book = ["price", "low", "cumulative_volume"], {"ES": 3, "NQ": -1}
    options = TINY | {"horizon": ["5m", "1h", "close"], "calendar": "none"}
    found = tc.backtest(data, folds=2, target=targets, positions=book, **options)
    parts = [found, *found.other_targets]
    assert [part.target for part in parts] == targets
    assert found.steps == ["5m", "1h", "close"]
    for part in parts:
        ours, theirs = (part.scores[name].pinball_by_step[:2] for name in ("model", "fhs"))
        np.testing.assert_allclose(ours, theirs, rtol=0.4)
        assert f"{part.target}: {part.findings.headline}" in found.verdict
    assert found.fans[0].bars_ahead[:2] == [5, 60]
    closures = next(group for group in found.calibration.groups if group.name == "across closures")
    assert closures.outcomes < 0.03 * found.outcomes
    assert [test.series for test in found.risk] == ["portfolio", "ES", "NQ"]
    assert found.risk[1].steps[0].origins + found.risk[2].steps[0].origins == pytest.approx(
        found.origins, abs=10
    )
    assert 0.02 < found.risk[0].steps[0].rates[-1].breached < 0.1
    found.save_html(tmp_path / "report.html")
    assert (tmp_path / "report.html").read_text(encoding="utf-8").count("<h1>") == 3


def test_one_target_of_a_joint_model_meets_its_own_table(few):
    model = tc.fit(few, until="2025-01-24", target=["price", "high"], **TINY)
    found = tc.backtest(few, model, target="high", against=model.predict(few, model.until))
    assert (found.target, found.other_targets, found.skill["yours"].skill) == ("high", [], 0)
    with pytest.raises(tc.ConfigError, match="not low"):
        tc.backtest(few, model, target="low")
