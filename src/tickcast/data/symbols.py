"""What a symbol names: a futures contract, a spread, or something that is a series of its own."""

import re
from dataclasses import dataclass
from enum import IntEnum

# Where nothing says that data is futures, only these count: ABEV3 is a share, not ABE of October.
_ROOTS_BY_CALENDAR = {
    "CME Globex Equity": "ES NQ YM RTY EMD NKD NIY MES MNQ MYM M2K",
    "CME Globex Fixed Income": "ZT ZF ZN TN ZB UB Z3N ZQ SR1 SR3 GE",
    "CMEGlobex_FX": "6A 6B 6C 6E 6J 6L 6M 6N 6S 6Z E7 J7 M6A M6B M6E",
    "CMEGlobex_Energy": "CL MCL QM BZ NG MNG QG RB HO",
    "CMEGlobex_Metals": "GC MGC QO SI SIL QI HG MHG PL PA ALI",
    "CMEGlobex_Grains": "ZC ZS ZW ZM ZL ZO ZR KE",
    "CMEGlobex_Livestock": "LE GF HE",
    "CME Globex Crypto": "BTC MBT ETH MET",
    "CME Dairy": "DC",
    "CME Lumber": "LBR",
    "CFE VIX": "VX VXM",
    "Eurex Futures": "FESX FDAX FDXM FSMI FGBL FGBM FGBS FGBX FOAT FBTP",
    "ICE Futures": "DX BRN",
    "ICE Softs": "CC CT KC SB OJ",
}
CALENDARS = {root: name for name, roots in _ROOTS_BY_CALENDAR.items() for root in roots.split()}
ROOTS = frozenset(CALENDARS)
_SHARES_THAT_LOOK_LIKE_FUTURES = frozenset({"HEN3"})

_MONTH = "[FGHJKMNQUVXZ]"
_ROOT = "([A-Z0-9]{1,6}?)"
_OUTRIGHT = re.compile(
    rf"{_ROOT}(?:/?{_MONTH}(?:\d\d?|[12]\d\d\d)"  # ESM5, ESM25, ESM2025, VX/M5
    rf"| +FM{_MONTH}\d{{4}}!"  # ICE
    r"| SI \d{8} [CP]S"  # Eurex
    r"| \d\d-\d\d)"  # NinjaTrader
)
_CONTINUOUS = re.compile(rf"{_ROOT}\.[cnv]\.(\d+)")
_MARKED = re.compile(rf"(?:\w+:)?{_ROOT}(?:\.FUT|\.[cnv]\.\d+|\d!|=F)")
_SPREAD_MARK = re.compile(r"[-:]|\.SPD")


class Session(IntEnum):
    """Where one trading day ends and the next begins."""

    FUTURES = 0  # 17:00 in Chicago; the weekend belongs to Monday
    US_EQUITIES = 1  # midnight in New York
    LOCAL = 2  # midnight in the zone that the user named, or UTC


@dataclass(frozen=True)
class Instrument:
    """One tradable thing, and the series that it belongs to."""

    series: str
    contract: str | None
    session: Session
    # The feed has already chosen the front month, so whichever contract it sends is the front.
    follow: bool = False
    # Other contracts of the series are to be expected, even if none has been named yet.
    parent: bool = False


def contract_root(symbol: str, futures: bool = False) -> str | None:
    """The root of an outright contract such as ESM5. Unless the data is `futures`, it must be a known one."""
    match = _OUTRIGHT.fullmatch(symbol)
    if match and (futures or (match[1] in ROOTS and symbol not in _SHARES_THAT_LOOK_LIKE_FUTURES)):
        return match[1]
    return None


def root(name: str) -> str | None:
    """The futures root of ESM5, ES.FUT, ES.v.0, ES1!, ES=F, /ES or ES, and None for anything else."""
    if match := _MARKED.fullmatch(name):
        return match[1]
    bare = name.lstrip("/@")
    return bare if bare in ROOTS else contract_root(bare)


def words(name: str) -> list[str]:
    """The parts of a name that a file gave its series: CL and 1min for CL_1min."""
    return re.findall(r"[^-_ ,]+", name)


def root_within(name: str) -> str | None:
    """As `root`, and also the one root among the words of a name such as CL_1min, cl-5m or topstep_ZN."""
    parts = words(name)
    found = set(map(root, [*parts, *(first.upper() for first in parts[:1])])) - {None}
    return root(name) or (found.pop() if len(found) == 1 else None)


def is_continuous(symbol: str) -> bool:
    """Whether `symbol` is one of Databento's continuous symbols, such as ES.v.0."""
    return _CONTINUOUS.fullmatch(symbol) is not None


def session_of(series: str) -> Session:
    """The trading day of a series of which only the name is known."""
    return Session.FUTURES if root(series) else Session.LOCAL


def identify(
    symbol: str, futures: bool | None = None, contract: str | None = None, parent: bool = False
) -> Instrument | None:
    """The instrument that `symbol` names, or None for a futures spread.

    `futures` says whether the venue trades futures, if that is known. `contract` is what a
    continuous symbol points to for now. Shares and options are each a series of their own.
    """
    if match := _CONTINUOUS.fullmatch(symbol):
        return Instrument(match[1] if int(match[2]) == 0 else symbol, contract, Session.FUTURES, follow=True)
    if futures is False:
        return Instrument(symbol, None, Session.US_EQUITIES, follow=True)
    if series := contract_root(symbol, bool(futures)):
        return Instrument(series, symbol, Session.FUTURES, parent=parent)
    first_leg, *rest = _SPREAD_MARK.split(symbol, maxsplit=1)
    if rest and (futures or contract_root(first_leg) or (first_leg in ROOTS and " " in symbol)):
        return None
    return Instrument(symbol, None, Session.FUTURES if futures else session_of(symbol), follow=True)
