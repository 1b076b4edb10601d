import numpy as np
import pytest

import tickcast as tc
from support.features import featurizer_of, table_of
from support.market import bars_from, session_minutes
from tickcast.data.frames import split_series, stamps_of
from tickcast.errors import TickcastWarning
from tickcast.training.examples import make_examples

QUICK = {"hidden": 8, "lookback": 20, "max_steps": 4, "calendar": "none", "progress": False}
TIMES = session_minutes("2025-01-06", "2025-01-09")


def test_no_training_target_reaches_the_held_out_span(bars):
    es = bars.filter(series="ES").head(2000)
    featurizer, split = featurizer_of(es), stamps_of(es)[1500]
    examples, table = make_examples(featurizer, split_series(es), split, 60, 0), table_of(featurizer, es)
    np.testing.assert_array_equal(np.isfinite(examples.training.targets), table.times[:1500] < split)
    scored = np.flatnonzero(np.isfinite(examples.held_out.targets).any(1))
    assert len(examples.held_out.targets) - scored[0] == 500
    np.testing.assert_allclose(examples.held_out.historical[scored[0]], table.historical[1500], atol=4e-3)


@pytest.mark.parametrize("price", [1e-5, 1e5])
def test_any_price_level_forecasts_its_own_volatility(price):
    close = price * np.exp(np.random.default_rng(0).normal(0, 1e-3, len(TIMES)).cumsum())
    data = bars_from("X", TIMES, close).head(-200)
    last = tc.fit(data, **QUICK).predict(data, returns=True).row(8, named=True)
    assert last["q0.95"] - last["q0.05"] == pytest.approx(2 * 1.645 * 3e-3, rel=0.3)
    assert abs(last["q0.5"]) < 1e-3


def test_a_steadily_rising_price_is_forecast_to_rise():
    data = bars_from("X", TIMES, 100 * 1.0001 ** np.arange(len(TIMES))).head(-200)
    table = tc.fit(data, **QUICK).predict(data, returns=True)
    np.testing.assert_allclose(table["q0.5"], 1e-4 * np.arange(1, 11), rtol=0.25)


@pytest.mark.parametrize(
    ("target", "direction"), [("low", -1), ("high", 1), ("volatility", 1), ("volume", 0)]
)
def test_each_target_is_calibrated_and_in_order(bars, target, direction):
    es = bars.filter(series="ES")
    model = tc.fit(es, target=target, until="2025-01-16", **QUICK)
    served = np.concatenate([part.quantiles for part in model.forecasts(es, "2025-01-16")])
    outcome = model.outcomes(es, "2025-01-16")["ES"].outcome
    known = np.isfinite(outcome[:, 4])
    np.testing.assert_allclose((outcome[known, 4, None] <= served[known, 4]).mean(0), model.levels, atol=0.03)
    assert (np.diff(served) >= 0).all() and served.min() >= 0
    assert (direction * np.diff(served, axis=1) >= 0).all()


def test_init_goes_on_from_a_model(model, bars, tmp_path):
    model.save(tmp_path / "parent")
    tuned = tc.fit(bars, init=str(tmp_path / "parent"), max_steps=2, learning_rate=1e-6, progress=False)
    assert tuned.config == model.config
    assert tuned.until > model.until
    for name, weight in tuned.weights.items():
        np.testing.assert_allclose(weight, model.weights[name], atol=1e-4)
    with pytest.raises(tc.ConfigError, match="init cannot change horizon"):
        tc.fit(bars, init=str(tmp_path / "parent"), horizon=5)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"until": "2025-01-06 00:10"}, tc.DataError, "too little history.*before 2025-01-06 00:10.*has 10"),
        ({"until": "2025-01-06 00:25", "horizon": 30}, tc.DataError, "too little history"),
        ({"until": "soon"}, tc.ConfigError, "'soon' is not a time"),
        ({"horizon": 0}, tc.ConfigError, "horizon must be"),
        ({"levels": [0.9, 0.1]}, tc.ConfigError, "must rise"),
        ({"hiden": 3}, tc.ConfigError, "no option 'hiden'"),
    ],
)
def test_mistakes_are_named(bars, options, error, message):
    with pytest.raises(error, match=message):
        tc.fit(bars, **QUICK | options)


@pytest.mark.filterwarnings("error")
def test_a_negative_price_points_to_a_column_target():
    data = bars_from("CL", TIMES, np.linspace(20, -37, len(TIMES)))
    with pytest.raises(tc.DataError, match=r"CL: the bar at 2025-01-0.*zero or less.*--target close"):
        tc.fit(data, **QUICK)


def test_a_run_that_is_not_resumed_is_kept_aside(bars, tmp_path):
    options = {
        "hidden": 8,
        "max_steps": 2,
        "calendar": "none",
        "progress": False,
        "checkpoint": str(tmp_path / "run"),
    }
    tc.fit(bars[:2000], **options)
    first = (tmp_path / "run").read_bytes()
    with pytest.warns(TickcastWarning, match="kept in"):
        tc.fit(bars[:2000], seed=1, **options)
    assert (tmp_path / "run.previous").read_bytes() == first != (tmp_path / "run").read_bytes()
