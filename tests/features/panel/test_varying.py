import numpy as np
import polars as pl
import pytest
from scipy.signal import lfilter

import tickcast as tc
from support.panels import panel, seasonal
from tickcast.data.frames import stamps_of

ROWS, FITTED, HORIZON = 4000, 2500, 6
ROW = pl.int_range(pl.len())


def prices(slope):
    """A daily pattern, less `slope` times a wind that is known ahead. The noise is 0.1."""
    wind = lfilter([0.45], [1, -0.9], np.random.default_rng(1).normal(size=ROWS))
    return panel({"a": seasonal(ROWS, 24) - slope * wind}, every="1h", wind={"a": wind})


def fit(table):
    options = {"horizon": HORIZON, "lookback": 12, "hidden": 8, "max_steps": 1, "progress": False}
    return tc.fit(table.head(FITTED), target="y", known="wind", **options)


def misses(model, table):
    rows = model.outcomes(table)["a"]
    return np.abs(rows.outcome - rows.center)[:-HORIZON, -1]


@pytest.fixture(scope="module")
def drifting():
    return prices(np.linspace(0.5, 3, ROWS))


@pytest.fixture(scope="module")
def model(drifting):
    return fit(drifting)


def test_an_effect_is_followed_as_it_grows_past_anything_in_training(model, drifting):
    assert "step_surprise(wind)" in model.pipeline.featurizer.names.known
    assert misses(model, drifting)[-500:].mean() < 0.45  # the effect that training had would miss by 1


def test_a_steady_effect_stays_fixed():
    assert not fit(prices(2.0)).pipeline.featurizer.kind.varying


@pytest.mark.filterwarnings("ignore:wind is empty")
@pytest.mark.parametrize("wrong", [999999.0, None])
def test_a_wrong_input_does_no_lasting_harm(model, drifting, wrong):
    spoilt = drifting.with_columns(wind=pl.when(ROW == 3000).then(wrong).otherwise("wind"))
    assert misses(model, spoilt)[3050:3400].mean() < 1.25 * misses(model, drifting)[3050:3400].mean()


def test_a_saved_stream_goes_on_with_the_bits_of_predict(model, drifting, tmp_path):
    model.save(tmp_path / "model")
    plan, loaded = drifting.drop("y"), tc.load(tmp_path / "model")
    loaded.stream(drifting.head(2999), future=plan).save(tmp_path / "state")
    stream = loaded.stream(state=tmp_path / "state", future=plan)
    np.testing.assert_array_equal(
        stream.push_value("a", int(stamps_of(drifting)[2999]), drifting["y"][2999]),
        model.predict(drifting.head(3000), future=plan).select(r"^q0\..*$"),
    )
