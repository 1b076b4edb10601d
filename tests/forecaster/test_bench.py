import numpy as np
import polars as pl
import pytest

import tickcast as tc
from tickcast.cli.app import main
from tickcast.engine.cpu import cpu_path
from tickcast.forecaster.bench import Latency, measure, time_calls
from tickcast.serving.monitored import MonitoredSeries


def test_percentiles_are_in_microseconds():
    assert Latency.of(list(range(0, 101_000, 1000))) == Latency(50, 99)


def test_calls_stop_with_the_feed_or_the_time():
    seen = []
    assert len(time_calls(seen.append, [(1,), (2,), (3,)], seconds=3600)) == 3
    assert len(time_calls(seen.append, [(4,), (5,)], seconds=0)) == 1
    assert seen == [1, 2, 3, 4]


def test_the_command_names_the_cpu_path_and_each_figure(model, tmp_path, capsys):
    model.save(path := tmp_path / "small.safetensors", fp32=False)
    with pytest.raises(SystemExit, match="0"):
        main(["bench", str(path)])
    text = capsys.readouterr().out
    assert all(part in text for part in (cpu_path(), "stream.push", "step", "cold window", "forecasts/s"))


def test_a_monthly_panel_with_every_kind_of_input_is_timed_on_real_forecasts(monkeypatch):
    rng, months = np.random.default_rng(0), np.datetime64("2000-01") + np.arange(120)
    columns = {"time": months.astype("datetime64[ms]"), "promo": rng.random(120)}
    columns |= {"season": rng.choice(["high", "low"], 120), "weather": rng.choice(["sun", "rain"], 120)}
    panel = pl.DataFrame({"shop": "a", "size": 3.0, "sales": rng.gamma(9, 2, 120), **columns})
    roles = {"series": "shop", "static": "size", "known": ("promo", "season"), "observed": "weather"}
    model = tc.fit(
        panel, target="sales", **roles, hidden=8, lookback=12, horizon=3, max_steps=1, progress=False
    )

    results, push = [], MonitoredSeries.push_value
    monkeypatch.setattr(
        MonitoredSeries, "push_value", lambda *bar, **options: results.append(push(*bar, **options))
    )
    measure(model.pipeline, seconds=0)
    assert results[-1].shape == (3, len(model.levels))
    assert np.isfinite(results[-1]).all()
