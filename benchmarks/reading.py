"""How fast Databento files become bars, and in how much memory.

python benchmarks/reading.py FOLDER_OF_DBN_FILES [--trades 50000000]
"""

import argparse
import subprocess
import sys
import tempfile
import time
import warnings
from compression import zstd
from datetime import date
from pathlib import Path
from statistics import median
from types import SimpleNamespace

import databento
import databento_dbn as dbn
import numpy as np

import tickcast as tc
from tickcast.data.options import SECOND, parse_time

ROUNDS = 5
BLOCK = 1_000_000
# VmHWM starts afresh in a new program, where getrusage would count the parent's memory too.
READ_ALONE = """
import re, sys, time, tickcast
start = time.perf_counter()
bars = tickcast.read(sys.argv[1])
peak = re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]
print(f"{len(bars):,} bars in {time.perf_counter() - start:.1f} s, peak memory {int(peak) >> 10} MiB")
"""


def compare(folder: Path) -> None:
    """Time both readers in turn, after a first round that loads their code."""
    paths = sorted(folder.glob("*.dbn*"))
    readers = {
        "tickcast.read, to front-month bars": lambda: len(tc.read(folder)),
        "DBNStore.to_df alone": lambda: sum(len(databento.DBNStore.from_file(p).to_df()) for p in paths),
    }
    seconds, rows = {name: [] for name in readers}, {}
    for _ in range(ROUNDS + 1):
        for name, read in readers.items():
            start = time.perf_counter()
            rows[name] = read()
            seconds[name].append(time.perf_counter() - start)
    for name, (first, *rest) in seconds.items():
        print(f"{name}: {median(rest):.3f} s for {rows[name]:,} rows (first call {first:.2f} s)")
    ours, theirs = (median(times[1:]) for times in seconds.values())
    print(f"speed-up: {theirs / ours:.1f}x")


def write_trades(path: Path, count: int) -> None:
    """A zstd DBN file of ES.FUT trades, ten a second, in two contracts and their spread."""
    ids = {"ESH5": 1, "ESM5": 2, "ESH5-ESM5": 3}
    dates = {"start_date": date(2025, 1, 1), "end_date": date(2100, 1, 1)}
    mappings = [
        SimpleNamespace(raw_symbol=symbol, intervals=[SimpleNamespace(**dates, symbol=str(number))])
        for symbol, number in ids.items()
    ]
    start, random = parse_time("2025-01-06"), np.random.default_rng(0)
    stypes = dbn.SType.PARENT, dbn.SType.INSTRUMENT_ID
    template = dbn.TradeMsg(1, 1, 0, 0, 1, dbn.Action.TRADE, dbn.Side.BID, 0, 0)
    trades = np.frombuffer(bytes(template), dbn.TradeMsg._dtypes).repeat(min(BLOCK, count))
    trades["instrument_id"] = random.choice(list(ids.values()), len(trades), p=[0.9, 0.07, 0.03])
    trades["price"] = (24_000 + random.integers(-1, 2, len(trades)).cumsum()) * dbn.FIXED_PRICE_SCALE // 4
    trades["size"] = random.geometric(0.3, len(trades))
    with zstd.open(path, "wb", level=1) as file:
        file.write(bytes(dbn.Metadata("GLBX.MDP3", start, *stypes, dbn.Schema.TRADES, mappings=mappings)))
        for done in range(0, count, BLOCK):
            trades["ts_recv"] = trades["ts_event"] = start + (done + np.arange(len(trades))) * (SECOND // 10)
            file.write(trades[: count - done].tobytes())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="a folder of ohlcv DBN files")
    parser.add_argument("--trades", type=int, default=50_000_000, help="generated trades; 0 for none")
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", module="databento")
    compare(arguments.folder)
    if arguments.trades:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "trades.dbn.zst"
            write_trades(path, arguments.trades)
            print(f"{arguments.trades:,} trades, in a new process: ", end="", flush=True)
            subprocess.run([sys.executable, "-c", READ_ALONE, path], check=True)


if __name__ == "__main__":
    main()
