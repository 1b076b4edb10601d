import numpy as np
import pytest

from tickcast.data.bars.builder import BarBuilder
from tickcast.data.bars.layout import CONTRACT, ROW, SERIES, blank_rows, join_rows
from tickcast.data.bars.ticks import set_prices
from tickcast.data.options import DAY, HOUR, MINUTE, parse_time
from tickcast.data.symbols import identify
from tickcast.errors import DataError, ModelError


def fresh():
    builder = BarBuilder(HOUR)
    for symbol in ("ESH5", "ESM5", "NQH5", "NQM5"):
        builder.add(identify(symbol, parent=True))
    return builder


@pytest.fixture(scope="module")
def trades():
    random = np.random.default_rng(0)
    rows = blank_rows(3000)
    rows["time"] = (
        parse_time("2025-03-03") + np.sort(random.integers(0, 9 * DAY // MINUTE, len(rows))) * MINUTE
    )
    rows["contract"] = random.integers(0, 4, len(rows))
    set_prices(rows, random.uniform(99, 101, len(rows)), random.random(len(rows)))
    return rows


def test_a_restart_and_a_replay_at_any_row_change_no_bar(trades):
    expected = fresh().feed(trades)[0]
    assert len(set(expected["contract"])) == 4
    for cut in np.random.default_rng(1).integers(1, len(trades), 40):
        first, second = fresh(), BarBuilder(HOUR)
        before = first.feed(trades[:cut])[0]
        second.restore(first.state())
        replay = trades[np.searchsorted(trades["time"], first.resume_time()) :].copy()
        replay["origin"] = second.new_origin()
        bars = join_rows([before, second.feed(replay)[0]])
        for name in ("time", "contract", "open", "close", "volume"):
            np.testing.assert_array_equal(bars[name], expected[name])


def test_damaged_state_is_refused_or_stays_in_bounds(trades):
    builder, random, refused = fresh(), np.random.default_rng(2), 0
    builder.feed(trades[:1500])
    for _ in range(400):
        state, restored = builder.state(), BarBuilder(HOUR)
        name = random.choice(list(state))
        state[name] = state[name].copy()
        state[name][random.integers(len(state[name]))] = np.array(
            random.choice([-9, -1, 3, 4, 1 << 62])
        ).astype(state[name].dtype)
        try:
            restored.restore(state)
        except ModelError:
            refused += 1
            continue
        assert set(restored.feed(trades[1500:])[0]["contract"]) <= {0, 1, 2, 3}
    assert 0 < refused < 400


def test_state_holds_the_layouts_that_snapshots_have():
    assert (CONTRACT.itemsize, SERIES.itemsize, ROW.itemsize) == (192, 152, 112), "a change needs a migration"


def test_unknown_contracts_never_reach_compiled_code(trades):
    with pytest.raises(DataError, match="never given"):
        BarBuilder(HOUR).feed(trades)
