"""Data that contradicts a model is refused, and the model itself can travel."""

import os
import pickle
import subprocess
import sys

import polars as pl
import pytest

import tickcast as tc
from tickcast.data.frames import PRICES

SMALL = {"hidden": 8, "lookback": 20, "max_steps": 1, "progress": False}


@pytest.fixture(scope="module")
def es(bars):
    return bars.filter(series="ES")


@pytest.fixture(scope="module")
def own(es):
    return tc.fit(es, **SMALL)


def test_a_file_of_another_instrument_is_not_served_as_the_models_own(own, es, tmp_path):
    plain = es.drop("series", "contract").tail(500)
    plain.write_csv(tmp_path / "latest.csv")
    assert own.predict(tmp_path / "latest.csv")["series"][0] == "ES"
    for name, table, cause in (
        ("ZN_1m", plain, "name"),
        ("new", plain.with_columns(pl.col(PRICES) * 8), "tick|price"),
    ):
        table.write_csv(tmp_path / f"{name}.csv")
        with pytest.raises(tc.DataError, match=f"another instrument: its ({cause})"):
            own.predict(tmp_path / f"{name}.csv")


def test_naive_chicago_stamps_need_their_zone(own, es):
    naive = es.with_columns(pl.col("time").dt.convert_time_zone("America/Chicago").dt.replace_time_zone(None))
    with pytest.raises(tc.DataError, match="--tz"):
        own.predict(naive)
    assert own.predict(naive, tz="America/Chicago").equals(own.predict(es))


def test_fine_tuning_takes_a_new_instrument_when_told_to(own, bars, tmp_path):
    own.save(tmp_path / "model")
    options = {"init": str(tmp_path / "model"), "max_steps": 1, "progress": False}
    with pytest.raises(tc.DataError, match="any-series"):
        tc.fit(bars.filter(series="NQ")[:3000], **options)
    with pytest.warns(UserWarning, match="unknown series"):
        assert tc.fit(bars.filter(series="NQ")[:3000], any_series=True, **options).training.steps == 1


def test_a_pickled_model_forecasts_the_same(own, es):
    assert pickle.loads(pickle.dumps(own)).predict(es).equals(own.predict(es))


def test_a_save_clears_what_a_killed_one_left(own, tmp_path):
    dead = subprocess.Popen([sys.executable, "-c", ""])
    dead.wait()
    left, in_use = (tmp_path / f".model.{process}-0a1b2c3d.tmp" for process in (dead.pid, os.getpid()))
    left.touch()
    in_use.touch()
    own.save(tmp_path / "model")
    assert (left.exists(), in_use.exists()) == (False, True)
