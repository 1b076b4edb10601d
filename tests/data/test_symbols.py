import pytest

from tickcast.data.symbols import identify, root


@pytest.mark.parametrize(
    "name",
    [
        "ES",
        "ESM5",
        "ESM25",
        "ESM2025",
        "ES.FUT",
        "ES.v.0",
        "ES1!",
        "CME_MINI:ES1!",
        "ES=F",
        "/ES",
        "ES 06-25",
    ],
)
def test_root_of_each_spelling(name):
    assert root(name) == "ES"


@pytest.mark.parametrize(
    "name", ["AAPL", "BTCUSDT", "BTC-USD", "ABEV3", "HEN3", "ESM5 C5000", "ESH5-ESM5", ""]
)
def test_other_things_have_no_root(name):
    assert root(name) is None


@pytest.mark.parametrize(
    ("symbol", "series"),
    [
        ("SR3H5", "SR3"),
        ("6EH5", "6E"),
        ("M2KZ4", "M2K"),
        ("ZNM5", "ZN"),
        ("CLZ35", "CL"),
        ("XAEH5", "XAE"),
        ("BRN FMZ0024!", "BRN"),
        ("FESX SI 20250620 CS", "FESX"),
        ("VX/M5", "VX"),
    ],
)
def test_contracts_on_a_futures_venue(symbol, series):
    instrument = identify(symbol, futures=True)
    assert (instrument.series, instrument.contract) == (series, symbol)


@pytest.mark.parametrize("symbol", ["ESH5-ESM5", "ES:BF H5-M5-U5", "CL:C1 HO-CL H5"])
@pytest.mark.parametrize("futures", [True, None])
def test_spreads(symbol, futures):
    assert identify(symbol, futures) is None


@pytest.mark.parametrize(
    ("symbol", "futures"),
    [
        ("ESM5 C5000", True),
        ("E1AM5 P5000", True),
        ("SPY   250620C00500000", False),
        ("ESM5", False),
        ("BRK-B", False),
        ("BRK-B", None),
        ("BTC-USD", None),
        ("ABEV3", None),
    ],
)
def test_shares_and_options_are_series_of_their_own(symbol, futures):
    instrument = identify(symbol, futures)
    assert (instrument.series, instrument.contract) == (symbol, None)


def test_only_the_lead_continuous_symbol_takes_the_root():
    assert [identify(symbol).series for symbol in ("ES.c.0", "ES.c.1")] == ["ES", "ES.c.1"]
