import copy
import gc
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pytest
from numpy.testing import assert_array_equal, assert_equal

from support.networks import ODD, SMALL, random_inputs, random_network
from tickcast.engine.planning import private_engine
from tickcast.engine.stream import Runner, Stream
from tickcast.engine.threads import set_num_threads
from tickcast.errors import InputError, ModelError

STATIC, HISTORICAL, FUTURE = random_inputs(ODD, 8, 200)


@pytest.fixture(scope="module")
def int8():
    return random_network(ODD).quantize()


@pytest.fixture(scope="module")
def expected(int8):
    return int8.forward_sequence(STATIC, HISTORICAL, FUTURE)


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_any_chunks_give_the_results_and_state_of_steps(int8, expected, threads):
    set_num_threads(threads)
    rng = np.random.default_rng(threads)
    stepped = int8.stream(STATIC[0])
    for row, future in zip(HISTORICAL[0], FUTURE[0], strict=True):
        stepped.step(row, future)
    for _ in range(8):
        stream, start = int8.stream(STATIC[0]), 0
        for end in [*sorted(rng.integers(200, size=rng.integers(4))), 200]:
            first = rng.choice([start, end, rng.integers(start, end + 1)])
            assert_array_equal(
                stream.run(HISTORICAL[0, start:end], FUTURE[0, first:end]), expected[0, first:end]
            )
            start = end
        assert_equal(stream.state(), stepped.state())
        assert stream.seen == 200


def test_a_forecast_between_rows_is_that_of_the_last_row_and_changes_nothing(int8, expected):
    stream = int8.stream(STATIC[0])
    assert np.isfinite(stream.forecast(FUTURE[0, 0])).all()
    for t in range(40):
        stream.step(HISTORICAL[0, t], FUTURE[1, t])
        before = stream.state()
        assert_array_equal(stream.forecast(FUTURE[0, t]), expected[0, t])
        assert_equal(stream.state(), before)
    with pytest.raises(InputError, match="future must be finite"):
        stream.forecast(FUTURE[0, 0] * np.nan)


def test_a_private_engine_gives_the_same_bits(int8, expected):
    stream = Stream(Runner(ODD, private_engine(int8._runner.engine.network)), STATIC[0])
    assert_array_equal(stream.run(HISTORICAL[0], FUTURE[0, 150:]), expected[0, 150:])
    assert_array_equal(stream.forecast(FUTURE[0, -1]), expected[0, -1])


def test_a_bound_step_reads_its_buffers_afresh_and_outlives_its_owners(expected):
    row, future, out = HISTORICAL[1, 0].copy(), FUTURE[1, 0].copy(), np.zeros_like(expected[0, 0])
    step = random_network(ODD).quantize().stream(STATIC[1]).bind(row, future, out)
    gc.collect()
    for t in range(30):
        row[:], future[:] = HISTORICAL[1, t], FUTURE[1, t]
        step()
        assert_array_equal(out, expected[1, t])


def test_buffers_that_cannot_be_used_in_place_are_refused(int8, expected):
    stream, row, future, out = int8.stream(STATIC[0]), HISTORICAL[0, 0], FUTURE[0, 0], expected[0, 0].copy()
    frozen = out.copy()
    frozen.flags.writeable = False
    for bad in (out.astype(float), out[1:], np.asfortranarray(out), frozen, out.tolist()):
        for call in (stream.step, stream.bind):
            with pytest.raises(InputError, match="out"):
                call(row, future, bad)
    with pytest.raises(InputError, match="row"):
        stream.bind(row.astype(float), future, out)
    assert stream.seen == 0 and stream.step(row, future, out) is out


@pytest.mark.parametrize("threads", [1, 2])
def test_a_refused_call_leaves_the_state_untouched(int8, threads):
    set_num_threads(threads)
    stream = int8.stream(STATIC[0])
    stream.run(HISTORICAL[0, :30], FUTURE[0, :0])
    before, rows, futures = stream.state(), HISTORICAL[0].copy(), FUTURE[0].copy()
    rows[-1, 0] = futures[0, -1, 0] = np.nan
    for call, *arguments in [
        (stream.step, rows[-1], FUTURE[0, 0]),
        (stream.step, rows[0], futures[0]),
        (stream.step, rows[0, 1:], FUTURE[0, 0]),
        (stream.run, rows, FUTURE[0]),
        (stream.run, HISTORICAL[0], futures),
        (stream.run, rows[:3], FUTURE[0, :4]),
    ]:
        with pytest.raises(InputError):
            call(*arguments)
        assert_equal(stream.state(), before)


def test_a_restored_or_copied_stream_goes_on_with_the_same_bits(int8, expected):
    first, second = int8.stream(STATIC[2]), int8.stream(STATIC[3])
    first.run(HISTORICAL[2, :45], FUTURE[2, :0])
    second.run(HISTORICAL[3], FUTURE[3])
    second.restore(first.state())
    for stream in (second, copy.copy(first), copy.deepcopy(first), first):
        assert_array_equal(stream.run(HISTORICAL[2, 45:], FUTURE[2, 45:]), expected[2, 45:])


def test_a_damaged_state_is_refused_whole(int8):
    stream, other = int8.stream(STATIC[0]), int8.stream(STATIC[1])
    other.run(HISTORICAL[1], FUTURE[1, :0])
    before, good = stream.state(), other.state()
    for name, x in good.items():
        rest = {key: value for key, value in good.items() if key != name}
        wild = np.full_like(x, -1e18)
        for change in ({}, {name: x[1:]}, {name: x.astype(np.float64)}, {name: wild}):
            with pytest.raises(ModelError):
                stream.restore(rest | change)
            assert_equal(stream.state(), before)


def test_separate_streams_are_safe_on_separate_threads(int8, expected):
    def follow(i):
        stream = int8.stream(STATIC[i])
        return [stream.step(*row) for row in zip(HISTORICAL[i], FUTURE[i], strict=True)]

    with ThreadPoolExecutor(8) as pool:
        assert_array_equal(list(pool.map(follow, range(8))), expected)


@pytest.mark.parametrize("threads", [1, 3])
def test_a_batch_steps_streams_of_any_age_or_none(int8, expected, threads):
    set_num_threads(threads)
    series, ages = np.arange(100) % 8, np.arange(100)
    streams = [int8.stream(STATIC[i]) for i in series]
    for stream, i, age in zip(streams, series, ages, strict=True):
        stream.run(HISTORICAL[i, :age], FUTURE[i, :0])
    batch = int8.batch(streams)
    for t in range(3):
        rows, future = HISTORICAL[series, ages + t], FUTURE[series, ages + t]
        with pytest.raises(InputError, match="NaN"):
            batch.step(np.vstack([rows[:-1], rows[-1] * np.nan]), future)
        assert_array_equal(batch.step(rows, future), expected[series, ages + t])


def test_a_batch_refuses_repeated_and_foreign_streams(int8):
    own, foreign = int8.stream(STATIC[0]), random_network(SMALL).quantize().stream(np.zeros(5))
    for streams, cause in (([own, own], "twice"), ([own, foreign], "own network")):
        with pytest.raises(InputError, match=cause):
            int8.batch(streams)


def test_a_numba_loop_can_step(int8, expected):
    @numba.njit(nogil=True)
    def follow(stream, rows, future, out):
        for t in range(len(rows)):
            stream.step(rows[t], future[t], out[t])
            if t % 2:
                out[t] = 0
                stream.forecast(future[t], out[t])

    stream, out = int8.stream(STATIC[4]), np.zeros_like(expected[4])
    follow(stream, HISTORICAL[4], FUTURE[4], out)
    assert_array_equal(out, expected[4])
    with pytest.raises(InputError, match="NaN"):
        follow(stream, HISTORICAL[4] * np.float32("nan"), FUTURE[4], out)
    with pytest.raises(InputError, match="out must have the shape"):
        follow(stream, HISTORICAL[4], FUTURE[4], out[:, 1:].copy())
    with pytest.raises(numba.TypingError, match="float32"):
        follow(stream, HISTORICAL[4].astype(float), FUTURE[4], out)
    assert stream.seen == 200
