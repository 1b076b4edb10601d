import numpy as np

from examples import stops


def test_prices_are_rounded_away_from_the_market_and_stay_put_on_the_grid():
    prices = np.array([100.26, 0.1 + 0.2])
    np.testing.assert_allclose(stops.round_outward(prices, 0.1, "low"), [100.2, 0.3])
    np.testing.assert_allclose(stops.round_outward(prices, 0.1, "high"), [100.3, 0.3])


def test_orders_are_hit_about_as_often_as_promised(bars, tmp_path):
    bars.filter(series="ES").write_parquet(tmp_path / "bars.parquet")
    stop, profit = stops.main([str(tmp_path / "bars.parquet"), "--max-steps", "3"]).to_dicts()
    assert stop["price"] < stop["close"] < profit["price"]
    for order in (stop, profit):
        assert order["price"] % 0.25 == 0
        assert 0.025 < order["realised"] < 0.07
