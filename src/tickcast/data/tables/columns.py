"""One table of the names that platforms and locales give to each column."""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache

from tickcast.data.frames import PRICES
from tickcast.errors import DataError

# Spelled as `key` spells them. Where a table has several names of one role, the earliest wins.
_NAMES = {
    "stamp": "datetime timestamp opentime tsevent ds localtime gmttime timeutc datetimeutc timestamputc "
    "utctime starttime begintime windowstart time unix unixtime epoch ts zeit",
    "date": "date day tradedate tradingday dtyyyymmdd yyyymmdd datum fecha data tarih 日期 日付 дата "
    "traddt week month period timeidx closetime t",
    "clock": "time zeit uhrzeit heure hora ora 时间 время",
    "series": "series uniqueid symbol ticker tckrsymb seriesid itemid instrument pair asset tscode code name",
    "contract": "contract contractname localsymbol",
    "open": "open openprice priceopen bidopen o eröffnung eröffnungskurs erster ouverture ouv apertura "
    "abertura opnpric openprc 开盘 开盘价 始値 откр",
    "high": "high highprice pricehigh bidhigh h hoch höchst plushaut haut máximo máxima massimo "
    "hghpric askhi 最高 最高价 高値 макс",
    "low": "low lowprice pricelow bidlow l tief tiefst plusbas bas mínimo mínima minimo "
    "lwpric bidlo 最低 最低价 安値 мин",
    "close": "close closeprice priceclose closelast bidclose c schluss schlusskurs zuletzt clôture "
    "dernier cierre último ultimo fechamento chiusura clspric 收盘 收盘价 終値 цена",
    "price": "last lastprice latest price tradeprice settle settlement kurs prc",
    "adjusted": "adjclose adjustedclose closeadj adjcloseprice",
    "volume": "volume vol totalvolume realvolume basevolume volumefrom v volumen 成交量 出来高 объём "
    "tottrdqty ttltrdqnty ttltradgvol totaltradedquantity "
    "size qty quantity amount lastsize tickvol tickvolume",
    "bid": "bid bidprice bestbid bestbidprice",
    "ask": "ask askprice bestask bestaskprice offer",
    "bid_size": "bidsize bidvolume bidqty bestbidqty",
    "ask_size": "asksize askvolume askqty bestaskqty",
    # Some platforms give the volume on upticks and on downticks, and no total.
    "up_volume": "upvolume upvol up",
    "down_volume": "downvolume downvol down",
}
NAMES = {role: tuple(names.split()) for role, names in _NAMES.items()}
KNOWN = frozenset(name for names in NAMES.values() for name in names)
# C and V are tickers too. Letters are a bar's columns only as a set, or in a table with nothing else.
_LETTERS = frozenset("ohlcv")
_DATE_AS_NAME = re.compile(r"(?i)\d+([-/.])\d+\1\d|\d{4}[-/ ]?[qmw]\d|\d{4}-\d\d$|[a-z]+[-_ ]?\d+$")
_BAR_WORD = re.compile(r"(.*?)(open|high|low|close|last|volume)(.*)")


@lru_cache(1 << 15)
def key(name: str) -> str:
    """A column's name without case, punctuation, a leading number or a unit in brackets.

    `<TICKVOL>`, `1. open` and `Close (USD)` become `tickvol`, `open` and `close`. A percent sign
    stays, so that `Volume %` is not the volume.
    """
    return re.sub(r"^\d+\. |(?<=\w) ?\([^%]*\)$|[^\w%]|_", "", name.strip().lower())


def find_all(columns: Iterable[str], role: str, named: Mapping[str, str] | None = None) -> list[str]:
    """The columns that may play `role`, best first. Those that are `named` for a role play that one only."""
    columns, named = list(columns), named or {}
    if role in named:
        return [named[role]]
    keys, names = {name: key(name) for name in columns if name not in named.values()}, NAMES.get(role, ())
    found = sorted((name for name in keys if keys[name] in names), key=lambda name: names.index(keys[name]))
    if any(keys[name] in _LETTERS for name in found) and not _letters_are_roles(columns):
        return [name for name in found if keys[name] not in _LETTERS]
    return found


def _letters_are_roles(columns: Sequence[str]) -> bool:
    keys = set(map(key, columns))
    return keys >= set("hlc") or (keys <= KNOWN and not set(columns) & set("OHLCV"))


def find(columns: Iterable[str], *roles: str, named: Mapping[str, str] | None = None) -> str | None:
    """The best column for the first of `roles` that has one. A role that is `named` comes first."""
    columns, ordered = list(columns), sorted(roles, key=lambda role: role not in (named or ()))
    return next((name for role in ordered for name in find_all(columns, role, named)), None)


def named_roles(columns: Sequence[str], given: Mapping[str, str], label: str) -> dict[str, str]:
    """The columns that the user has `given` for roles, and those that an affix marks, as in `PX_OPEN`."""
    named = {role: "+".join(terms(columns, name, label, role)) for role, name in given.items()}
    plain = find_all(columns, "close")
    if plain and "adjusted" not in named and key(named.get("close", "")) in NAMES["adjusted"]:
        # The other prices must be scaled to match it.
        named |= {"adjusted": named["close"], "close": plain[0]}
    return named if find(columns, "close", "price", "adjusted") else _affixed(columns) | named


def terms(columns: Sequence[str], name: str, label: str, role: str = "volume") -> list[str]:
    """The column called `name`, or for a volume those that it adds up, as in `Up+Down`."""
    parts = name.split("+") if role == "volume" and name not in columns else [name]
    return [require(columns, part, label, f", which --columns names for the {role}") for part in parts]


def _affixed(columns: Sequence[str]) -> dict[str, str]:
    """The columns of the only bar whose names have all four prices between the same prefix and suffix."""
    bars: dict[tuple[str, str], dict[str, str]] = {}
    for name in columns:
        if match := _BAR_WORD.fullmatch(key(name)):
            bars.setdefault((match[1], match[3]), {})[match[2]] = name
    for bar in bars.values():
        if last := bar.pop("last", None):
            bar.setdefault("close", last)
    whole = [bar for bar in bars.values() if bar.keys() >= set(PRICES)]
    return whole[0] if len(whole) == 1 else {}


def lookup(columns: Sequence[str], name: str) -> str | None:
    """The column that a user means by `name`: as spelled, in another letter case, or by its role."""
    if name in columns:
        return name
    alike = [column for column in columns if column.casefold() == name.casefold()]
    if len(alike) == 1:
        return alike[0]
    return find(columns, name, *(["price"] * (name == "close"))) if name in (*PRICES, "volume") else None


def require(columns: Sequence[str], name: str, label: str, hint: str = "") -> str:
    """`lookup`, raising if there is no such column."""
    if (found := lookup(columns, name)) is None:
        raise DataError(f"{label} has no column {name!r}{hint}; {listing(columns)}")
    return found


def require_list(columns: Sequence[str], names: str, label: str) -> list[str]:
    """The column called `names`, or the columns that it lists between commas."""
    parts = [names] if names in columns else names.split(",")
    return [require(columns, part.strip(), label) for part in parts]


def listing(columns: Sequence[str]) -> str:
    """The columns, for the end of a message."""
    shown = ", ".join(repr(name[:40]) for name in columns[:20])
    garbled = re.search("[\u0080-\u00ff]{3}", shown)
    advice = ". If those look wrong, give --encoding, or save the file as UTF-8" if garbled else ""
    return f"its columns are {shown}{', ...' * (len(columns) > 20)}{advice}"


def check_not_wide(names: Sequence[str], label: object) -> None:
    """Refuse a table whose columns are times, such as `2024-01`, `Jan 2024` or `d_1`."""
    dated = sum(bool(_DATE_AS_NAME.match(name)) for name in names)
    if dated > 3 and 2 * dated > len(names):
        raise DataError(
            f"{label} has a column for each time: unpivot it into a row for each series and time, "
            "as Polars' unpivot and pandas' melt do"
        )
