"""One model of every target, at steps from five minutes to the close."""

import numpy as np
import polars as pl
import pytest

import tickcast as tc
from tickcast.config import MARKET_TARGETS
from tickcast.data.frames import STAMP

HORIZON = ("5m", "30m", "1h", "close")
SINCE = "2025-01-14T20:00"  # CPI and a close follow


@pytest.fixture(scope="module")
def es(bars):
    return bars.filter(pl.col("series") == "ES", pl.col("time").dt.day() < 16)


@pytest.fixture(scope="module")
def joint(es, tmp_path_factory):
    options = {"hidden": 8, "lookback": 20, "max_steps": 6, "calendar": "none", "progress": False}
    path = tmp_path_factory.mktemp("joint") / "model"
    tc.fit(es, target=MARKET_TARGETS, horizon=HORIZON, until=SINCE, **options).save(path)
    return tc.load(path)


@pytest.fixture(scope="module")
def served(joint, es):
    return np.concatenate([part.quantiles for part in joint.forecasts(es, SINCE)], 1)


def test_targets_agree_with_each_other_and_with_time(joint, es, served):
    price, low, high, volatility, _, total = served
    assert (low <= price).all() and (price <= high).all()
    assert (np.diff(served) >= 0).all() and served.min() >= 0
    order = joint.outcomes(es, SINCE)["ES"].times.argsort(1, stable=True)
    assert (order[:, 0] == 3).any()
    for rising in (-low, high, volatility, total):
        assert (np.diff(np.take_along_axis(rising, order[..., None], 1), axis=1) >= 0).all()


def test_the_table_has_a_row_for_each_target_and_step(joint, es, served):
    table = joint.predict(es)
    assert table.select("target", "step").rows() == [
        (t, step) for t in MARKET_TARGETS for step in (1, 2, 3, 4)
    ]
    assert (table["time"] - table["origin"]).dt.total_minutes()[:3].to_list() == [5, 30, 60]
    np.testing.assert_array_equal(table.select(r"^q0\..*$").to_numpy().reshape(6, 4, -1), served[:, -1])


def test_a_stream_gives_the_same_bits(joint, es, served):
    count = served.shape[1]
    stream = joint.stream(es.head(-count))
    pushed = [stream.push(*row) for row in es.tail(count).with_columns(STAMP).iter_rows()]
    np.testing.assert_array_equal(np.stack(pushed, 1), served)


def test_onnx_takes_a_joint_model(joint, tmp_path):
    pytest.importorskip("onnxruntime")
    from tickcast.export.onnx import export_onnx

    assert export_onnx(joint, tmp_path / "joint.onnx").error < 1e-4
