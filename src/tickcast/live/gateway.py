"""A subscription to Databento's live gateway that outlasts disconnections.

The client's own reconnection subscribes again with no replay, which would lose the records of the
gap. Each connection here is a new client that asks for a replay from the stream's open bars.
"""

import io
import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from threading import Event
from typing import Any

from databento_dbn import ErrorCode, ErrorMsg

from tickcast.data.options import HOUR, MINUTE
from tickcast.data.symbols import is_continuous
from tickcast.errors import ConfigError, DataError, missing_extra
from tickcast.live.messages import log

KEY_VARIABLE = "DATABENTO_API_KEY"
HEARTBEAT_SECONDS = 5  # the least that the gateway allows; it bounds the wait for a quiet market's last bar
FIRST_RETRY_SECONDS, LONGEST_RETRY_SECONDS = 1, 30
REPLAY_WINDOW = 23 * HOUR  # the gateway keeps 24
ALL_AVAILABLE = 0
# A replay is filtered on the exchange's stamp, which is a little before the one that bars go by.
REPLAY_MARGIN = MINUTE
_HOPELESS = (ErrorCode.AUTH_FAILED, ErrorCode.API_KEY_DEACTIVATED, ErrorCode.INVALID_SUBSCRIPTION)
_START_REFUSED = (ErrorCode.INVALID_SUBSCRIPTION, ErrorCode.REPLAY_DATA_AGED_OUT)


@dataclass(frozen=True)
class Subscription:
    """What to ask of the gateway. `gateway` is HOST or HOST:PORT, and by default the dataset's own."""

    dataset: str
    schema: str
    symbols: Sequence[str]
    gateway: str | None = None

    def __post_init__(self) -> None:
        if not self.symbols:
            raise ConfigError("--live takes a dataset and symbols, as in --live GLBX.MDP3 ES.FUT")
        if not os.environ.get(KEY_VARIABLE, "").strip():
            raise ConfigError(f"--live needs a Databento key in the environment variable {KEY_VARIABLE}")

    def client(self) -> Any:
        """A client that has not yet connected. It takes the key from the environment itself."""
        try:
            from databento import Live
        except ImportError as error:
            raise ConfigError(missing_extra("--live", "live")) from error
        address: dict[str, Any] = {}
        if self.gateway is not None:
            host, _, port = self.gateway.partition(":")
            if not host or (port and not (port.isdecimal() and 0 < int(port) < 1 << 16)):
                raise ConfigError(f"--gateway must be HOST or HOST:PORT, not {self.gateway!r}")
            address = {"gateway": host} | ({"port": int(port)} if port else {})
        # Skipped records would make wrong bars, so a slow reader is warned instead.
        return Live(heartbeat_interval_s=HEARTBEAT_SECONDS, slow_reader_behavior="warn", **address)


def symbol_type(symbol: str) -> str:
    """How Databento should read `symbol`."""
    if is_continuous(symbol):
        return "continuous"
    return "parent" if symbol.endswith((".FUT", ".OPT")) else "raw_symbol"


def replay_start(resume_time: int | None, now: int) -> int:
    """Where a replay must start to repeat everything from `resume_time` that the gateway still has."""
    if resume_time is None or not now - REPLAY_WINDOW < resume_time <= now:
        return ALL_AVAILABLE
    return resume_time - REPLAY_MARGIN


class _Relay(io.RawIOBase):
    """Passes on the DBN that the client would write to a file."""

    def __init__(self, send: Callable[[bytes], None]) -> None:
        self._send = send

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self._send(data)
        return len(data)


def relay(
    subscription: Subscription,
    resume_time: Callable[[], int | None],
    send: Callable[[bytes], None],
    stop: Event,
) -> None:
    """Send each connection's DBN stream on until `stop`. Raises if trying again cannot help."""
    delay, connected, start_refused = FIRST_RETRY_SECONDS, False, False
    while not stop.is_set():
        client, errors, began = subscription.client(), list[ErrorMsg](), time.monotonic()
        start = ALL_AVAILABLE if start_refused else replay_start(resume_time(), time.time_ns())
        cause = _session(client, subscription, start, send, errors)
        if isinstance(cause, ConnectionError) and not connected:
            raise DataError(f"cannot reach the gateway: {cause}")
        connected = True
        start_refused = start != ALL_AVAILABLE and any(error.code in _START_REFUSED for error in errors)
        if not start_refused and (hopeless := [error.err for error in errors if error.code in _HOPELESS]):
            raise DataError(f"the gateway ended the session: {'; '.join(hopeless)}")
        if time.monotonic() - began > LONGEST_RETRY_SECONDS:
            delay = FIRST_RETRY_SECONDS
        log.warning("the connection ended (%s); trying again in %d s", cause, delay)
        stop.wait(delay)
        delay = min(2 * delay, LONGEST_RETRY_SECONDS)


def _session(
    client: Any, subscription: Subscription, start: int, send: Callable[[bytes], None], errors: list[ErrorMsg]
) -> Exception | str:
    """Run one connection to its end, and give the reason: a `ConnectionError` if it never opened."""
    from databento import BentoError

    client.add_stream(_Relay(send))
    client.add_callback(lambda record: errors.append(record) if isinstance(record, ErrorMsg) else None)
    try:
        for stype in dict.fromkeys(map(symbol_type, subscription.symbols)):
            symbols = [symbol for symbol in subscription.symbols if symbol_type(symbol) == stype]
            client.subscribe(subscription.dataset, subscription.schema, symbols, stype, start)
    except ValueError as error:
        raise ConfigError(f"cannot subscribe: {error}") from None
    except BentoError as error:
        # The client has one error type, and only its own two messages stand for a network fault.
        if str(error).startswith(("Connection to", "Authentication with")):
            return ConnectionError(error)
        raise ConfigError(f"the gateway refused the key in {KEY_VARIABLE}: {error}") from None
    log.info("subscribed to %s %s", subscription.schema, " ".join(subscription.symbols))
    try:
        with suppress(ValueError):  # the gateway has closed already, and the next call says why
            client.start()
        client.block_for_close()
    except BentoError as error:
        return error
    return "closed by the gateway"
