import os
from pathlib import Path

import pytest

import tickcast as tc
from support.market import generate
from tickcast.data.ticks.generate import Market, generate_frame

os.environ["ORT_DISABLE_TELEMETRY"] = "1"


@pytest.fixture(scope="session")
def shared_data():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("real market data is not beside this checkout")
    return folder


@pytest.fixture(scope="session")
def bars():
    """ES and NQ minutes from 2025-01-06 to 2025-01-24."""
    return generate()


@pytest.fixture(scope="session")
def model(bars):
    """A small model of `bars` until 2025-01-20."""
    return tc.fit(bars, until="2025-01-20", hidden=16, max_steps=20, calendar="none", progress=False)


@pytest.fixture(scope="session")
def quotes():
    """A generated order book over two short sessions, in which imbalance bears on the next move."""
    return generate_frame(60_000, Market(link=0.9, hours=0.25, rate=40.0, moves=0.1))


@pytest.fixture(scope="session")
def tick_model(quotes):
    """A tick model of the first session of `quotes`."""
    return tc.fit(quotes, interval="tick", until="2025-03-04", max_steps=40, progress=False)
