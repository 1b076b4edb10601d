"""The benchmark harness, which needs none of the peers."""

import numpy as np
import pytest

from benchmarks.speed.bare import bare_loop
from benchmarks.speed.catalog import CASES
from benchmarks.speed.page import PAGE, fill
from benchmarks.speed.race import OURS, Entry, alternate, race, vary
from benchmarks.speed.results import Figure, Race, Run, Timing, load_results, merge_result

INPUTS = vary((4,))
DOUBLED = [2 * x for (x,) in INPUTS]
PEERS = {"slow": Timing(90, 99, 0), "quick": Timing(25, 30, 0.01)}
RUN = Run("a CPU", "numba 1", [Race("LSTM", Timing(10, 12.5, 0), PEERS, {})], [Figure("start", 1.5, "s")])


def test_a_peer_with_wrong_numbers_is_left_out():
    calls = {
        OURS: lambda x: 2 * x,
        "right": lambda x: x + x,
        "wrong": lambda x: x,
        "nan": lambda x: x * np.nan,
    }
    result = race("double", Entry(calls, INPUTS, DOUBLED), seconds=0)
    assert set(result.peers) == {"right"}
    assert set(result.wrong) == {"wrong", "nan"}


def test_our_own_wrong_numbers_stop_the_run():
    with pytest.raises(RuntimeError, match="tickcast is off by 50"):
        race("double", Entry({OURS: lambda x: x}, INPUTS, DOUBLED), seconds=0)


def test_contenders_take_turns_on_changing_inputs():
    seen = []
    calls = {name: lambda x, name=name: seen.append((name, x[0])) for name in "ab"}
    alternate(calls, INPUTS, seconds=0, threads=1, rounds=3)
    assert [name for name, _ in seen] == list("ababab")
    assert len({first for _, first in seen}) == 6


def test_a_case_replaces_only_its_own_results(tmp_path):
    path, empty = tmp_path / "results.json", Run("a CPU", "numba 1", [], [])
    for case, run in (("lstm", empty), ("tft", empty), ("lstm", RUN)):
        merge_result(path, case, run)
    assert load_results(path) == {"lstm": RUN, "tft": empty}


def test_tables_show_the_fastest_peer_and_name_their_cpu():
    page = (
        "intro\n<!-- speed: races lstm -->\nold\n<!-- end -->\n<!-- speed: figures lstm -->\n<!-- end -->\n"
    )
    filled = fill(page, {"lstm": RUN})
    assert "| LSTM | 10 / 12.5 | quick | 25 / 30 | 2.50x |\n" in filled
    assert "| start | 1.50 s |\n" in filled
    assert filled.count("From `lstm` on a CPU; numba 1.") == 2
    assert "old" not in filled
    assert fill(filled, {"lstm": RUN}) == filled


@pytest.mark.parametrize("case", CASES)
def test_the_page_has_a_place_for_every_case(case):
    page = PAGE.read_text(encoding="utf-8")
    assert fill(page, {case: Run("a CPU", "numba 1", [], [])}) != fill(page, {})


def test_a_bare_loop_is_timed_though_it_gives_no_numbers():
    loop = bare_loop(100_000)
    result = race("double", Entry({OURS: lambda x: 2 * x}, INPUTS, DOUBLED), seconds=0, unchecked=loop)
    assert result.peers.keys() == loop.keys() and not result.wrong
