"""The user's own forecasts as a baseline: a table like `predict`'s, or a stream's log."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from tickcast.data.frames import split_series, stamps_of
from tickcast.data.options import ReadOptions, format_time
from tickcast.data.read import load, open_sources
from tickcast.data.report import Report
from tickcast.data.tables.paths import expand
from tickcast.errors import ConfigError, DataError
from tickcast.evaluation.baselines.shape import Baseline
from tickcast.evaluation.series import PRICE_TARGETS, BacktestSeries, to_score_units
from tickcast.serving.table import level_names


@dataclass(frozen=True)
class GivenStep:
    """One step's forecasts of one series and target."""

    origin: np.ndarray  # [n] rising
    quantiles: np.ndarray  # [n, Q]


Given = dict[str, GivenStep]  # by `series/step/target`


def read_forecasts(
    source: Any, levels: Sequence[float], targets: Sequence[str], scored: Sequence[str]
) -> Given:
    """Forecasts of the `scored` ones among a model's `targets`. Those that name none are of the only one."""
    if _is_log(source):
        return _read_log(Path(source).expanduser(), levels, targets, scored)
    first, *others = level_names(levels)
    named = any(
        one.has("target") for one in open_sources(expand(source, Report()), (), ReadOptions(), Report())
    )
    options = ReadOptions(time="origin", series="series,step" + ",target" * named, observed=tuple(others))
    suffix = "" if named else f"/{_only(scored)}"
    return {
        key + suffix: GivenStep(stamps_of(own), own[:, 2:].to_numpy())
        for key, own in split_series(load(source, options, [first]).frame).items()
    }


def _only(scored: Sequence[str]) -> str:
    if scored[1:]:
        raise ConfigError("the forecasts in --against are of one target: say which with --target")
    return scored[0]


def _is_log(source: Any) -> bool:
    if not (isinstance(source, str | PathLike) and Path(source).expanduser().is_file()):
        return False
    with Path(source).expanduser().open("rb") as file:
        return file.read(1) == b"{"


def _read_log(path: Path, levels: Sequence[float], targets: Sequence[str], scored: Sequence[str]) -> Given:
    """Of the lines with one origin the last counts: ticks may share a stamp, and a restart may repeat one."""
    logged: dict[tuple[str, str], dict[int, np.ndarray]] = {}
    for number, line in _lines(path):
        try:
            if line.get("quantiles") is None:  # a warm-up, or a line of another kind
                continue
            if lacking := [level for level in levels if level not in line["levels"]]:
                raise DataError(f"line {number:,} of {path} lacks the model's level {lacking[0]}")
            quantiles = np.array(line["quantiles"], float)[..., [line["levels"].index(q) for q in levels]]
            joint = quantiles.ndim > 2
            names = line.get("targets", targets) if joint else [_only(scored)]
            for target, own in zip(names, quantiles if joint else [quantiles], strict=True):
                if target in scored:
                    logged.setdefault((line["series"], target), {})[_stamp(line["origin"])] = own
        except DataError, ConfigError:
            raise
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise DataError(f"line {number:,} of {path} is no forecast of this model's: {error!r}") from error
    given = {}
    for (series, target), by_origin in logged.items():
        origin = sorted(by_origin)
        for step in range(min(map(len, by_origin.values()))):
            quantiles = np.array([by_origin[stamp][step] for stamp in origin])
            given[f"{series}/{step + 1}/{target}"] = GivenStep(np.array(origin), quantiles)
    return given


def _stamp(origin: str | int) -> int:
    """To the nanosecond, which Python's own times would cut off."""
    return (
        origin
        if isinstance(origin, int)
        else int(np.datetime64(origin.removesuffix("Z"), "ns").astype(np.int64))
    )


def _lines(path: Path) -> Iterator[tuple[int, Any]]:
    with path.open("rb") as file:
        for number, text in enumerate(file, 1):
            try:
                yield number, orjson.loads(text)
            except orjson.JSONDecodeError as error:
                if text.strip() and text.endswith(b"\n"):  # the stream may be writing the last line now
                    raise DataError(f"line {number:,} of {path} is not JSON: {error}") from error


def given_baseline(forecasts: Given, series: BacktestSeries, levels: np.ndarray) -> Baseline:
    """The forecasts of one series. Every outcome that is scored must have one."""

    def baseline(rows: np.ndarray) -> np.ndarray:
        origin, outcome = series.origin[rows], series.outcome[rows]
        quantiles, given = np.full((*outcome.shape, len(levels)), np.nan), np.zeros(outcome.shape, bool)
        for step in range(outcome.shape[1]):
            if own := forecasts.get(f"{series.name}/{step + 1}/{series.target}"):
                at = np.searchsorted(own.origin, origin).clip(max=len(own.origin) - 1)
                found = given[:, step] = own.origin[at] == origin
                quantiles[found, step] = own.quantiles[at[found]]
        not_prices = (quantiles <= 0) & (series.target in PRICE_TARGETS)
        for faulty, cause in (
            (~given, "is absent: give every origin of the test, or narrow it with --since and --until"),
            (np.isnan(quantiles).any(2), "has a level with no value"),
            (not_prices.any(2), "has a value of zero or less: give prices, not returns"),
        ):
            if len(places := np.argwhere(faulty & ~np.isnan(outcome))):
                row, step = places[0]
                which = f"{series.name} for step {step + 1} from {format_time(origin[row])}"
                raise DataError(f"in --against, the {series.target} forecast of {which} {cause}")
        quantiles[not_prices] = np.nan
        return to_score_units(series.target, quantiles, series.last[rows])

    return baseline
