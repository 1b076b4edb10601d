"""What a model's weights say. It needs torch."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from tickcast.compiled.struct import I64
from tickcast.data.frames import parse_bound, spans, stamps_of
from tickcast.data.options import MAX_TIME
from tickcast.data.ticks.events import Events
from tickcast.errors import DataError
from tickcast.features.featurizer import Featurizer
from tickcast.features.panel.kind import Panel
from tickcast.features.ticks.state import STAMPS_PER_ROW
from tickcast.model.tft import TemporalFusionTransformer
from tickcast.serving.features import Features
from tickcast.serving.series import SeriesState
from tickcast.serving.ticks import origins_of

_EXPLAINED_ORIGINS = 4096
_EXPLAINED_SERIES = 48
_EFFECTS = pl.Schema({"series": str, "input": str, "label": str, "effect": float, "multiplies": bool})


@dataclass(frozen=True)
class Explanation:
    """Where the network looks. That is not proof of what moves the market."""

    importance: pl.DataFrame  # kind, input, weight: selection weights, which sum to 1 within each kind
    attention: pl.DataFrame  # lag, weight: lag 0 is the origin's own bar
    effects: pl.DataFrame  # series, input, label, effect, multiplies: of a panel's known inputs


def sample(frame: pl.DataFrame, since: Any, lookback: int) -> pl.DataFrame:
    """Series spread evenly through those that have an origin to explain."""
    stamps, start = stamps_of(frame), -MAX_TIME if since is None else parse_bound(frame, since)
    rows = [
        own
        for own in spans(frame).values()
        if own.stop - own.start >= lookback and stamps[own.stop - 1] >= start
    ]
    if not rows:
        raise DataError(f"too little history: no origin to explain has {lookback} rows of lookback")
    return pl.concat(frame[own] for own in rows[:: -(-len(rows) // _EXPLAINED_SERIES)])


def one_for_each_row(state: SeriesState, events: Events, since: int) -> I64:
    """An origin for each of the encoder's rows among the next events."""
    origins, stamps = origins_of(events), state.struct.inputs.state.stamps
    origins = origins[(STAMPS_PER_ROW // 2 - stamps) % STAMPS_PER_ROW :: STAMPS_PER_ROW]
    return origins[events.time[origins] >= since]


def explain(
    network: TemporalFusionTransformer, tables: list[Features], featurizer: Featurizer
) -> Explanation:
    """Mean weights over origins spread evenly through `tables`, each of which begins with its warm-up."""
    warm_up = network.config.lookback - 1
    if not (tables := [table for table in tables if len(table.origin) > warm_up][:_EXPLAINED_SERIES]):
        raise DataError(f"too little history: no origin to explain has {warm_up + 1} rows of lookback")
    weights = []
    for table in tables:
        count = min(len(table.origin) - warm_up, _EXPLAINED_ORIGINS // len(tables))
        origins = np.linspace(len(table.origin) - 1, warm_up, count).astype(int)[::-1].copy()
        weights.append(
            network.explain(table.static[None], table.historical[None], table.future[None, origins], origins)
        )
    *selections, attention = (np.mean(part, 0) for part in zip(*weights, strict=True))
    importance = [
        (kind, name, float(weight))
        for (kind, inputs), selection in zip(vars(featurizer.names).items(), selections, strict=True)
        for name, weight in zip(inputs, selection[: len(inputs)], strict=True)
    ]
    return Explanation(
        pl.DataFrame(importance, schema=["kind", "input", "weight"], orient="row"),
        pl.DataFrame({"lag": np.arange(len(attention)), "weight": attention}),
        _effects(featurizer),
    )


def _effects(featurizer: Featurizer) -> pl.DataFrame:
    """For a real input, the effect of one more unit, or of one more log unit if it counts in logs."""
    kind, known, frames = featurizer.kind, featurizer.columns.known, []
    if isinstance(kind, Panel):
        reals = {real.name: real for real in known.reals}
        for name, label, place in kind.effects.labels(known):
            real = reals.get(name)
            columns = {
                "series": featurizer.series,
                "input": f"log({name})" if real and real.logged else name,
                "label": label,
                "effect": kind.constants.effects[1:, place] / (real.scale if real else 1),
                "multiplies": bool(kind.effects.multiplies),
            }
            frames.append(pl.DataFrame(columns, _EFFECTS))
    return pl.concat([pl.DataFrame(schema=_EFFECTS), *frames])
