"""A subscription to Databento's live gateway that outlasts disconnections.

The client's own reconnection subscribes again with no replay, which would lose the records of the
gap. Each connection here is a new client that asks for a replay from the stream's open bars.
"""

import io
import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from math import inf
from threading import Event
from typing import Any

from databento_dbn import ErrorCode, ErrorMsg

from tickcast.data.options import HOUR, MINUTE
from tickcast.data.symbols import is_continuous
from tickcast.errors import ConfigError, DataError, missing_extra
from tickcast.live.messages import log

KEY_VARIABLE = "DATABENTO_API_KEY"
HEARTBEAT_SECONDS = 5  # the least that the gateway allows; it bounds the wait for a quiet market's last bar
SILENCE_SECONDS = 15  # the client's own limit does not start until it has had a record
POLL_SECONDS = 0.1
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
    """Passes on the DBN that the client would write to a file. `heard` is when it last did."""

    def __init__(self, send: Callable[[bytes], None]) -> None:
        self._send, self.heard = send, inf

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self.heard = inf  # waiting for a slow reader is no silence of the gateway's
        try:
            self._send(data)
        finally:
            self.heard = time.monotonic()
        return len(data)


@dataclass
class _Errors:
    """What the gateway complains of in one session. `unresolved` symbols are enough to end it."""

    unresolved: int
    messages: list[ErrorMsg] = field(default_factory=list)

    def note(self, record: Any) -> None:
        if isinstance(record, ErrorMsg):
            self.messages.append(record)

    def having(self, *codes: Any) -> list[str]:
        return [message.err for message in self.messages if message.code in codes]

    @property
    def hopeless(self) -> list[str]:
        """The errors after which the session is of no use. The gateway may leave it open."""
        symbols = self.having(ErrorCode.SYMBOL_RESOLUTION_FAILED)
        return self.having(*_HOPELESS) + (symbols if len(symbols) >= self.unresolved else [])


def relay(
    subscription: Subscription,
    resume_time: Callable[[], int | None],
    send: Callable[[bytes], None],
    stop: Event,
) -> None:
    """Send each connection's DBN stream on until `stop`. Raises if trying again cannot help."""
    delay, reached, subscribed, start_refused = FIRST_RETRY_SECONDS, False, False, False
    while not stop.is_set():
        client, stream, began = subscription.client(), _Relay(send), time.monotonic()
        # At first an unknown symbol is a typo. Later it has expired, which must not stop the others.
        errors = _Errors(len(subscription.symbols) if subscribed else 1)
        client.add_stream(stream)
        client.add_callback(errors.note)
        start = ALL_AVAILABLE if start_refused else replay_start(resume_time(), time.time_ns())
        cause = _subscribe(client, subscription, start) or _run(client, stream, errors, stop)
        if isinstance(cause, ConnectionError) and not reached:
            raise DataError(f"cannot reach the gateway: {cause}")
        reached, subscribed = True, subscribed or bool(client.symbology_map)
        start_refused = start != ALL_AVAILABLE and bool(errors.having(*_START_REFUSED))
        if errors.hopeless and not start_refused:
            raise DataError(f"the gateway refused the subscription: {'; '.join(errors.hopeless)}")
        if time.monotonic() - began > LONGEST_RETRY_SECONDS:
            delay = FIRST_RETRY_SECONDS
        if not stop.is_set():
            log.warning("the connection ended (%s); trying again in %d s", cause, delay)
        stop.wait(delay)
        delay = min(2 * delay, LONGEST_RETRY_SECONDS)


def _subscribe(client: Any, subscription: Subscription, start: int) -> Exception | None:
    """Connect and subscribe, or give a reason that may pass: a `ConnectionError` if nothing answered."""
    from databento import BentoError

    try:
        for stype in dict.fromkeys(map(symbol_type, subscription.symbols)):
            symbols = [symbol for symbol in subscription.symbols if symbol_type(symbol) == stype]
            client.subscribe(subscription.dataset, subscription.schema, symbols, stype, start)
    except ValueError as error:
        client.terminate()
        raise ConfigError(f"cannot subscribe: {error}") from None
    except BentoError as error:
        # The client has one error type, and a refused login has no code: only the words tell them apart.
        if str(error).startswith(("Connection to", "Authentication with")):
            return ConnectionError(error)
        if "connection limit" in str(error):
            return error
        raise ConfigError(f"the gateway refused the key in {KEY_VARIABLE}: {error}") from None
    log.info("subscribed to %s %s", subscription.schema, " ".join(subscription.symbols))
    return None


def _run(client: Any, stream: _Relay, errors: _Errors, stop: Event) -> Exception | str:
    """Run a session until it ends, falls silent or is hopeless. Close its socket, and give the reason."""
    from databento import BentoError

    stream.heard, cause = time.monotonic(), "closed by the gateway"
    with suppress(ValueError):  # the gateway has closed already, and the last call says why
        client.start()
    while client.is_connected() and not errors.hopeless and not stop.wait(POLL_SECONDS):
        if time.monotonic() - stream.heard > SILENCE_SECONDS:
            cause = f"nothing came for {SILENCE_SECONDS} s"
            break
    # After its own timeout the client counts as stopped, and `client.stop` would leave the socket open.
    client._session.stop()
    try:
        client.block_for_close(SILENCE_SECONDS)
    except BentoError as error:
        return error
    return cause
