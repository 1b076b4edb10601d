"""Databento's real client against the mock gateway, in this process."""

import time
from threading import Event, Timer

import databento.live.session
import databento_dbn as dbn
import pytest

from support.dbn import bar, mapping
from support.gateway import KEY, LIMIT_REACHED, Gateway, Silent
from tickcast.errors import DataError
from tickcast.live import gateway

NAME, LAST = mapping(1, "ES.FUT", "ESH5"), bar(1, "2025-01-27T15:00", 6000)
UNKNOWN = dbn.ErrorMsg(0, "Failed to resolve symbol: EZ.FUT", code=dbn.ErrorCode.SYMBOL_RESOLUTION_FAILED)


@pytest.fixture(autouse=True)
def _quick(monkeypatch):
    monkeypatch.setenv("DATABENTO_API_KEY", KEY)
    monkeypatch.setattr(gateway, "FIRST_RETRY_SECONDS", 0)


def reaches_the_last_bar(mock, symbols=("ES.FUT",)):
    stop, received = Event(), []

    def send(data):
        received.append(data)
        if data == bytes(LAST):
            stop.set()

    watchdog = Timer(60, stop.set)
    watchdog.start()
    try:
        gateway.relay(
            gateway.Subscription("GLBX.MDP3", "ohlcv-1m", symbols, mock.address), lambda: None, send, stop
        )
    finally:
        watchdog.cancel()
    return bytes(LAST) in received


def test_the_clients_own_timeout_leaves_no_socket_open(monkeypatch, caplog):
    monkeypatch.setattr(databento.live.session, "CLIENT_TIMEOUT_MARGIN_SECONDS", -gateway.HEARTBEAT_SECONDS)

    def trickle():  # the client's monitor may not start until a later record wakes its loop
        while True:
            yield NAME
            time.sleep(0.05)

    with Gateway(trickle(), [NAME, LAST]) as mock:
        assert reaches_the_last_bar(mock)
    assert "Gateway timeout" in caplog.text
    assert mock.refused == 0


def test_a_gateway_that_sends_no_record_is_dropped(monkeypatch, caplog):
    monkeypatch.setattr(gateway, "SILENCE_SECONDS", 1)
    with Gateway(Silent(), [NAME, LAST]) as mock:
        assert reaches_the_last_bar(mock)
    assert "nothing came" in caplog.text
    assert mock.refused == 0


def test_the_connection_limit_is_waited_out(caplog):
    with Gateway(LIMIT_REACHED, [NAME], LIMIT_REACHED, [NAME, LAST]) as mock:
        assert reaches_the_last_bar(mock)
    assert f"({LIMIT_REACHED}); trying again" in caplog.text


def test_a_mistyped_symbol_ends_the_stream_though_the_gateway_stays_open():
    with Gateway([NAME, UNKNOWN]) as mock, pytest.raises(DataError, match=r"resolve symbol: EZ\.FUT"):
        reaches_the_last_bar(mock, ["ES.FUT", "EZ.FUT"])


def test_a_symbol_that_expires_later_does_not_stop_the_others():
    with Gateway([NAME], [UNKNOWN, NAME], [UNKNOWN, NAME, LAST]) as mock:
        assert reaches_the_last_bar(mock, ["ES.FUT", "EZ.FUT"])
