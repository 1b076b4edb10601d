"""Forecasts as the table that `predict` gives."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import polars as pl

from tickcast.data.frames import UTC
from tickcast.serving.batch import Forecasts
from tickcast.serving.pipeline import Pipeline

_LEAST_ROWS = 1 << 15  # of a frame, so that many short series do not each pay for one


def level_names(levels: Sequence[float]) -> list[str]:
    """The column of each level, such as `q0.05`."""
    return [f"q{np.format_float_positional(level, 12, trim='-')}" for level in levels]


def as_frames(forecasts: Iterable[Forecasts], pipeline: Pipeline, *, returns: bool) -> Iterator[pl.DataFrame]:
    """A row for each origin and step, in parts. With `returns`, quantiles are log returns from the close."""
    held: list[Forecasts] = []
    rows = 0
    for part in forecasts:
        held.append(part)
        if (rows := rows + part.times.size) >= _LEAST_ROWS:
            yield _frame(held, pipeline, returns)
            held, rows = [], 0
    if held:
        yield _frame(held, pipeline, returns)


def _frame(parts: Sequence[Forecasts], pipeline: Pipeline, returns: bool) -> pl.DataFrame:
    def joined(name: str) -> Any:
        return (
            np.concatenate([getattr(part, name) for part in parts]) if parts[1:] else getattr(parts[0], name)
        )

    def stamps(times: Any) -> pl.Series:
        return pl.Series(times).cast(UTC if pipeline.dated else pl.Int64)

    times, origins, quantiles = joined("times"), joined("origin"), joined("quantiles")
    count, horizon = times.shape
    quantiles = np.log(quantiles / joined("last")[:, None, None]) if returns else quantiles
    columns = np.ascontiguousarray(quantiles.reshape(count * horizon, -1).T)
    origin = np.repeat(np.arange(count), horizon)
    owner = np.repeat(np.arange(len(parts)), [part.times.size for part in parts])
    return pl.DataFrame(
        {
            "series": pl.Series([part.series for part in parts]).gather(owner),
            "contract": pl.concat([part.contract for part in parts], rechunk=True).gather(origin),
            "origin": stamps(origins[origin]),
            "known_at": stamps(joined("known_at")[origin]),
            "in_sample": (origins < pipeline.until)[origin],
            "step": np.tile(np.arange(1, horizon + 1, dtype=np.int32), count),
            "time": stamps(times.ravel()),
            **dict(zip(level_names(pipeline.network.config.levels), columns, strict=True)),
        }
    )
