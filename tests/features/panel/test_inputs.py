import numpy as np
import polars as pl
import pytest

from support.features import featurizer_of
from support.panels import panel, seasonal
from tickcast.data.frames import stamps_of
from tickcast.data.read import read
from tickcast.errors import ConfigError, ModelError
from tickcast.features.kind import Setting
from tickcast.features.panel.kind import Panel
from tickcast.features.rows import INPUT_LIMIT
from tickcast.serving.features import tabulate
from tickcast.serving.series import SeriesFactory, SeriesState

HORIZON = 4
OUTPUTS = ("historical", "future", "center", "scale")


class Fitted:
    def __init__(self, table):
        self.frames = read(table, target="y").partition_by("series")
        self.featurizer = featurizer_of(pl.concat(self.frames), horizon=HORIZON, lookback=10)
        self.source = self.featurizer.kind

    def run(self, frame=None, code=1, chunk=None):
        frame, factory = self.frames[code - 1] if frame is None else frame, SeriesFactory(self.featurizer)
        (series,) = self.featurizer.split(frame)
        self.state = SeriesState(factory, self.featurizer.series[code - 1] if code else "unknown")
        table = tabulate(self.state, series, factory.run(chunk or len(frame)), 0, 0, inputs=True)
        return {name: getattr(table, name) for name in (*OUTPUTS, "times")}

    def misses(self, code=1):
        """Outcome less center, and the scale, over the second half of a series."""
        out, frame = self.run(code=code), self.frames[code - 1]
        values = dict(zip(stamps_of(frame), frame["value"], strict=True))
        miss = np.vectorize(lambda time: values.get(time, np.nan))(out["times"]) - out["center"]
        usable = np.isfinite(miss) & (np.arange(len(miss)) > len(miss) // 2)[:, None]
        return miss[usable], out["scale"][usable]


@pytest.fixture(scope="module")
def weekly():
    values = seasonal(400, 7)
    values[[0, 50, 51, 200]] = np.nan
    return Fitted(panel({"a": values, "b": seasonal(400, 7, 1)}))


@pytest.mark.parametrize(
    ("every", "period", "count", "season"),
    [
        *(
            ("1s", 60, 1500, "minute"),
            ("15m", 96, 2000, "day"),
            ("1h", 24, 1000, "day"),
            ("1d", 7, 400, "week"),
        ),
        *(("1d", 12, 400, "cycle_12"), ("1mo", 12, 300, "year"), ("3mo", 4, 200, "year")),
    ],
)
def test_the_center_finds_the_season_at_any_frequency(every, period, count, season):
    fitted = Fitted(panel({"a": seasonal(count, period)}, "1970-01-31", every))
    miss, scale = fitted.misses()
    assert season in [found.name for found in fitted.source.seasons]
    assert miss.std() < 0.13  # the noise is 0.1, and the last value misses by 1.4
    assert np.mean(np.abs(miss) / scale) == pytest.approx(1, abs=0.25)


def test_missing_rows_do_not_shift_a_season():
    table = panel({"a": seasonal(2000, 24)}, every="1h").sample(fraction=0.85, seed=0)
    assert Fitted(table).misses()[0].std() < 0.13


def test_a_trend_is_followed_and_a_random_walk_is_left_alone():
    rng = np.random.default_rng(0)
    assert Fitted(panel({"a": np.arange(300) + rng.normal(0, 0.1, 300)})).misses()[0].std() < 0.3
    walk = Fitted(panel({"a": rng.normal(size=2000).cumsum()}))
    drift = walk.run()["center"][:, 0] - walk.frames[0]["value"].to_numpy()
    assert np.abs(drift[100:]).mean() < 0.15


def test_long_series_get_their_own_weights():
    rng = np.random.default_rng(0)
    fitted = Fitted(
        panel({"noise": rng.normal(size=8000), "walk": rng.normal(size=8000).cumsum()}, every="1h")
    )
    assert fitted.misses(1)[0].std() < 1.05  # the last value misses by 1.41


def test_rows_one_at_a_time_and_cut_short_give_the_same_bits(weekly):
    whole, single, cut = weekly.run(), weekly.run(chunk=1), weekly.run(weekly.frames[0].head(120))
    for name in OUTPUTS:
        np.testing.assert_array_equal(single[name], whole[name])
        np.testing.assert_array_equal(cut[name], whole[name][:120])


def test_a_missing_value_is_flagged_and_spreads_nowhere(weekly):
    frame = weekly.frames[0]
    masked, absent = weekly.run(), weekly.run(frame.filter(pl.col("value").is_not_nan()))
    present = frame["value"].is_not_nan().to_numpy()
    flags = masked["historical"][:, weekly.source.catalog.historical.index("missing")]
    np.testing.assert_array_equal(flags == 0, present)
    np.testing.assert_array_equal(masked["center"][present], absent["center"])


@pytest.mark.parametrize("factor", [1e-12, 1e12])
def test_units_do_not_matter(factor):
    plain, scaled = (Fitted(panel({"a": seasonal(200, 7) * k})).run() for k in (1, factor))
    np.testing.assert_allclose(scaled["historical"], plain["historical"], atol=1e-3)
    np.testing.assert_allclose(scaled["center"] / factor, plain["center"], rtol=1e-4)
    np.testing.assert_allclose(scaled["scale"] / factor, plain["scale"], rtol=1e-2)


def test_degenerate_series_stay_finite():
    count = 200
    odd = {
        "constant": np.full(count, 5.0),
        "empty": np.full(count, np.nan),
        "launch": np.r_[np.zeros(count - 20), np.full(20, 1e6)],
        "spike": np.where(np.arange(count) == 90, 1e90, 1.0),
        "usual": seasonal(count, 7),
        "zero": np.zeros(count),
    }
    fitted = Fitted(panel(odd))
    for own, frame in enumerate(fitted.frames, 1):
        for code in (own, 0):
            out = fitted.run(frame, code)
            assert all(np.isfinite(array).all() for array in (*out.values(), *fitted.state.state().values()))
            assert max(np.abs(out[name]).max() for name in ("historical", "future")) <= INPUT_LIMIT
            assert (out["scale"] > 0).all()
            assert np.isfinite(fitted.source.static(code)).all()
    assert (fitted.run(code=1)["center"] == 5).all()
    assert not fitted.run(code=6)["center"].any()


def test_saved_constants_are_checked(weekly):
    meta, tensors = weekly.source.save()

    def load(meta=meta, **changes):
        featurizer = weekly.featurizer
        setting = Setting(featurizer.offsets, 3, featurizer.schedules, featurizer.columns)
        return Panel.load(meta, tensors | changes, setting)

    assert load().seasons == weekly.source.seasons
    for changes in (
        {"weight_set": tensors["weight_set"] + 7},
        {"weights": tensors["weights"][..., 1:]},
        {"change": -tensors["change"]},
        {"meta": meta | {"seasons": [["week", 0, 7, 0]]}},
        {"meta": meta | {"seasons": []}},
    ):
        with pytest.raises((ModelError, ConfigError)):
            load(**changes)
