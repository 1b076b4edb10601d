from dataclasses import replace

import numpy as np
import pytest

from support.training import CONFIG
from tickcast.errors import DataError
from tickcast.training.segments import Examples, Segments

SIZES = replace(CONFIG, prediction_horizon=9)


def numbered(*lengths):
    """Every input and target holds its row's number."""
    row = np.arange(sum(lengths), dtype=np.float32)
    return Examples(
        np.ones((len(lengths), 1), np.float32),
        np.cumsum([0, *lengths]),
        np.tile(row[:, None], 3),
        np.tile(row[:, None, None], (1, 9, 1)),
        np.tile(row[:, None], 9),
        np.ones_like(row),
    )


def draw(examples, size):
    return Segments(examples, SIZES).draw(np.random.default_rng(0), size)


def test_segments_stay_in_one_series_and_line_up():
    examples = numbered(3, 20, 0, 400, 8, 90)
    batch = draw(examples, 500)
    rows = batch.historical[..., 0].numpy()
    series = np.searchsorted(examples.offsets, rows, "right")
    assert (series == series[:, :1]).all()
    for segment, origin in np.argwhere(batch.weights[..., 0].numpy()):
        end = int(batch.origins[origin])
        row = batch.targets[segment, origin, 0].item()
        assert end >= SIZES.lookback - 1
        assert rows[segment, : end + 1].tolist() == list(np.arange(row - end, row + 1))
        assert batch.future[segment, origin, 0, 0] == row


def test_the_ends_are_drawn_as_often_as_the_middle():
    batch = draw(numbered(400), 4000)
    counts = np.bincount(batch.targets[..., 0].long().ravel())
    assert not counts[:7].any()
    assert counts[7:].min() > 0.7 * counts[150:250].mean()


def test_missing_targets_are_masked_and_weights_count():
    examples = numbered(200)
    examples.targets[::2, 4] = np.nan
    examples.weights[100:] = 3
    batch = draw(examples, 50)
    rows, weights = batch.targets[..., 0], batch.weights
    assert batch.targets.isfinite().all()
    assert weights.sum() == pytest.approx(1, 1e-5)
    assert ((weights[..., 4] == 0) == (rows % 2 == 0)).all()
    assert weights[rows >= 100].max() / weights[rows < 100].max() == pytest.approx(3)


def test_a_few_codes_become_unknown_and_the_data_is_left_alone():
    examples = numbered(50)
    assert (draw(examples, 3000).static == 0).float().mean() == pytest.approx(0.03, abs=0.01)
    assert examples.static.all()


def test_too_little_history():
    with pytest.raises(DataError, match="too little history"):
        draw(numbered(7, 7), 1)
