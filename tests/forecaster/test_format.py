"""Files of every released format version still open, and forecast what they did then."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest

import tickcast as tc
from tickcast.files import FORMAT_VERSION

FIXTURES = Path(__file__).parents[1] / "fixtures"
QUANTILES = pl.col(r"^q0\..*$")
HISTORY = 200  # rows that each snapshot holds

each_file = pytest.mark.parametrize(
    "folder",
    [
        FIXTURES / f"v{version}" / kind
        for version in range(1, FORMAT_VERSION + 1)
        for kind in ("market", "panel")
    ],
    ids=lambda folder: f"{folder.parent.name}-{folder.name}",
)


def assert_close(quantiles, expected):
    """Another CPU may round an activation the other way, so allow a small share of the band."""
    expected = expected.select(QUANTILES).to_numpy()
    assert (np.abs(quantiles - expected) <= 0.01 * np.ptp(expected, axis=1, keepdims=True)).all()


@each_file
@pytest.mark.parametrize("precision", ["int8", "fp32"])
def test_a_model_forecasts_as_it_did(folder, precision):
    expected = pl.read_parquet(folder / "forecast.parquet")
    table = tc.load(folder / "model.safetensors").predict(folder / "data.parquet", precision=precision)
    assert table.drop(QUANTILES).equals(expected.drop(QUANTILES))
    assert_close(table.select(QUANTILES).to_numpy(), expected)


@each_file
def test_a_snapshot_goes_on_as_it_did(folder):
    model = tc.load(folder / "model.safetensors")
    stream = model.stream(state=folder / "state.safetensors")
    push = stream.push_value if model.target == "column" else stream.push
    rows = model.read(folder / "data.parquet").slice(HISTORY).with_columns(pl.col("time").dt.epoch("ns"))
    assert_close([push(*row) for row in rows.iter_rows()][-1], pl.read_parquet(folder / "forecast.parquet"))
