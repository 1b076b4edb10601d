from itertools import pairwise

import numpy as np

from tickcast.data.options import HOUR, MINUTE, SECOND
from tickcast.data.ticks.events import Events
from tickcast.data.ticks.generate import Market, generate_events
from tickcast.evaluation.ticks.quotes import WARM_UP, look_up
from tickcast.evaluation.ticks.sample import block_length, is_sampled, survey

OFFSETS = np.array([0, SECOND // 10, 10 * SECOND])
NONE = {"DEMO": np.empty(0, np.int64)}


def test_later_mids_match_a_plain_search_in_any_chunks_and_stop_at_the_close():
    (events,) = generate_events(20_000, Market(rate=10, hours=0.2))
    valid = events.values[:, 1] > events.values[:, 0]
    time, mid = events.time[valid], events.values[valid, :2].mean(1)
    origin = np.unique(time)
    cuts = [0, *events.time.searchsorted(origin[97::997]), len(events)]
    pieces = [events[a:b] for a, b in pairwise(cuts)]
    whole, cut = (look_up(chunks, {"DEMO": origin}, NONE, OFFSETS)["DEMO"] for chunks in ([events], pieces))
    np.testing.assert_equal(vars(cut), vars(whole))
    at = time.searchsorted(origin[:, None] + OFFSETS, "right")
    known = np.r_[time, time[-1] + HOUR][at] - origin[:, None] < HOUR
    np.testing.assert_array_equal(whole.later, np.where(known, mid[at - 1], np.nan))
    opens = origin[np.diff(origin, prepend=0) > HOUR]
    assert len(opens) > 1
    warm = origin >= opens[opens.searchsorted(origin, "right") - 1] + WARM_UP
    np.testing.assert_array_equal(whole.mid, np.where(warm, mid[at[:, 0] - 1], np.nan))


def test_a_roll_and_an_ignored_quote_are_no_moves():
    time = MINUTE * np.arange(20)
    values = np.tile([100.0, 101, 1, 3, np.nan, 0, 0], (20, 1))
    values[7, :2], values[12:, :2] = (900, 901), (200, 201)
    chunks = [Events("A", "H5", time[:12], values[:12]), Events("A", "M5", time[12:], values[12:])]
    found = look_up(chunks, {"A": time[[6, 8, 11]]}, {"A": time[[7]]}, np.array([MINUTE]))["A"]
    np.testing.assert_array_equal(found.later[:, 0], [100.5, 100.5, np.nan])
    assert (found.activity.tolist(), found.imbalance[0]) == ([0, 0, 0], 0.25)


def test_the_sample_is_even_on_round_stamps_and_the_survey_stays_small():
    picked = is_sampled(SECOND * np.arange(100_000), 0.1)
    assert np.abs(picked.reshape(-1, 10).mean(0) - 0.1).max() < 0.01
    origins = sum(len(np.unique(events.time)) for events in generate_events(400_000))
    found = survey(generate_events(400_000))
    assert len(found.stamps) < origins / 2
    assert abs(found.count(0, 1 << 62) / origins - 1) < 0.02


def test_blocks_go_by_the_clock_however_many_events_a_burst_has():
    burst = np.r_[np.arange(100_000), SECOND * np.arange(1, 7200)]
    assert block_length(burst, 10 * SECOND) == 5 * MINUTE
    assert block_length(burst, 5 * MINUTE) == 30 * MINUTE
