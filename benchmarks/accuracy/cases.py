"""The market cases: which bars, which target, and where fitting stops and the test begins."""

import argparse
from dataclasses import dataclass
from pathlib import Path

import tickcast as tc
from tickcast.data.frames import STAMP
from tickcast.data.options import parse_time
from tickcast.files import atomic


@dataclass(frozen=True)
class Case:
    """One fit and its test."""

    market: str
    path: str  # under the data folder
    until: str
    target: str = "price"
    start: str = "1970-01-01"


CASES = {
    **{
        f"es-nq-{target}": Case("es-nq", "dbn/es-nq-1m", "2025-04-01", target)
        for target in ("price", "low", "high", "volatility", "volume")
    },
    "zn": Case("zn", "bars/ZN_topstep_1m.parquet", "2026-04-01"),
    "btc": Case("btc", "bars/BTCUSDT_binance_5m.parquet", "2025-10-01"),
    "nq-2019": Case("nq-2019", "bars/NQ_FUT_parent_1m_2015-2019.parquet", "2019-01-01", start="2017-01-01"),
}


def parser(description: str | None) -> argparse.ArgumentParser:
    """The arguments that every market script takes."""
    arguments = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawTextHelpFormatter
    )
    arguments.add_argument("data", type=Path, help="the data folder")
    arguments.add_argument("out", type=Path, help="the folder that keeps models and baseline losses")
    arguments.add_argument("--max-time", type=float, default=300, help="seconds for each fit")
    arguments.add_argument("--max-steps", type=int, help="optimiser steps for each fit")
    return arguments


def bars_file(case: Case, data: Path, out: Path) -> Path:
    """The case's front-month bars as Parquet, read once."""
    path = out / f"{case.market}.bars.parquet"
    if not path.exists():
        out.mkdir(parents=True, exist_ok=True)
        bars = tc.read(data / case.path).filter(parse_time(case.start) <= STAMP)
        with atomic(path) as partial:
            bars.write_parquet(partial)
    return path


def peer_file(name: str, out: Path) -> Path:
    """Where neuralforecast's forecasts lie: series, origin, and quantiles [H, Q] in basis points."""
    return out / f"{name}.neuralforecast.parquet"
