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
    data, panel = folder / "data.parquet", model.target == "column"
    stream = model.stream(state=folder / "state.safetensors", future=data if panel else None)
    rows = model.read(data).slice(HISTORY).with_columns(STAMP)
    if panel:  # its last rows hold only known inputs
        pushed = [stream.push_value(*row[:3]) for row in rows.head(-model.horizon).iter_rows()]
    else:
        pushed = [stream.push(*row) for row in rows.iter_rows()]
    assert_close(pushed[-1], pl.read_parquet(folder / "forecast.parquet"))
