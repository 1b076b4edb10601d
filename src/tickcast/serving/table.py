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
    def joined(name: str, axis: int = 0) -> Any:
        arrays = [getattr(part, name) for part in parts]
        return np.concatenate(arrays, axis) if parts[1:] else arrays[0]

    def stamps(times: Any) -> pl.Series:
        return pl.Series(times).cast(UTC if pipeline.dated else pl.Int64)

    targets, times, origins = pipeline.featurizer.targets, joined("times"), joined("origin")
    (count, horizon), extras = times.shape, pipeline.featurizer.kind.extras
    quantiles = joined("quantiles", -3).reshape(len(targets), count, horizon, -1)
    quantiles = np.log(quantiles / joined("last")[:, None, None]) if returns else quantiles
    columns = np.ascontiguousarray(quantiles.transpose(3, 1, 0, 2)).reshape(quantiles.shape[3], -1)
    origin = np.repeat(np.arange(count), len(targets) * horizon)
    owner = np.repeat(np.arange(len(parts)), [len(targets) * part.times.size for part in parts])
    target = (
        pl.Series(targets).gather(np.tile(np.arange(len(targets)).repeat(horizon), count))
        if targets[1:]
        else None
    )
    return pl.DataFrame(
        {
            "series": pl.Series([part.series for part in parts]).gather(owner),
            "contract": pl.concat([part.contract for part in parts], rechunk=True).gather(origin),
            "origin": stamps(origins[origin]),
            "known_at": stamps(joined("known_at")[origin]),
            "in_sample": (origins < pipeline.until)[origin],
            **({} if target is None else {"target": target}),
            "step": np.tile(np.arange(1, horizon + 1, dtype=np.int32), count * len(targets)),
            "time": stamps(times.repeat(len(targets), 0).ravel()),
            **dict(zip(level_names(pipeline.network.config.levels), columns, strict=True)),
            **dict(zip(extras, joined("extras").reshape(count * horizon, len(extras)).T, strict=True)),
            "suspect": joined("suspect")[origin],
        }
    )
