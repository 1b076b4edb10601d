import numpy as np
import polars as pl
import pytest

from support.features import featurizer_of, table_of
from support.market import MINUTE, generate


@pytest.fixture(scope="module")
def es():
    """Bars with a roll, scheduled halts, missing minutes and an outage."""
    bars = generate(end="2025-01-09", series=["ES"]).with_row_index()
    bars = bars.with_columns(
        contract=pl.when(pl.col("index") > 2000).then(pl.lit("ESM5")).otherwise("contract")
    )
    return bars.filter(~pl.col("index").is_between(3000, 3050)).drop("index")


def by_definition(bars, times, target):
    stamps = bars["time"].dt.epoch("ns").to_numpy()
    high, low, close, volume, contract = (
        bars[c].to_numpy() for c in ("high", "low", "close", "volume", "contract")
    )
    expected = np.full(times.shape, np.nan)
    for (origin, step), time in np.ndenumerate(times):
        last = np.searchsorted(stamps, time, side="right") - 1
        traded = stamps[last] == time
        if contract[last] != contract[origin]:
            continue
        if not traded and (last + 1 == len(stamps) or stamps[last + 1] - stamps[last] > 31 * MINUTE):
            continue
        since = slice(origin + 1, last + 1) if last > origin else None
        expected[origin, step] = {
            "price": close[last],
            "low": low[since].min() if since else close[origin],
            "high": high[since].max() if since else close[origin],
            "volatility": np.sqrt((np.diff(np.log(close[origin : last + 1])) ** 2).sum()),
            "volume": volume[last] * traded,
        }[target]
    return expected


@pytest.mark.parametrize("target", ["price", "low", "high", "volatility", "volume"])
def test_outcomes_match_their_definition(es, target):
    table = table_of(featurizer_of(es, target=target, horizon=4), es)
    expected = by_definition(es, table.times, target)
    assert 20 <= np.isnan(expected).sum() < 100
    np.testing.assert_allclose(table.outcome, expected, rtol=1e-9)


@pytest.mark.parametrize("target", ["price", "low", "volatility", "volume"])
def test_units_undo_the_standardisation(es, target):
    table = table_of(featurizer_of(es, target=target, horizon=4), es)
    table = table[np.isfinite(table.outcome).all(1) & (np.diff(table.origin, append=0) == MINUTE)]
    np.testing.assert_allclose(
        table.to_units(table.standardized[..., None])[..., 0], table.outcome, rtol=1e-11
    )
