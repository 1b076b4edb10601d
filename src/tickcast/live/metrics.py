"""A stream's health over HTTP, for Prometheus."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from tickcast.errors import ConfigError, missing_extra
from tickcast.live.health import StreamHealth
from tickcast.live.messages import log

LOOPBACK = "127.0.0.1"
_GAUGES = {
    "outcomes": "How many recent outcomes the rates are over.",
    "coverage": "The share of them inside the band nearest to 90%.",
    "promised_coverage": "That band's nominal coverage.",
    "below": "The share of them below the lowest quantile.",
    "promised_below": "That quantile's level.",
    "above": "The share of them above the highest quantile.",
    "promised_above": "One less that quantile's level.",
    "loss_ratio": "Pinball loss over that of the plain volatility scale.",
}
_COUNTERS = {
    "rows": "Rows taken.",
    "doubted": "Rows that the guard doubted.",
    "missed": "Scheduled bars that never came.",
    "alarms": "Calibration alarms raised.",
}
_TALLY = {
    "served": "Bars or events served.",
    "replayed": "Records skipped as replays.",
    "rejected": "Records or lines rejected.",
}


@contextmanager
def serve_metrics(address: str, health: Callable[[], StreamHealth]) -> Iterator[int]:
    """Serve at PORT or HOST:PORT, from a thread of its own. Yields the port, since 0 takes any free one."""
    try:
        from prometheus_client import CollectorRegistry, ProcessCollector, start_http_server
    except ImportError as error:
        raise ConfigError(missing_extra("--metrics", "metrics")) from error
    host, _, port = address.rpartition(":")
    if not (port.isdecimal() and int(port) < 1 << 16):
        raise ConfigError(f"--metrics must be PORT or HOST:PORT, not {address!r}")
    registry = CollectorRegistry()
    registry.register(_Collector(health))
    ProcessCollector(registry=registry)
    try:
        server, _ = start_http_server(int(port), host.strip("[]") or LOOPBACK, registry)
    except OSError as error:
        raise ConfigError(f"cannot serve metrics at {address}: {error.strerror}") from None
    log.info("serving metrics at http://%s:%d/metrics", host or LOOPBACK, server.server_port)
    try:
        yield server.server_port
    finally:
        server.shutdown()
        server.server_close()


class _Collector:
    def __init__(self, health: Callable[[], StreamHealth]) -> None:
        self._health = health

    def collect(self) -> Iterator[Any]:
        from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, InfoMetricFamily

        health = self._health()
        yield InfoMetricFamily("tickcast_model", "The model that is serving.", {"model": health.model})
        for name, text in _TALLY.items():
            yield CounterMetricFamily(f"tickcast_{name}", text, getattr(health.tally, name))
        for name, text in (_GAUGES | {"alarm": "1 while the band is too narrow or too wide."}).items():
            gauge = GaugeMetricFamily(f"tickcast_{name}", text, labels=["series", "target"])
            for own in health.series:
                value = bool(own.alarm) if name == "alarm" else getattr(own, name)
                gauge.add_metric([own.series, own.target], value)
            yield gauge
        for name, text in _COUNTERS.items():
            counter = CounterMetricFamily(f"tickcast_{name}", text, labels=["series"])
            for series, total in {own.series: getattr(own, name) for own in health.series}.items():
                counter.add_metric([series], total)
            yield counter
        for name, seconds in (("p50", health.latency_p50), ("p99", health.latency_p99)):
            if seconds is not None:
                yield GaugeMetricFamily(f"tickcast_latency_{name}_seconds", "To compute a forecast.", seconds)
