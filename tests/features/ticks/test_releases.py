from datetime import timedelta

import numpy as np
import polars as pl
import pytest

import tickcast as tc
from tickcast.data.ticks.generate import Market, generate_frame


def test_steps_across_a_release_get_a_wide_band_with_no_direction():
    quotes = generate_frame(20_000, Market(link=0.9, hours=0.25, rate=40.0, moves=0.1))
    model = tc.fit(quotes, interval="tick", max_steps=10, progress=False)
    release = pl.DataFrame({"time": [quotes["time"][-1] + timedelta(milliseconds=300)], "event": "cpi"})
    usual, across = model.predict(quotes), model.with_events(release).predict(quotes)
    assert len(model.releases(model.series[0])) and across[0].equals(usual[0])
    assert ((across["q0.95"] - across["q0.05"]) > 10 * (usual["q0.95"] - usual["q0.05"]))[1:].all()
    assert across["p_up"][1:].to_list() == pytest.approx([0.5, 0.5], abs=0.01)
    np.testing.assert_allclose(across["mean"], usual["mean"], rtol=1e-12)
