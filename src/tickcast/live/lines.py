"""JSON lines: bars or quotes in, forecasts out."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime
from decimal import Decimal
from functools import lru_cache
from math import nan
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import orjson

from tickcast.data.frames import PRICES
from tickcast.data.options import DAY, MAX_TIME, SECOND, ReadOptions, is_step, parse_time
from tickcast.errors import RejectedBar
from tickcast.live.messages import Bar, Update
from tickcast.serving.pipeline import Pipeline

MAX_LINE_BYTES = 1 << 20
# Epoch stamps are in seconds, ms, µs or ns, whichever puts them before the year 5000.
_EPOCH_LIMIT = 10**11
_DUMP = orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_NAIVE_UTC | orjson.OPT_UTC_Z | orjson.OPT_APPEND_NEWLINE
_NANOSECONDS = re.compile(r"[.,]\d{6}(\d{1,3})")
_SIDES = {"b": 1, "buy": 1, "a": -1, "s": -1, "sell": -1, "n": 0, "": 0}
_STAMP = np.dtype("datetime64[ns]")


def format_update(update: Update) -> bytes:
    """One line of output, with times in ISO 8601 and every float written so that it reads back exactly."""
    origin, known_at, times = _stamps(update)
    line = {
        "series": update.series,
        "contract": update.contract,
        "origin": origin,
        "known_at": known_at,
        "status": update.status,
        "times": times,
        "levels": update.levels,
        "quantiles": update.quantiles,
        "suspect": update.suspect,
        "model": update.model,
    }
    if update.mean is not None:
        line |= {"mean": update.mean, "p_down": update.p_down, "p_up": update.p_up}
    return orjson.dumps(line | update.risk if update.risk else line, option=_DUMP)


def _stamps(update: Update) -> tuple[Any, Any, Any]:
    origin, known_at, times = update.origin, update.known_at, update.times
    if is_step(origin):
        return origin, known_at, times
    if origin % 1000:  # orjson would cut the nanoseconds off
        text = _precise(origin)
        return text, text if known_at == origin else _precise(known_at), list(map(_precise, times.tolist()))
    return np.datetime64(origin, "ns"), np.datetime64(known_at, "ns"), times.view(_STAMP)


def _precise(time: int) -> str:
    return f"{_second(time // SECOND)}.{time % SECOND:09}Z"


@lru_cache(maxsize=256)
def _second(second: int) -> str:
    return str(np.datetime64(second, "s"))


class LineSplitter:
    """Cuts bytes into lines. Of a line past the limit it keeps only enough to refuse it."""

    def __init__(self) -> None:
        self._partial = b""

    def feed(self, data: bytes) -> Iterator[bytes]:
        """The lines that `data` completes, blank ones aside."""
        *lines, partial = (self._partial + data).split(b"\n")
        self._partial = partial[: MAX_LINE_BYTES + 1]
        return filter(bytes.strip, lines)

    def is_whole(self) -> bool:
        """Whether the bytes so far end with a line."""
        return not self._partial

    def finish(self) -> Iterator[bytes]:
        """The last line, if no newline ended it."""
        return self.feed(b"\n")


class BarParser:
    """Reads one JSON object as a row of this model: a bar, a quote, or a panel's value."""

    def __init__(self, options: ReadOptions, pipeline: Pipeline) -> None:
        self._zone = ZoneInfo(options.tz) if options.tz else UTC
        self._daily, self._dated = pipeline.interval >= DAY, pipeline.dated
        self._early = pipeline.interval if options.stamps == "close" and not self._daily else 0
        self._panel = not pipeline.featurizer.kind.market
        self._ticks = not pipeline.interval
        self._only_series = pipeline.series[0] if len(pipeline.series) == 1 else None
        self._time_keys = ("time", options.time, "ds", "time_idx")
        self._series_keys = ("series", options.series, "unique_id")
        self._series_parts = (options.series or "").split(",")
        self._value_keys = ("value", "y", *(pipeline.targets if len(pipeline.targets) == 1 else ()))

    def parse(self, line: bytes) -> Bar:
        """The bar on `line`, whose keys are also its inputs. Raises `RejectedBar` if there is none."""
        if len(line) > MAX_LINE_BYTES:
            raise RejectedBar(f"it is over the limit of {MAX_LINE_BYTES:,} bytes")
        try:
            fields = orjson.loads(line)
        except orjson.JSONDecodeError as error:
            hint = ", which has no NaN or Infinity" if b"NaN" in line or b"Infinity" in line else ""
            raise RejectedBar(f"it is not valid JSON{hint}: {error.msg}") from None
        if not isinstance(fields, dict):
            raise RejectedBar("it is not a JSON object")
        if len(self._series_parts) > 1 and all(part in fields for part in self._series_parts):
            fields.setdefault("series", "/".join(str(fields[part]) for part in self._series_parts))
        series = _take(fields, self._series_keys, self._only_series)
        contract = fields.get("contract")
        if type(series) not in (str, int) or not isinstance(contract, str | None):
            raise RejectedBar("its series or contract is missing or is not text")
        time = self._time(_take(fields, self._time_keys)) - self._early
        if self._panel:
            values: tuple[float, ...] = (_number("value", _take(fields, self._value_keys, ...), nan),)
        elif self._ticks:
            values = _event(fields)
        else:
            prices = [_number(name, fields.get(name, ...)) for name in PRICES]
            values = (*prices, _number("volume", fields.get("volume", ...), nan))
        return Bar(str(series), time, values, contract, fields)

    def _time(self, stamp: Any) -> int:
        if type(stamp) is str and stamp.isdecimal() and 8 < len(stamp) < 20:  # JavaScript cannot hold ns
            stamp = int(stamp)
        if not self._dated:
            if type(stamp) is not int or not is_step(stamp):
                raise RejectedBar(f"its time {stamp!r:.60} is not a step number")
            return stamp
        if type(stamp) in (int, float):
            unit = next((u for u in (SECOND, 10**6, 10**3) if abs(stamp) * u < _EPOCH_LIMIT * SECOND), 1)
            time = stamp * unit if type(stamp) is int else int(Decimal(repr(stamp)) * unit)
            if abs(time) <= MAX_TIME:
                return time
        try:
            moment = datetime.fromisoformat(stamp)
            if self._daily:
                # A local midnight may be written in UTC, on the day before.
                local = moment.astimezone(self._zone) if moment.tzinfo else moment
                return parse_time((moment if local.hour or local.minute else local).date())
            if moment.tzinfo is None:
                moment = moment.replace(tzinfo=self._zone)
                if moment.utcoffset() != moment.replace(fold=1).utcoffset():
                    raise RejectedBar(f"its time {stamp} falls where the clocks change: give its UTC offset")
            return parse_time(moment) + _nanoseconds(stamp)
        except RejectedBar:
            raise
        except ValueError, TypeError:
            raise RejectedBar(f"its time {stamp!r:.60} is neither ISO 8601 nor an epoch stamp") from None


def _nanoseconds(stamp: str) -> int:
    """What lies beyond the microseconds, which are all that a `datetime` holds."""
    return int(digits[1].ljust(3, "0")) if (digits := _NANOSECONDS.search(stamp)) else 0


def _event(fields: dict[str, Any]) -> tuple[float, ...]:
    """A side that is empty has a null price. An event that is no trade needs no price, size or side."""
    bid, ask = (_number(name, fields.get(name, ...), nan) for name in ("bid", "ask"))
    bid_size, ask_size = (_number(name, fields.get(name, ...), 0.0) for name in ("bid_size", "ask_size"))
    quote = bid, ask, bid_size if bid == bid else 0.0, ask_size if ask == ask else 0.0
    if fields.get("price") is None:
        return *quote, nan, 0.0, 0.0
    side = fields.get("side")
    side = _number("side", _SIDES.get(side.lower(), side) if isinstance(side, str) else side, 0.0)
    size = _number("size", fields.get("size"), 0.0)
    return *quote, _number("price", fields["price"]), size, float((side > 0) - (side < 0))


def _take(fields: dict[str, Any], keys: tuple[str | None, ...], default: Any = None) -> Any:
    for key in keys:
        if key in fields:
            return fields[key]
    return default


def _number(name: str, value: Any, null: float | None = None) -> float:
    """`value` as a float. It is `...` if the key was absent, and JSON's null stands for `null`, if given."""
    if type(value) in (float, int):
        return float(value)
    if value is None and null is not None:
        return null
    raise RejectedBar(f"it has no {name}" if value is ... else f"its {name} is {value!r:.60}, not a number")
