"""What a record's `publisher_id` says: its dataset, and whether it is one venue of several or off-market."""

from collections import Counter

import numpy as np

# As in the client's `Publisher`, which takes a second to import and is an optional extra.
_IDS = {
    "GLBX.MDP3": [1],
    "XNAS.ITCH": [2],
    "XBOS.ITCH": [3],
    "XPSX.ITCH": [4],
    "BATS.PITCH": [5],
    "BATY.PITCH": [6],
    "EDGA.PITCH": [7],
    "EDGX.PITCH": [8],
    "XNYS.PILLAR": [9],
    "XCIS.PILLAR": [10],
    "XASE.PILLAR": [11],
    "XCHI.PILLAR": [12],
    "XCIS.BBO": [13],
    "XCIS.TRADES": [14],
    "MEMX.MEMOIR": [15],
    "EPRL.DOM": [16],
    "XNAS.NLS": [17, 18, 47, 86, 87],
    "XNYS.TRADES": [19, 45, 96],
    "OPRA.PILLAR": [*range(20, 38), 61, 108, 109],
    "IEXG.TOPS": [38],
    "DBEQ.BASIC": [*range(39, 43), 59],
    "ARCX.PILLAR": [43],
    "XNYS.BBO": [44],
    "XNAS.QBBO": [46],
    "EQUS.PLUS": [*range(48, 57), 60],
    "IFEU.IMPACT": [57, 84],
    "NDEX.IMPACT": [58, 85],
    "EQUS.ALL": [*range(62, 81), 94],
    "XNAS.BASIC": [81, 82, 83, 88, 89, 93],
    "EQUS.SUMMARY": [90],
    "XCIS.TRADESBBO": [91],
    "XNYS.TRADESBBO": [92],
    "EQUS.MINI": [95],
    "IFUS.IMPACT": [97, 98],
    "IFLL.IMPACT": [99, 100],
    "XEUR.EOBI": [101, 103],
    "XEEE.EOBI": [102, 104],
    "XCBF.PITCH": [105, 106],
    "OCEA.MEMOIR": [107],
    "MAIN.CGIF": [110, 142],
    "EQUS.SIP": [*range(111, 136)],
    "MSCI.CGIF": [136],
    "FTSE.CGIF": [137],
    "INAV.CGIF": [138],
    "MSTAR.CGIF": [139],
    "CCCY.CGIF": [140],
    "CGI.CGIF": [141],
    "XTKS.FLEX": [143],
    "XTKT.ITCH": [144],
    "XOSE.ITCH": [145],
    "DBIX.CORE": [*range(146, 154)],
}
DATASETS = {publisher: dataset for dataset, publishers in _IDS.items() for publisher in publishers}
# XOFF: block trades and the like, agreed away from the book and reported late, at prices of their own.
OFF_MARKET = (84, 85, 98, 100, 103, 104, 106)

_FUTURES = "GLBX IFEU IFUS IFLL NDEX XEUR XEEE XCBF"
_US_SHARES_AND_OPTIONS = (
    "ARCX BATS BATY DBEQ EDGA EDGX EPRL EQUS FINN FINY IEXG MEMX OPRA XASE XBOS XCHI XCIS XNAS XNYS XPSX"
)
_IS_FUTURES = dict.fromkeys(_FUTURES.split(), True) | dict.fromkeys(_US_SHARES_AND_OPTIONS.split(), False)


def trades_futures(dataset: str) -> bool | None:
    """True for a dataset of futures, False for one of US shares or options, and None for any other."""
    return _IS_FUTURES.get(dataset.partition(".")[0])


def _venues() -> np.ndarray:
    venues = np.arange(1 << 16, dtype=np.int32)
    on_market = Counter(dataset for publisher, dataset in DATASETS.items() if publisher not in OFF_MARKET)
    venues[[publisher for publisher, dataset in DATASETS.items() if on_market[dataset] == 1]] = 0
    venues[list(OFF_MARKET)] = -1
    return venues


# By publisher: -1 if it is off-market, 0 if it is its dataset's only venue, and else its own id.
VENUES = _venues()
