import pytest

from support.ticks import joined
from tickcast.data.ticks.generate import Market, generate_events


@pytest.fixture(scope="session")
def events():
    """Twenty thousand events of ESH5."""
    return joined(generate_events(20_000, Market(series="ES", contract="ESH5")))[0]
