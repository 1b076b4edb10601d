"""The record of a backtest: what is kept of each forecast once its quantiles are gone.

A year of minutes has over a hundred million quantiles per forecaster. They are scored a chunk at
a time, and only ranks, a loss per origin and some sums remain.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from zlib import crc32

import numpy as np
import polars as pl

from tickcast.evaluation.scores import Ranks, band, pinball, rank, rank_at_floor
from tickcast.evaluation.tape import Tape

MODEL = "model"  # the forecaster under test, in INT8 as it is served
FP32 = "fp32"


@dataclass(frozen=True)
class Totals:
    """One forecaster's sums over the scored outcomes."""

    loss: np.ndarray  # [H, Q]
    width: np.ndarray  # [H] of the 90% band
    inside: np.ndarray  # [H] outcomes within that band, a tie counting half


@dataclass(frozen=True)
class Ledger:
    """n origins, and how every forecaster did on them."""

    # series, origin, row (counts the series' bars), turbulence
    origins: pl.DataFrame
    losses: pl.DataFrame  # a column per forecaster: the mean over levels, summed over scored steps
    scored: np.ndarray  # [n, H] whether the outcome is known
    closure: np.ndarray  # [n, H] whether a closure lies before the step
    ranks: Ranks  # [n, H] of the model's forecasts
    totals: dict[str, Totals]


def record(
    tape: Tape, rows: np.ndarray, levels: np.ndarray, forecasts: Iterable[tuple[str, np.ndarray]]
) -> Ledger:
    """Scores each named forecaster's quantiles [n, H, Q], in score units, for these rows of `tape`."""
    outcome = tape.outcome[rows]
    scored = ~np.isnan(outcome)
    low, high = band(levels)
    losses, totals = {}, {}
    for name, quantiles in forecasts:
        if tape.least is not None:  # the baselines get the model's floor too
            quantiles = np.maximum(quantiles, tape.least[rows, None, None])
            ranked = rank_at_floor(
                outcome, quantiles, levels, tape.least[rows, None], crc32(f"{tape.series} {rows[0]}".encode())
            )
        else:  # the baselines' other ranks are not needed
            ranked = rank(outcome, quantiles if name == MODEL else quantiles[..., [low, high]])
        loss = pinball(outcome, quantiles, levels)
        loss[~scored] = 0
        losses[name] = loss.sum((1, 2)) / len(levels)
        inside = ranked.inside(*((low, high) if name == MODEL or tape.least is not None else (0, 1))).astype(
            float
        )
        width = quantiles[..., high] - quantiles[..., low]
        totals[name] = Totals(loss.sum(0), width.sum(0, where=scored), inside.sum(0, where=scored))
        if name == MODEL:
            ranks = ranked
    columns = {"origin": tape.origin[rows], "row": rows, "turbulence": tape.turbulence[rows]}
    origins = pl.DataFrame({"series": tape.series, **columns})
    return Ledger(origins, pl.DataFrame(losses), scored, tape.beyond_closure(rows), ranks, totals)


def merge(ledgers: Sequence[Ledger]) -> Ledger:
    """One ledger of all the origins, with the forecasters that forecast every one of them."""
    names = [name for name in ledgers[0].totals if all(name in ledger.totals for ledger in ledgers)]

    def total(name: str) -> Totals:
        parts = [ledger.totals[name] for ledger in ledgers]
        return Totals(*(np.sum([getattr(part, f.name) for part in parts], axis=0) for f in fields(Totals)))

    return Ledger(
        origins=pl.concat(ledger.origins for ledger in ledgers),
        losses=pl.concat(ledger.losses.select(names) for ledger in ledgers),
        scored=np.concatenate([ledger.scored for ledger in ledgers]),
        closure=np.concatenate([ledger.closure for ledger in ledgers]),
        ranks=Ranks(
            np.concatenate([ledger.ranks.under for ledger in ledgers]),
            np.concatenate([ledger.ranks.upto for ledger in ledgers]),
        ),
        totals={name: total(name) for name in names},
    )
