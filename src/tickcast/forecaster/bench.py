"""How fast a model runs on this machine, through the calls that users make."""

import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import cycle, pairwise
from typing import Any

import numpy as np
import polars as pl

from tickcast.config import TFTConfig
from tickcast.data.options import DAY
from tickcast.data.ticks.events import SIDE
from tickcast.engine.cpu import cpu_path
from tickcast.engine.network import QuantizedTemporalFusionTransformer
from tickcast.engine.threads import get_num_threads
from tickcast.features.columns import Real
from tickcast.serving.monitored import MonitoredSeries
from tickcast.serving.pipeline import Pipeline

SECONDS = 0.3  # for each figure
_BARS, _TICKS = 5000, 50_000
_SPAN = 20 * 365 * DAY  # of made-up bars at most, which keeps monthly stamps within range
_VALUES = 1 << 22  # made-up numbers in one call at most


@dataclass(frozen=True)
class Latency:
    """Microseconds per call."""

    p50: float
    p99: float

    @classmethod
    def of(cls, nanoseconds: list[int]) -> Latency:
        """The percentiles of some call times."""
        p50, p99 = np.percentile(nanoseconds, [50, 99]) / 1e3
        return cls(float(p50), float(p99))


@dataclass(frozen=True)
class Speed:
    """What `measure` found."""

    cpu_path: str
    threads: int
    push: Latency  # a bar or a tick to quantiles in the target's units, with features and calibration
    step: Latency  # the network's share of that
    window: Latency  # the network on `lookback` rows, with no state
    throughput: float  # forecasts a second along a series


def time_calls(call: Callable[..., Any], feed: Iterable[tuple[Any, ...]], seconds: float) -> list[int]:
    """Nanoseconds of `call(*arguments)` for each of `feed`, until `seconds` have passed."""
    clock, spent = time.perf_counter_ns, []
    stop = clock() + int(seconds * 1e9)
    for arguments in feed:
        start = clock()
        call(*arguments)
        end = clock()
        spent.append(end - start)
        if end >= stop:
            break
    return spent


def measure(pipeline: Pipeline, seconds: float = SECONDS) -> Speed:
    """Time a model on made-up inputs that change from call to call."""
    network, config = pipeline.network, pipeline.network.config
    windows = zip(*(x[:, None] for x in _inputs(config, 4, (config.lookback,), ())), strict=True)
    row_size = config.num_historical_features + config.prediction_horizon * config.num_known_features
    rows = min(max(_VALUES // row_size, 16), 4096)
    series = _latency(network.forward_sequence, cycle([_inputs(config, 1, (rows,), (rows,))]), seconds)
    return Speed(
        cpu_path(),
        get_num_threads(),
        (_push_latency if pipeline.interval else tick_latency)(pipeline, seconds),
        step_latency(network, seconds),
        _latency(network.forward, cycle(windows), seconds),
        rows * 1e6 / series.p50,
    )


def step_latency(network: QuantizedTemporalFusionTransformer, seconds: float = SECONDS) -> Latency:
    """The time of `stream().step`, once attention has its full lookback."""
    static, rows, future = _inputs(network.config, 16, (), ())
    feed = cycle(zip(rows, future, strict=True))
    return _latency(network.stream(static[0]).step, feed, seconds, network.config.lookback)


def _latency(call: Callable[..., Any], feed: Iterator[Any], seconds: float, warm_up: int = 1) -> Latency:
    for _ in range(warm_up):
        call(*next(feed))
    return Latency.of(time_calls(call, feed, seconds))


def _inputs(
    config: TFTConfig, batch: int, rows: tuple[int, ...], origins: tuple[int, ...]
) -> tuple[Any, ...]:
    """Random static, historical and future inputs. Categorical columns hold the unknown code."""
    rng, arrays = np.random.default_rng(0), []
    for kind, shape in (
        ("static", ()),
        ("historical", rows),
        ("known", (*origins, config.prediction_horizon)),
    ):
        width = getattr(config, f"num_{kind}_features")
        arrays.append(x := rng.standard_normal((batch, *shape, width), dtype=np.float32))
        x[..., width - len(getattr(config, f"{kind}_categories")) :] = 0
    return tuple(arrays)


def tick_latency(pipeline: Pipeline, seconds: float = SECONDS) -> Latency:
    """The time of `push_tick`, on a generated order book."""
    from tickcast.data.ticks.generate import generate_events

    events = (
        (pipeline.series[0], time, *values[:SIDE], int(values[SIDE]))
        for chunk in generate_events(_TICKS)
        for time, values in zip(chunk.time.tolist(), chunk.values.tolist(), strict=True)
    )
    return _latency(
        MonitoredSeries(replace(pipeline, until=0)).push_tick, iter(list(events)), seconds, _TICKS // 10
    )


def _push_latency(pipeline: Pipeline, seconds: float) -> Latency:
    """On a random walk along the model's own schedule, with any extra input at a typical value."""
    columns, series, lookback = (
        pipeline.featurizer.columns,
        pipeline.series[0],
        pipeline.network.config.lookback,
    )
    given = (*columns.static.columns, *columns.observed.columns, *columns.known.columns)
    typical = {column.name: column.typical if isinstance(column, Real) else None for column in given}
    ends = pl.Series("time", [pipeline.until, np.iinfo(np.int64).max])
    rehearsal, stream = (MonitoredSeries(replace(pipeline, needs_known=False)) for _ in range(2))
    for each in (rehearsal, stream):
        each.expect(ends.to_frame().with_columns(**{name: pl.lit(value) for name, value in typical.items()}))

    # The rehearsal finds each bar's stamp, so that nothing else runs between the timed calls.
    count = lookback + min(_BARS, max(_SPAN // pipeline.interval, 1))
    prices = np.round(5000 * np.exp(np.cumsum(np.random.default_rng(0).normal(0, 3e-4, count + 1)))).tolist()
    bars, stamp, market = [], pipeline.until, pipeline.featurizer.kind.market
    for first, last in pairwise(prices):
        values = first, max(first, last) + 1, min(first, last) - 1, last, 100.0
        bars.append((series, stamp, *(values if market else [last])))
        rehearsal.push_values(series, stamp, bars[-1][2:], None, typical)
        stamp = int(rehearsal.times(series)[0])
    push: Any = stream.push if market else stream.push_value
    return _latency(partial(push, inputs=typical) if typical else push, iter(bars), seconds, lookback)
