from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from scipy.stats import norm

from support.risk import START, closes, part, true_forecasts, walks
from tickcast.data.options import MINUTE
from tickcast.errors import InputError, ModelError
from tickcast.files import load_tensors, save_tensors
from tickcast.risk.book import Book
from tickcast.risk.forecasts import as_table
from tickcast.risk.realised import realised_profit

HEDGED = {"ES": 2, "NQ": -5}  # 100 a point each
Z = norm.ppf(0.99)


def pair(count, nq_open=None, **options):
    es, nq = walks(count)
    return [true_forecasts("ES", es, **options), true_forecasts("NQ", nq, is_open=nq_open, **options)]


def in_daytime(minutes):
    return minutes % 300 < 200


def portfolio(positions, runs):
    book = Book(positions, runs[0].times.shape[1], MINUTE)
    figures = book.update(runs)[-1]
    return figures, -realised_profit(figures, book.positions, closes(runs))


def test_a_position_loses_its_quantile_times_its_multiplier():
    runs = pair(50)
    es, nq, _ = results = Book({"ES": 2, "NQ": -1}, 3, MINUTE).update(runs)
    np.testing.assert_allclose(es["var0.01"], 100 * (runs[0].last[:, None] - runs[0].price[..., 0]))
    np.testing.assert_allclose(nq["var0.05"], 20 * (runs[1].price[..., -2] - runs[1].last[:, None]))
    np.testing.assert_allclose(es["es0.025"][:, 0], 100 * norm.pdf(1.96) / 0.025, rtol=0.02)
    columns = "series origin known_at step time var0.01 es0.01 var0.025 es0.025 var0.05 es0.05 suspect"
    assert as_table(results).columns == columns.split()
    np.testing.assert_array_equal(portfolio({"ES": 2}, runs)[0].values, es.values)


@pytest.mark.parametrize(("positions", "variance"), [(HEDGED, 0.2), ({"ES": 2, "NQ": 5}, 3.8)])
def test_the_portfolio_has_the_true_risk_and_starts_from_the_worst_case(positions, variance):
    figures, _ = portfolio(positions, pair(40_000))
    true = 100 * Z * np.sqrt(variance * np.arange(1, 4))
    np.testing.assert_allclose(figures["var0.01"][500:].mean(0), true, rtol=0.05)
    assert figures["var0.01"][0, 0] == pytest.approx(200 * Z)
    assert (np.diff(figures.values.reshape(-1, 3, 2), axis=1) <= 0).all()
    assert (figures.values[..., 1::2] > figures.values[..., ::2]).all()


def test_forecasts_that_are_too_narrow_are_corrected():
    figures, loss = portfolio(HEDGED, pair(60_000, width=0.7))
    late = slice(20_000, -3)
    for rate in (0.01, 0.05):
        hit = loss[late] > figures[f"var{rate}"][late]
        assert hit.mean() == pytest.approx(rate, rel=0.1)
        assert loss[late][hit].mean() == pytest.approx(figures[f"es{rate}"][late][hit].mean(), rel=0.04)


def test_a_position_keeps_its_quantiles_and_learns_its_shortfall():
    moves = np.random.default_rng(0).standard_normal(60_000)
    run = true_forecasts("ES", 5000 + np.where(moves < -Z, 2 * moves, moves).cumsum(), steps=1)
    figures, loss = portfolio({"ES": 1}, [run])
    np.testing.assert_allclose(figures["var0.01"], 50 * Z)
    hit = (loss > figures["var0.01"])[30_000:]
    assert loss[30_000:][hit].mean() == pytest.approx(figures["es0.01"][30_000:][hit].mean(), rel=0.1)


def test_a_hedge_is_known_to_loosen_at_its_time_of_day():
    loose = np.arange(20 * 1440) % 1440 // 30 == 29
    moves = np.where(loose, np.diff(walks(len(loose) + 1, 0.3)), np.diff(walks(len(loose) + 1)))
    runs = [true_forecasts(name, own.cumsum(), steps=1) for name, own in zip(HEDGED, moves, strict=True)]
    by_minute = portfolio(HEDGED, runs)[0]["var0.01"].reshape(20, 1440)[10:].mean(0)
    assert by_minute[869] > 1.8 * by_minute[868]


def test_a_closed_market_is_no_hedge_and_its_gap_comes_at_the_open():
    runs = pair(30_000, in_daytime)
    figures, _ = portfolio(HEDGED, runs)
    minute, var = np.arange(30_000) % 300, figures["var0.01"][:, 0] / (100 * Z)
    np.testing.assert_array_equal(figures.times, runs[0].times)
    np.testing.assert_allclose(var[(minute >= 199) & (minute < 299)], 1)
    assert var[minute == 299].mean() == pytest.approx(np.sqrt(101 + 1), rel=0.05)
    assert var[300:][minute[300:] < 5].mean() == pytest.approx(np.sqrt(0.2), rel=0.1)


def test_missing_bars_keep_the_hedge():
    es, nq = pair(20_000)
    kept = np.random.default_rng(1).random(20_000) < 0.7
    figures, loss = portfolio(HEDGED, [es, part(nq, kept)])
    assert (loss[2000:-5, 2] > figures["var0.05"][2000:-5, 2]).mean() == pytest.approx(0.05, abs=0.01)
    assert np.median(figures["var0.01"][:, 2]) < 0.8 * 100 * Z * np.sqrt(3)


def test_a_roll_is_neither_a_loss_nor_a_move():
    es, nq = pair(2000)
    later = np.arange(2000) >= 1000
    results = [
        portfolio(
            HEDGED,
            [replace(es, contract=later, last=es.last + jump, price=es.price + jump[:, None, None]), nq],
        )
        for jump in (0.0 * later, -60.0 * later)
    ]
    np.testing.assert_allclose(results[0][0].values, results[1][0].values, rtol=1e-6)
    assert np.isnan(results[1][1][996:1001]).sum(1).tolist() == [0, 1, 2, 3, 0]


def test_a_bad_print_harms_only_its_own_row():
    es, nq = pair(2000)
    bad = np.arange(2000) == 1000
    figures, _ = portfolio(HEDGED, [replace(es, suspect=bad, last=es.last - 2500 * bad), nq])
    np.testing.assert_array_equal(figures.suspect, bad)
    np.testing.assert_allclose(figures.values[1001:], portfolio(HEDGED, [es, nq])[0].values[1001:], rtol=0.12)


def test_a_trade_counts_from_its_time_and_losses_are_of_the_positions_at_the_origin():
    runs = pair(400)
    times = pl.Series(START + MINUTE * np.array([100, 200])).cast(pl.Datetime("ns", "UTC"))
    figures, loss = portfolio(
        pl.DataFrame({"time": times, "series": ["ES", "NQ"], "quantity": [2, -5]}), runs
    )
    var = figures["var0.01"][:, 0] / (100 * Z)
    assert var[[98, 99, 198]] == pytest.approx([0, 1, 1])
    assert var[199] == pytest.approx(np.sqrt(0.2), rel=0.2)
    assert loss[198, 2] == pytest.approx(100 * (runs[0].last[198] - runs[0].last[201]))


def test_there_is_no_portfolio_until_every_position_has_a_forecast():
    es, nq = pair(100)
    assert portfolio(HEDGED, [es, part(nq, slice(40, None))])[0].origin[0] == nq.origin[40]


def test_a_stream_and_its_snapshot_give_the_bits_of_a_batch(tmp_path):
    es, nq = pair(700, in_daytime, steps=20)
    runs = [part(es, np.arange(700) % 37 != 5), nq]
    whole = Book(HEDGED, 20, MINUTE).update(runs)
    book, results = Book(HEDGED, 20, MINUTE), []
    bars = sorted((time, k, row) for k, run in enumerate(runs) for row, time in enumerate(run.origin))
    for number, (_, k, row) in enumerate(bars):
        results += book.update([part(runs[k], slice(row, row + 1))], wait=True)
        if number in (100, 101, 600):
            save_tensors(tmp_path / "state", "stream", {}, book.state())
            book = Book(HEDGED, 20, MINUTE)
            book.restore(load_tensors(tmp_path / "state", "stream")[1])
    assert results[3].origin.tolist() == [START]  # with the last bar that was due, and no later
    results += book.update([])
    for expected in whole:
        for name in ("origin", "known_at", "times", "values"):
            found = np.concatenate([getattr(own, name) for own in results if own.series == expected.series])
            np.testing.assert_array_equal(found, getattr(expected, name))


def test_steps_far_apart_and_out_of_order_are_calibrated():
    def far(run):
        columns = np.where(np.arange(len(run.origin))[:, None] % 2, [4, 29, 9], [4, 9, 29])
        rows = np.arange(len(columns))[:, None]
        return replace(run, times=run.times[rows, columns], price=run.price[rows, columns])

    figures, loss = portfolio(HEDGED, [far(run) for run in pair(8000, steps=30)])
    bars = (figures.times - figures.origin[:, None]) // MINUTE
    assert np.median(figures["var0.01"] / (100 * Z * np.sqrt(0.2 * bars)), 0) == pytest.approx(1, rel=0.1)
    assert (loss > figures["var0.05"]).mean() == pytest.approx(0.05, abs=0.015)


def test_foreign_states_and_old_origins_are_refused():
    book, runs = Book(HEDGED, 3, MINUTE), pair(50)
    book.update(runs)
    with pytest.raises(InputError, match="new origins"):
        book.update(runs)
    with pytest.raises(ModelError, match="other series"):
        Book({"ES": 1, "CL": 1}, 3, MINUTE).restore(book.state())
    with pytest.raises(ModelError, match="not consistent"):
        book.restore(book.state() | {"tracking/capacity": np.array(1 << 30)})
