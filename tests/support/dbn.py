"""Generated DBN, written with Databento's own encoder."""

from compression import zstd
from datetime import date
from types import SimpleNamespace

import databento_dbn as dbn
import numpy as np
import polars as pl

from tickcast.data.options import MINUTE, parse_time

SCALE = dbn.FIXED_PRICE_SCALE
ZN_IDS = {"ZNH5": 11, "ZNM5": 22, "ZNH5-ZNM5": 33}


def header(schema, ids, stype="parent", dataset="GLBX.MDP3", start=0, **options):
    """`ids` maps each symbol to an id, or to a list of (first date, end date, id)."""
    mappings = [
        SimpleNamespace(
            raw_symbol=symbol,
            intervals=[
                SimpleNamespace(start_date=first, end_date=end, symbol=str(number))
                for first, end, number in (
                    spans if isinstance(spans, list) else [(date(2000, 1, 1), date(2100, 1, 1), spans)]
                )
            ],
        )
        for symbol, spans in ids.items()
    ]
    schema, stype = schema and dbn.Schema(schema), stype and dbn.SType(stype)
    stype_out = dbn.SType(options.pop("stype_out", "instrument_id"))
    return dbn.Metadata(dataset, start, stype, stype_out, schema, mappings=mappings, **options)


def fixed(price):
    return dbn.UNDEF_PRICE if price is None else round(price * SCALE)


def bar(number, time, price, volume=1, rtype=dbn.RType.OHLCV_1M, publisher=1):
    """`price` is one price, or open, high, low and close."""
    prices = price if isinstance(price, tuple) else (price,) * 4
    return dbn.OHLCVMsg(rtype, publisher, number, parse_time(time), *map(fixed, prices), int(volume))


def trade(number, time, price, size=1, side="B", publisher=1):
    time = parse_time(time)
    return dbn.TradeMsg(
        publisher, number, time - 999, fixed(price), size, dbn.Action.TRADE, dbn.Side(side), 0, time
    )


def mapping(number, requested, raw, time=0):
    kinds = dbn.SType.PARENT, dbn.SType.RAW_SYMBOL
    never = dbn.UNDEF_TIMESTAMP
    return dbn.SymbolMappingMsg(0, number, time, kinds[0], requested, kinds[1], raw, never, never)


def heartbeat(time):
    return dbn.SystemMsg(time, "Heartbeat", dbn.SystemCode.HEARTBEAT)


def system(time, text, code):
    return dbn.SystemMsg(time, text, getattr(dbn.SystemCode, code))


def encode(*items):
    return b"".join(map(bytes, items))


def write(path, *items):
    """Write a header and records, compressed if the name ends in .zst."""
    data = encode(*items)
    path.write_bytes(zstd.compress(data) if path.suffix == ".zst" else data)
    return path


def zn_roll(seed=0, step=15 * MINUTE):
    """ZN.FUT for the week of 24 February 2025. ZNM5 outtrades ZNH5 from Wednesday; spreads outtrade both."""
    random = np.random.default_rng(seed)
    times = pl.datetime_range(
        pl.datetime(2025, 2, 23, 23), pl.datetime(2025, 2, 28, 22), f"{step}ns", closed="left", eager=True
    )
    records, price = [], 110.0
    for time in times.filter(times.dt.hour() != 22).dt.epoch("ns"):
        before, price = price, price + random.integers(-2, 3) / 64
        prices = (before, max(before, price) + 1 / 64, min(before, price), price)
        old, new = (90, 10) if time < parse_time("2025-02-25T23:00") else (30, 70)
        records += [
            bar(ZN_IDS["ZNH5-ZNM5"], time, random.integers(-3, 4) / 128, 1000),
            bar(ZN_IDS["ZNM5"], time, tuple(p + 0.25 for p in prices), new),
            bar(ZN_IDS["ZNH5"], time, prices, old),
        ]
    return records


def parent_records(bars, roll_at=None):
    """Ids and ohlcv-1m records of a parent feed of `bars`, with a back month and a spread.

    From `roll_at` the back month trades more, so it is the front from the next trading day.
    """
    names = [f"{root}{month}" for root in sorted(set(bars["series"])) for month in ("H5", "M5")]
    ids = {name: i + 1 for i, name in enumerate([*names, "ESH5-ESM5"])}
    records = []
    columns = ("series", pl.col("time").dt.epoch("ns"), "open", "high", "low", "close", "volume")
    for series, time, *prices, volume in bars.sort("time", "series").select(columns).iter_rows():
        behind = 2 * volume + 1 if roll_at and time >= parse_time(roll_at) else volume // 4
        records.append(bar(ids[f"{series}M5"], time, tuple(price + 50 for price in prices), behind))
        records.append(bar(ids[f"{series}H5"], time, tuple(prices), volume))
        if time % (7 * MINUTE) == 0:
            records.append(bar(ids["ESH5-ESM5"], time, 50.0, 99_999))
    return ids, records


def as_trades(records):
    """Four trades for each ohlcv-1m record, the middle two with one stamp, in time order."""
    trades = []
    for record in records:
        prices = record.pretty_open, record.pretty_high, record.pretty_low, record.pretty_close
        for offset, price, side in zip((1, 20, 20, 59), prices, "BBAN", strict=True):
            time = record.ts_event + offset * MINUTE // 60
            trades.append(trade(record.instrument_id, time, price, record.volume // 4 + 1, side))
    return sorted(trades, key=lambda record: record.ts_recv)
