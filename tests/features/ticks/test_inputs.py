"""The tick kernels, through the inputs and scales that they write."""

from types import SimpleNamespace

import numpy as np
import pytest

from tickcast.compiled.jit import entry
from tickcast.compiled.struct import F32, F64
from tickcast.features.events import NO_EVENTS
from tickcast.features.ticks.inputs import KNOWN_INPUTS, ROW_INPUTS, look_ahead, write_row
from tickcast.features.ticks.scale import direction_chances, mid_grid, snap
from tickcast.features.ticks.state import (
    HAS_MID,
    IS_ROW,
    Ticks,
    TickState,
    design_for,
    initial_state,
    mirrored,
    take_event,
)

SECOND = 10**9
HORIZONS = np.array([10**6, SECOND, 300 * SECOND])
SPANS = {"2ms": 0.002, "16ms": 0.016, "128ms": 0.128, "1s": 1.024, "8s": 8.192}
SPANS |= {"66s": 65.536, "524s": 524.288}
PRICES, SIZES = [0, 1, 4], [2, 3, 5]


@entry
def _take(ticks: Ticks, time: int, values: F64, rolled: bool) -> int:
    return take_event(ticks, time, values, rolled)


@entry
def _read(ticks: Ticks, row: F32, future: F32, width: int, center: F64, scale: F64) -> None:
    write_row(ticks, row)
    look_ahead(ticks, future, width, center, scale)


@entry
def _snap(prices: F64, levels: F64, count: int, state: TickState, extras: F32) -> None:
    snap(prices, levels, count, state.mid, mid_grid(state), direction_chances(extras))


def read(ticks):
    row, future = np.zeros(len(ROW_INPUTS), "f4"), np.full((3, len(KNOWN_INPUTS) + 2), 7, "f4")
    center, scale = np.zeros(3), np.zeros(3)
    _read(ticks.address, row, future, future.shape[1], center, scale)
    assert (future[:, -2:] == 7).all()
    known = dict(zip(KNOWN_INPUTS, future.T, strict=False))
    return SimpleNamespace(row=row, future=future[:, :-2], known=known, center=center, scale=scale)


def run(times, values, rolled_at=None):
    ticks = Ticks(design=design_for(HORIZONS), state=initial_state(), releases=NO_EVENTS.releases(0))
    flags = [_take(ticks.address, int(time), values[i], i == rolled_at) for i, time in enumerate(times)]
    return ticks, np.array(flags)


def contents(state):
    return np.hstack([getattr(state, name) for name in TickState.numba_type.fields])


def market(count, seed=0):
    """A book in whole ticks, with shared stamps, bursts, trades, and some locked and one-sided quotes."""
    rng = np.random.default_rng(seed)
    times = 1_700_000_000 * SECOND + np.cumsum(rng.choice([0, 10**5, 10**6, 10**7, SECOND], count))
    bid = 5000.0 + np.cumsum(rng.choice([-1, 0, 0, 0, 1], count))
    ask = bid + rng.choice([1, 2, 3], count // 4 + 1).repeat(4)[:count]
    traded = rng.random(count) < 0.2
    price = np.where(traded, np.where(rng.random(count) < 0.5, bid, ask), np.nan)
    odd = np.r_[1, rng.random(count - 1)]
    ask = np.where(odd < 0.04, bid, np.where(odd < 0.06, np.nan, ask))
    sizes = rng.integers(1, 10, (3, count)) * 100.0
    side = rng.choice([-1, 0, 1], count) * traded
    return times, np.column_stack([bid, ask, sizes[0], sizes[1], price, sizes[2] * traded, side])


def log(x):
    fraction, exponent = np.frexp(x)
    return 2 * fraction + exponent - 2


def squash(x):
    return np.sign(x) * log(1 + abs(x))


def reference(times, values):
    """The inputs after the last event, before any gain, from the whole history of fewer than 1024 stamps."""
    signals = {name: np.zeros(len(times)) for name in ("move", "widening", "order_flow", "queue_flow")}
    signals |= {name: np.zeros(len(times)) for name in ("trade_sign", "volume")}
    quote, books, stamps = values[0, :4], [values[0, :4]], {}
    unit, moves, trades, depth = (quote[1] - quote[0]) / 2, [], [], np.inf
    for i, (bid, ask, bid_size, ask_size, price, size, side) in enumerate(values):
        mid, spread = books[-1][:2].mean(), books[-1][1] - books[-1][0]
        if np.isfinite(price):
            signals["trade_sign"][i], signals["volume"][i] = side or np.sign(price - mid), size / depth
            trades.append(i)
        if np.isfinite(ask):
            buying = np.clip(((bid >= quote[0]) * bid_size - (bid <= quote[0]) * quote[2]) / depth, -4, 4)
            selling = np.clip(((ask <= quote[1]) * ask_size - (ask >= quote[1]) * quote[3]) / depth, -4, 4)
            signals["order_flow"][i] = buying - selling
            signals["queue_flow"][i] = buying * (bid == quote[0]) - selling * (ask == quote[1])
            quote = values[i, :4]
        if ask > bid:
            signals["widening"][i] = (ask - bid - spread) / 2 / unit
            signals["move"][i] = move = np.clip(((bid + ask) / 2 - mid) / unit, -8, 8)
            if move:
                moves.append(i)
                unit += (abs(move) * unit - unit) / min(len(moves) + 1, 256)
            books.append(quote)
            stamps.setdefault(times[i], (ask - bid, (bid_size + ask_size) / 2))
            typical_spread, depth = np.mean(list(stamps.values()), 0)
    signals["distance"] = abs(signals["move"])
    signals["signed_volume"] = signals["trade_sign"] * signals["volume"]
    signals["stamps"] = np.diff(times, prepend=times[0]) > 0

    ages, number = (times[-1] - times) / SECOND, np.cumsum(signals["stamps"])
    weights = {name: np.exp(-ages / span) for name, span in SPANS.items()}
    weights["recent"] = 0.8 ** (number[-1] - number)
    sums = {f"{name}_{span}": x @ w for name, x in signals.items() for span, w in weights.items()}

    def rate(name, span):
        return sums[f"{name}_{span}"] / (SPANS[span] * (1 - weights[span][0]) + 1)

    def age(seconds):
        return log(1 + seconds * 1e4) / 4 - 2

    books, (bid, ask, bid_size, ask_size) = np.array(books), books[-1]
    mid, spread, last = (bid + ask) / 2, ask - bid, values[-1]
    ahead = np.dot([0.2, 0.4, 0.4], [rate("distance", s) for s in ("8s", "66s", "524s")]) * HORIZONS / SECOND
    scale = unit * np.sqrt(1 + ahead)
    inputs = {
        "imbalance": 2 * (bid_size - ask_size) / (bid_size + ask_size),
        "spread": log(spread / unit) - 1,
        "trade_offset": squash((values[trades[-1], 4] - mid) / unit),
        "last_move": squash(signals["move"][moves[-1]]),
        "previous_move": squash(signals["move"][moves[-2]]),
        "tight_spread": 2 / spread - 1,
        "relative_spread": 1.5 * log(spread / typical_spread),
        "no_mid": 0 if last[1] > last[0] else 2,
        "lock_offset": 3 * squash(np.nan_to_num(last[:2].mean() - mid) / unit),
        "move_age": age(ages[moves[-1]]),
        "trade_age": age(ages[trades[-1]]),
        "stamp_gap": age(ages[ages > 0][-1]),
        "stamp_rate": log(rate("stamps", "524s") + 1 / 64) / 3 - 0.5,
        "horizon": log(HORIZONS / SECOND) / 4,
        "moves_ahead": log(ahead + 1 / 64) / 2,
        "step_tick": 4 / (1 + scale) - 2,
    }
    inputs |= {f"distance_rate_{s}": log(rate("distance", s) + 1 / 64) / 2 for s in ("8s", "66s", "524s")}
    for side, (name, prices) in enumerate({"bid": books[:, 0], "ask": -books[:, 1]}.items()):
        size, since = quote[2 + side], np.flatnonzero(prices != prices[-1])[-1] + 1
        worse = prices[prices < prices[-1]]
        inputs[f"{name}_size"] = log(size / depth + 1 / 64) / 2
        inputs[f"{name}_left"] = 3 * min(size / books[since:, 2 + side].max(), 1) - 2
        inputs[f"{name}_behind"] = squash((prices[-1] - worse[-1]) / unit) if len(worse) else 0
    inputs["size_ratio"] = inputs["bid_size"] - inputs["ask_size"]
    return inputs, {name: squash(2 * total) for name, total in sums.items()}, mid, scale


def test_inputs_match_a_plain_reference():
    times, values = market(900)
    locked, one_sided = np.flatnonzero(values[:, 0] == values[:, 1]), np.flatnonzero(np.isnan(values[:, 1]))
    written, sums = [], []
    for end in (*range(100, 900, 67), locked[-1] + 1, one_sided[-1] + 1):
        got = read(run(times[:end], values[:end])[0])
        inputs, totals, mid, scale = reference(times[:end], values[:end])
        for name, value in inputs.items():
            if got.known[name][0] or not name.endswith("behind"):  # only the last few levels are remembered
                np.testing.assert_allclose(got.known[name], value, atol=1e-5, err_msg=name)
        np.testing.assert_allclose(got.scale, scale)
        assert (got.center == mid).all()
        assert list(got.row) == [got.known[name][0] for name in ROW_INPUTS]
        written.append(got.known)
        sums.append(totals)
    assert all(
        np.mean([known[name][0] > 0 for known in written]) > 0.5 for name in ("bid_behind", "ask_behind")
    )
    for name in set(KNOWN_INPUTS) - inputs.keys():
        got, wanted = (
            np.array([known[name] for known in written]),
            np.array([totals[name] for totals in sums]),
        )
        gain = got[:, 0] @ wanted / (wanted @ wanted)
        assert 0.25 < gain < 1.25, name
        np.testing.assert_allclose(got.T, np.tile(gain * wanted, (3, 1)), atol=1e-5, err_msg=name)


def test_every_sixteenth_stamp_with_a_mid_is_a_row():
    times, values = market(600)
    flags, has_mid = run(times, values)[1], values[:, 1] > values[:, 0]
    np.testing.assert_array_equal(flags & HAS_MID > 0, has_mid)
    firsts = np.flatnonzero(has_mid)[np.unique(times[has_mid], return_index=True)[1]]
    np.testing.assert_array_equal(np.flatnonzero(flags & IS_ROW), firsts[::16])


def test_reading_changes_no_state():
    ticks, _ = run(*market(100))
    before = contents(ticks.state)
    read(ticks)
    np.testing.assert_array_equal(contents(ticks.state), before)


@pytest.mark.parametrize(
    ("tick", "shift"), [(0.01, 0), (1 / 256, 23_000), (1e-8, 0), (0.25, -5000), (500, 0)]
)
def test_inputs_are_free_of_units(tick, shift):
    times, values = market(500)
    other = values.copy()
    other[:, PRICES], other[:, SIZES] = (values[:, PRICES] + shift) * tick, values[:, SIZES] * 1e-4
    plain, (ticks, _) = read(run(times, values)[0]), run(times, other)
    assert ticks.state.tick == tick
    np.testing.assert_allclose(read(ticks).future, plain.future, atol=1e-5)
    np.testing.assert_allclose(read(ticks).scale, plain.scale * tick)


def test_the_mirror_image_swaps_sides_and_signs():
    times, values = market(500)
    plain, mirror = (read(run(times, events)[0]) for events in (values, mirrored(values)))
    signed = ("imbalance", "_offset", "_move", "size_ratio", "_flow", "trade_sign", "signed_")
    for name in KNOWN_INPUTS:
        twin = {"bid_": "ask_", "ask_": "bid_"}.get(name[:4], name[:4]) + name[4:]
        odd = any(part in name for part in signed) or (name.startswith("move_") and name != "move_age")
        np.testing.assert_allclose(
            mirror.known[twin], plain.known[name] * (-1) ** odd, atol=1e-5, err_msg=name
        )


def test_the_tick_follows_a_change_but_not_a_stray_price():
    times, values = market(3000)
    values[1000, :2] = values[1000, 0] + [0.001, 1]
    values[2000:, PRICES] *= 5
    assert {run(times[:end], values[:end])[0].state.tick for end in range(1001, 1400, 40)} == {1}
    assert run(times, values)[0].state.tick == 5


def test_a_bad_print_soon_fades():
    times, values = market(1500)
    bad = values.copy()
    bad[1000] = [1e9, 2e9, 1e12, 1e12, 1e9, 1e12, 1]
    clean, hit = read(run(times, values)[0]), read(run(times, bad)[0])
    np.testing.assert_allclose(hit.scale, clean.scale, rtol=0.05)
    np.testing.assert_allclose(hit.future, clean.future, atol=0.15)


@pytest.mark.parametrize("closure", [False, True])
def test_the_jump_over_a_roll_or_closure_is_no_move(closure):
    times, values = market(340)
    values[300, 1] = np.nan  # the first mid comes an event later
    times[300:] += closure * 3600 * SECOND
    jumped = values.copy()
    jumped[300:, PRICES] += 700
    plain, other = (read(run(times, events, None if closure else 300)[0]) for events in (values, jumped))
    np.testing.assert_array_equal(other.future, plain.future)
    np.testing.assert_array_equal(other.center, plain.center + 700)


def test_quotes_without_sizes_or_trades_leave_those_inputs_at_zero():
    times, values = market(300)
    values[:, 2:6] = np.nan
    known = read(run(times, values)[0]).known
    for name in ("imbalance", "size_ratio", "trade_offset", "order_flow_1s", "volume_recent"):
        assert not known[name].any(), name
    assert known["move_8s"].all()


def test_any_values_leave_the_state_finite_and_the_inputs_bounded():
    times, values = market(3000)
    rng = np.random.default_rng(1)
    wild = rng.choice([np.nan, np.inf, -np.inf, 0, -1, 1e-300, 1e-25, 1e29, -1e29, 1e308], values.shape)
    values = np.where(rng.random(values.shape) < 0.3, wild, values)
    times += rng.choice([0, -SECOND, 3600 * SECOND], len(times), p=[0.9, 0.09, 0.01])
    ticks = Ticks(design=design_for(HORIZONS), state=initial_state(), releases=NO_EVENTS.releases(0))
    for time, event in zip(times.tolist(), values, strict=True):
        _take(ticks.address, time, event, False)
        assert np.isfinite(contents(ticks.state)).all()
        if ticks.state.stamps:
            got = read(ticks)
            assert (abs(got.future) <= 8).all()
            assert (got.scale > 0).all()
            assert ticks.state.tick > 0


@pytest.mark.parametrize(
    ("typical_spread", "spread", "log_odds", "snapped"),
    [
        (0.03, 0.01, (-0.7, -0.7), [49.0, 49.04, 49.045, 49.045, 49.055, 49.2]),  # a quarter down, and up
        (0.03, 0.01, (-3.0, -9.0), [49.0, 49.045, 49.045, 49.045, 49.045, 49.045]),
        (0.03, 0.01, (0.0, 1e9), [49.05, 49.05, 49.05, 49.05, 49.055, 49.2]),
        (0.011, 0.01, (-0.7, -0.7), [49.005, 49.035, 49.045, 49.045, 49.055, 49.205]),
        (0.011, 0.02, (-0.7, -0.7), [49.005, 49.045, 49.05, 49.05, 49.055, 49.205]),
    ],
)
def test_quantiles_snap_to_the_grid_and_agree_with_the_chances(typical_spread, spread, log_odds, snapped):
    state = initial_state()
    state.tick, state.typical_spread, state.spread = 0.01, typical_spread, spread
    state.mid = 49.04 + spread / 2
    prices = np.array([49.001, 49.044, 49.0449, 49.0476, 49.0526, 49.2013])
    levels = np.array([0.01, 0.2, 0.3, 0.7, 0.8, 0.99])
    _snap(prices, levels, len(prices), state.address, np.array([0, *log_odds], "f4"))
    assert list(prices) == snapped
