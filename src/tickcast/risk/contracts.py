"""What one point of a futures price is worth."""

from tickcast.data.symbols import root

# For prices as the exchange quotes them: grains, soybean oil and livestock are in cents.
_DOLLARS_PER_POINT = {
    **{"ES": 50, "NQ": 20, "YM": 5, "RTY": 50, "EMD": 100, "NKD": 5},
    **{"MES": 5, "MNQ": 2, "MYM": 0.5, "M2K": 5},
    **{"ZT": 2000, "ZF": 1000, "ZN": 1000, "TN": 1000, "ZB": 1000, "UB": 1000, "GE": 2500, "SR3": 2500},
    **{"6A": 100_000, "6B": 62_500, "6C": 100_000, "6E": 125_000, "6J": 12_500_000, "6L": 100_000},
    **{"6M": 500_000, "6N": 100_000, "6S": 125_000, "6Z": 500_000, "E7": 62_500, "J7": 6_250_000},
    **{"M6A": 10_000, "M6B": 6_250, "M6E": 12_500},
    **{"CL": 1000, "MCL": 100, "QM": 500, "BZ": 1000, "NG": 10_000, "QG": 2500, "RB": 42_000, "HO": 42_000},
    **{"GC": 100, "MGC": 10, "SI": 5000, "SIL": 1000, "HG": 25_000, "PL": 50, "PA": 100},
    **{"ZC": 50, "ZS": 50, "ZW": 50, "KE": 50, "ZO": 50, "ZM": 100, "ZL": 600},
    **{"LE": 400, "GF": 500, "HE": 400},
    **{"ZQ": 4167, "SR1": 4167, "MHG": 2500, "QO": 50, "QI": 2500, "ALI": 25, "ZR": 2000, "DC": 2000},
    **{"BTC": 5, "MBT": 0.1, "ETH": 50, "MET": 0.1},
}
_SPECIFICATIONS = {name: (float(value), "USD") for name, value in _DOLLARS_PER_POINT.items()} | {
    "NIY": (500.0, "JPY")
}


def specification(series: str) -> tuple[float, str] | None:
    """The multiplier and the currency of a series such as ES, ESM5 or ES=F, if it is a common CME root."""
    return _SPECIFICATIONS.get(root(series) or "")
