"""One table of the names that platforms and locales give to each column."""

import re
from collections.abc import Iterable, Sequence

from tickcast.data.frames import PRICES
from tickcast.errors import DataError

# Spelled as `key` spells them. Where a table has several names of one role, the earliest wins.
_NAMES = {
    "stamp": "datetime timestamp opentime tsevent ds localtime gmttime timeutc datetimeutc timestamputc "
    "utctime starttime begintime windowstart time unix unixtime epoch ts zeit",
    "date": "date day tradedate tradingday dtyyyymmdd yyyymmdd datum fecha data tarih 日期 日付 дата "
    "week month period timeidx closetime t",
    "clock": "time zeit uhrzeit heure hora ora 时间 время",
    "series": "series uniqueid symbol ticker seriesid itemid instrument pair asset tscode code name",
    "contract": "contract contractname localsymbol",
    "open": "open openprice priceopen bidopen o eröffnung eröffnungskurs erster ouverture ouv apertura "
    "abertura 开盘 开盘价 始値 откр",
    "high": "high highprice pricehigh bidhigh h hoch höchst plushaut haut máximo máxima massimo "
    "最高 最高价 高値 макс",
    "low": "low lowprice pricelow bidlow l tief tiefst plusbas bas mínimo mínima minimo 最低 最低价 安値 мин",
    "close": "close closeprice priceclose closelast bidclose c schluss schlusskurs zuletzt clôture "
    "dernier cierre último ultimo fechamento chiusura 收盘 收盘价 終値 цена",
    "price": "last lastprice latest price tradeprice settle settlement kurs",
    "adjusted": "adjclose adjustedclose closeadj adjcloseprice",
    "volume": "volume vol totalvolume realvolume basevolume volumefrom v volumen 成交量 出来高 объём "
    "size qty quantity amount lastsize tickvol tickvolume",
    "bid": "bid bidprice bestbid bestbidprice",
    "ask": "ask askprice bestask bestaskprice offer",
    "bid_size": "bidsize bidvolume bidqty bestbidqty",
    "ask_size": "asksize askvolume askqty bestaskqty",
}
NAMES = {role: tuple(names.split()) for role, names in _NAMES.items()}
KNOWN = frozenset(name for names in NAMES.values() for name in names)


def key(name: str) -> str:
    """A column's name without case, punctuation, a leading number or a unit in brackets.

    `<TICKVOL>`, `1. open` and `Close (USD)` become `tickvol`, `open` and `close`. A percent sign
    stays, so that `Volume %` is not the volume.
    """
    return re.sub(r"^\d+\. |(?<=\w) ?\([^%]*\)$|[^\w%]|_", "", name.strip().lower())


def find_all(columns: Iterable[str], role: str) -> list[str]:
    """The columns that may play `role`, best first."""
    names = NAMES[role]
    return sorted((name for name in columns if key(name) in names), key=lambda name: names.index(key(name)))


def find(columns: Iterable[str], *roles: str) -> str | None:
    """The best column for the first of `roles` that has one."""
    columns = list(columns)
    return next((name for role in roles for name in find_all(columns, role)), None)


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
    return f"its columns are {shown}{', ...' * (len(columns) > 20)}"
