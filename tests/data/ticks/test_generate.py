import numpy as np
import pytest

from support.ticks import assert_same, joined
from tickcast.data.options import DAY, HOUR, SECOND
from tickcast.data.ticks.generate import Market, generate_events, generate_frame
from tickcast.data.ticks.read import read_events
from tickcast.errors import ConfigError


def generated(count, **market):
    (events,) = joined(generate_events(count, Market(**market), seed=1))
    return events


@pytest.mark.parametrize("link", [0.0, 0.6])
def test_only_imbalance_predicts_the_next_move(link):
    bid, ask, bid_size, ask_size, _, _, side = generated(1_000_000, link=link, moves=0.2).values.T
    move = np.sign(np.diff(bid + ask))
    inputs = np.c_[(bid_size - ask_size) / (bid_size + ask_size), side, np.r_[0, move], np.ones(len(bid))]
    slopes = np.linalg.lstsq(inputs[:-1][move != 0], move[move != 0])[0]
    np.testing.assert_allclose(slopes, [link, 0, 0, 0], atol=0.03)


def test_the_book_is_on_a_grid_and_comes_in_bursts_and_sessions():
    events = generated(200_000, hours=0.5, rate=20)
    bid, ask, bid_size, ask_size, price, size, side = events.values.T
    assert set(ask - bid) == {0.25, 0.5}
    assert min(bid_size.min(), ask_size.min()) >= 1
    assert ((size > 0) == ~np.isnan(price)).all()
    assert ((size > 0) == (side != 0)).all()
    assert ((events.time - 29 * HOUR // 2) % DAY < HOUR // 2).all()
    assert set((events.time // DAY + 3) % 7) == set(range(5))
    gaps = np.diff(events.time)
    gaps = gaps[gaps < HOUR]
    assert gaps.min() == 0
    assert gaps.std() > 1.5 * gaps.mean()
    assert SECOND / gaps.mean() == pytest.approx(20, rel=0.2)


def test_a_longer_run_starts_with_a_shorter_one_and_reads_back():
    assert_same([generated(70_000)[:1000]], [generated(1000)])
    assert_same(read_events(generate_frame(70_000, seed=1)), [generated(70_000)])


def test_a_link_beyond_one_is_refused():
    with pytest.raises(ConfigError, match="link"):
        Market(link=2)
