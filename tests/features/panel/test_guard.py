import numpy as np
import polars as pl
import pytest

import tickcast as tc
from support.features import featurizer_of, table_of
from support.panels import panel


def doubted(frame):
    featurizer = featurizer_of(frame, horizon=1)
    return np.concatenate([table_of(featurizer, own).suspect for own in frame.partition_by("series")])


@pytest.mark.parametrize("wrong", [999_999, 1000])
@pytest.mark.parametrize("noise", [0.5, 5])
def test_a_slip_in_a_series_near_100_is_doubted(wrong, noise):
    values = np.random.default_rng(0).normal(100, noise, 400)
    values[300] = wrong
    assert np.flatnonzero(doubted(tc.read(panel({"a": values}), target="y"))).tolist() == [300]


def test_real_spikes_of_variance_are_not(shared_data):
    table = pl.read_parquet(shared_data / "panels/oxfordman_rv5_30_long.parquet")
    assert doubted(tc.read(table, target="rv5")).mean() < 1e-4
