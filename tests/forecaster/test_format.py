"""Files of every released format version still open, and forecast what they did then."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest

import tickcast as tc
from tickcast.data.frames import STAMP
from tickcast.files import FORMAT_VERSION

FIXTURES = Path(__file__).parents[1] / "fixtures"
QUANTILES = pl.col(r"^q0\..*$")
HISTORY = 200  # rows that each snapshot holds

MARKET = FIXTURES / "v1" / "market"

each_file = pytest.mark.parametrize(
    "folder",
    sorted(path.parent for path in FIXTURES.glob("v*/*/model.safetensors")),
    ids=lambda folder: f"{folder.parent.name}-{folder.name}",
)


def future_of(folder):
    return next((path for path in (folder / "future.parquet",) if path.exists()), None)


def pushed(model, stream, data):
    """The forecast after the rows that a snapshot does not hold."""
    rows = model.read(data).slice(HISTORY).with_columns(STAMP)
    if model.target == "mid":
        return [stream.push_tick(*row) for row in rows.iter_rows()][-1]
    if model.target == "column":  # its last rows hold only known inputs
        return [stream.push_value(*row[:3]) for row in rows.head(-model.horizon).iter_rows()][-1]
    return [stream.push(*[*row.values()][:8], inputs=row) for row in rows.iter_rows(named=True)][-1]


def assert_close(quantiles, expected):
    """Another CPU may round an activation the other way, so allow a small share of the band."""
    expected = expected.select(QUANTILES).to_numpy()
    assert (
        np.abs(quantiles.reshape(expected.shape) - expected) <= 0.01 * np.ptp(expected, axis=1, keepdims=True)
    ).all()


@each_file
@pytest.mark.parametrize("precision", ["int8", "fp32"])
def test_a_model_forecasts_as_it_did(folder, precision):
    expected = pl.read_parquet(folder / "forecast.parquet")
    model, labels = tc.load(folder / "model.safetensors"), expected.select(pl.exclude(pl.Float64))
    table = model.predict(folder / "data.parquet", precision=precision, future=future_of(folder))
    assert table.select(labels.columns).equals(labels)
    assert_close(table.select(QUANTILES).to_numpy(), expected)


@each_file
def test_a_snapshot_goes_on_as_it_did_with_the_model_saved_again(folder, tmp_path):
    tc.load(folder / "model.safetensors").save(tmp_path / "model")
    model, data = tc.load(tmp_path / "model"), folder / "data.parquet"
    future = data if model.target == "column" else future_of(folder)
    stream = model.stream(state=folder / "state.safetensors", future=future)
    assert_close(pushed(model, stream, data), pl.read_parquet(folder / "forecast.parquet"))


def test_a_leap_that_version_1_doubted_is_still_refuted():
    model = tc.load(MARKET / "model.safetensors")
    stream = model.stream(state=MARKET / "leap.safetensors")
    assert stream.suspect("NQ")
    assert_close(pushed(model, stream, MARKET / "data.parquet"), pl.read_parquet(MARKET / "forecast.parquet"))


@pytest.mark.parametrize("name", ["mid_bar", "leap", "trade_leap"])
def test_a_snapshot_of_a_feed_opens(name):
    stream = tc.load(MARKET / "model.safetensors").stream(
        state=FIXTURES / "v1" / "feed" / f"{name}.safetensors"
    )
    assert stream.last_time("NQ") and stream.feed.builder.instruments


@pytest.mark.parametrize(("name", "target"), [("market", ()), ("panel", "y")])
def test_a_checkpoint_of_version_1_resumes(name, target, tmp_path):
    saved = FIXTURES / "v1" / "checkpoints" / f"{name}.safetensors"
    sizes = {"horizon": 3, "lookback": 12, "levels": (0.05, 0.5, 0.95), "hidden": 8, "layers": 1}
    options = {
        "checkpoint": str(saved.copy_into(tmp_path)),
        "resume": True,
        "max_steps": 12,
        "progress": False,
    }
    model = tc.fit(saved.with_suffix(".parquet"), target=target, **sizes, **options)
    assert [entry["step"] for entry in model.training.losses][-2:] == [10, 12]


def test_each_format_version_has_fixtures():
    assert {path.name for path in FIXTURES.glob("v*")} == {f"v{n + 1}" for n in range(FORMAT_VERSION)}
