"""How a stream is doing: its recent coverage and loss, its doubts and gaps, and its speed."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from math import nan

import numpy as np
import polars as pl

from tickcast.live.messages import Tally, short
from tickcast.serving.health import FAILURES, LOSS, OUTCOME, OVER, UNDER, Monitor
from tickcast.serving.monitored import MonitoredSeries

_FEWEST_FOR_LOSS = 100  # with fewer outcomes, a baseline that is fitted on them is far too good


@dataclass(frozen=True)
class SeriesHealth:
    """One target of one series. Rates are over its last `outcomes`, and NaN with too few.

    `coverage` is that of the band nearest to 90%, edges included. `below` and `above` are breaches of the
    outermost quantiles. `loss_ratio` is pinball loss over that of the model's plain volatility scale times
    the best fixed quantiles in hindsight. The counts are since the stream began, without its history.
    """

    series: str
    target: str
    alarm: str | None  # "too narrow" or "too wide", while the band fails
    outcomes: int
    coverage: float
    promised_coverage: float
    below: float
    promised_below: float
    above: float
    promised_above: float
    loss_ratio: float
    rows: int
    doubted: int
    missed: int
    alarms: int

    def __str__(self) -> str:
        counts = f"{self.rows:,} rows, {self.doubted:,} doubted, {self.missed:,} missed"
        if not self.outcomes:
            return f"{self.series} {self.target}: no outcomes yet; {counts}"
        return (
            f"{self.series} {self.target}: {f'BANDS {self.alarm.upper()}; ' if self.alarm else ''}"
            f"{self.promised_coverage:.0%} band held {self.coverage:.1%} of {self.outcomes:,}, tails "
            f"{self.below:.1%} and {self.above:.1%} for {self.promised_below:.1%} and "
            f"{self.promised_above:.1%}, loss ratio {self.loss_ratio:.3f}; {counts}"
        )


@dataclass(frozen=True, repr=False)
class StreamHealth:
    """A stream at one moment. `health["ES"]` is a series' first target, and `health["ES", "low"]` another.

    Latencies are the seconds that a recent forecast took to compute, or None before the first.
    """

    model: str
    series: tuple[SeriesHealth, ...]
    latency_p50: float | None
    latency_p99: float | None
    tally: Tally

    @property
    def ok(self) -> bool:
        """Whether no series has an alarm."""
        return not any(own.alarm for own in self.series)

    def table(self) -> pl.DataFrame:
        """A row for each target of each series."""
        return pl.DataFrame([asdict(own) for own in self.series], schema_overrides={"alarm": pl.String})

    def __getitem__(self, key: str | tuple[str, str]) -> SeriesHealth:
        for own in self.series:
            if key in (own.series, (own.series, own.target)):
                return own
        raise KeyError(key)

    def __repr__(self) -> str:
        head = f"model {short(self.model)}: {'ok' if self.ok else 'ALARM'}"
        if self.latency_p50 and self.latency_p99:
            head += f", latency {self.latency_p50 * 1e6:.1f} µs, p99 {self.latency_p99 * 1e6:.1f} µs"
        shown = sorted(self.series, key=lambda own: not own.alarm)[:20]
        more = [f"and {len(self.series) - len(shown):,} more in .table()"] * (len(self.series) > len(shown))
        return "\n".join([head, *map(str, shown), *more])


def stream_health(series: MonitoredSeries, model: str, tally: Tally) -> StreamHealth:
    """Only reads, so another thread may call it."""
    targets, watch = series.pipeline.featurizer.targets, series.stopwatch
    rows = [
        own for state in list(series.states.values()) for own in _targets(state.name, targets, state.monitor)
    ]
    counts = Tally(tally.served, tally.replayed, tally.rejected, tally.noun)
    return StreamHealth(model, tuple(rows), watch.seconds(0.5), watch.seconds(0.99), counts)


def _targets(name: str, targets: tuple[str, ...], monitor: Monitor) -> Iterator[SeriesHealth]:
    scoring, health, levels = monitor.scoring, monitor.health, monitor.scoring.level
    for t, target in enumerate(targets):
        scores = health.scores[t, : health.scored[t]].astype(np.float64)
        count, under, over = len(scores), scores[:, UNDER], scores[:, OVER]
        inside = (under <= scoring.high) & (over < len(levels) - scoring.low)
        coverage, below, above = (
            float(own.mean()) if count else nan for own in (inside, over == len(levels), under == len(levels))
        )
        ratio = nan
        if count >= _FEWEST_FOR_LOSS:
            error = scores[:, OUTCOME, None] - np.quantile(scores[:, OUTCOME], levels, method="inverted_cdf")
            plain = np.maximum(levels * error, (levels - 1) * error).sum()
            ratio = float(scores[:, LOSS].sum() / plain) if plain else nan
        yield SeriesHealth(
            series=name,
            target=target,
            alarm=next((FAILURES[k] for k in np.flatnonzero(health.failing[t])), None),
            outcomes=count,
            coverage=coverage,
            promised_coverage=round(float(levels[scoring.high] - levels[scoring.low]), 12),
            below=below,
            promised_below=float(levels[0]),
            above=above,
            promised_above=round(float(1 - levels[-1]), 12),
            loss_ratio=ratio,
            **{key: getattr(monitor.counts, key) for key in monitor.counts.views()},
        )
