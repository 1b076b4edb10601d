"""From a raw event to calibrated quantiles: through C, from Python and as a command, beside the peers.

    python benchmarks/ticks.py [--model MODEL] [--data QUOTES...] [--quick] [--only PART...]

It prints a Markdown table. The peers need `pip install lightgbm onnx onnxruntime lleaves tl2cgen`.
"""

import argparse
import json
import logging
import os
import platform
import re
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

import tickcast as tc
from tickcast.data.ticks.events import FIELDS
from tickcast.data.ticks.generate import generate_events, generate_frame
from tickcast.engine.cpu import PATH
from tickcast.errors import TickcastWarning
from tickcast.export.c.folder import export_c

ROOT = Path(__file__).resolve().parents[1]
sys.path += [str(ROOT), str(ROOT / "tests")]
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

SYMBOLS, WARM_UP, APART = 500, 2000, 37  # the last two as in ticks.cpp
FIT_STEPS = 200  # speed depends on the network's sizes, and hardly on its weights
type Line = tuple[str, str, str]  # the work, what was measured, and how that compares


def build_driver(library: Path, program: Path) -> Path:
    """Compile ticks.cpp against an exported folder."""
    linking = ["-I", library, "-L", library, "-ltickcast", f"-Wl,-rpath,{library}"]
    subprocess.run(["c++", "-O2", Path(__file__).with_suffix(".cpp"), *linking, "-o", program], check=True)
    return program


def write_events(path: Path, frame: Any) -> Path:
    """A table of events, as ticks.cpp reads them."""
    values = frame.select(FIELDS).to_numpy().astype(np.float64).view(np.int64)
    np.column_stack([frame["time"].cast(int).to_numpy(), values]).tofile(path)
    return path


@dataclass(frozen=True)
class Bench:
    """What the parts share. Each is made when it is first needed."""

    folder: Path
    given_model: Path | None
    data: Sequence[str]
    scale: float  # of every run's length

    @cached_property
    def model_file(self) -> Path:
        if self.given_model:
            return self.given_model
        data = self.data or generate_frame(200_000)
        tc.fit(data, interval="tick", max_steps=FIT_STEPS, progress=False).save(self.folder / "model")
        return self.folder / "model"

    @cached_property
    def model(self) -> Any:
        return tc.load(self.model_file, any_series=True)

    @cached_property
    def events(self) -> Any:
        """Of one series."""
        count = int(400_000 * self.scale) + SYMBOLS * APART + 2 * WARM_UP
        frame = self.model.read(self.data) if self.data else generate_frame(count, seed=1)
        return frame.filter(series=frame["series"][0]).head(count)

    @cached_property
    def driver(self) -> list[Any]:
        export_c(self.model, library := self.folder / "library")
        events = write_events(self.folder / "events", self.events)
        return [build_driver(library, self.folder / "driver"), library, self.events["series"][0], events]

    def drive(self, *arguments: Any) -> dict[str, Any]:
        return json.loads(subprocess.check_output([*self.driver, *map(str, arguments)]))

    @cached_property
    def through_c(self) -> dict[str, dict[str, float]]:
        return self.drive("time", 1)


def c_library(bench: Bench) -> Iterator[Line]:
    for call, own in bench.through_c.items():
        yield f"C: {call}", _timing(own), f"p99 is {own['p99'] / own['p50']:.1f}x p50"
    many = bench.drive("time", SYMBOLS)["push"]
    ratio = many["mean"] / bench.through_c["push"]["mean"]
    yield f"C: push, {SYMBOLS} streams in turn", _timing(many), f"mean is {ratio:.2f}x one stream's"
    soak = bench.drive("soak", count := int(10_000_000 * bench.scale), 4)
    memory = f"{soak['early']:.2f} MB resident after 1%, {soak['late']:.2f} MB at the end"
    yield f"C: {count:,} events", memory, f"{soak['forecasts']:,} forecasts"


def from_python(bench: Bench) -> Iterator[Line]:
    from support.market import generate

    events = bench.events
    rows = list(
        zip(events["time"].cast(int), *(events[name].to_numpy().tolist() for name in FIELDS), strict=True)
    )

    def time_calls(call: str, symbols: int) -> dict[str, float]:
        stream, names = bench.model.stream(), [f"S{k}" for k in range(symbols)]
        for k, name in enumerate(names):
            for row in rows[APART * k :][:WARM_UP]:
                stream.absorb_tick(name, *row)
        turns = range(WARM_UP, WARM_UP + (len(rows) - WARM_UP - APART * symbols) // symbols)
        return _each(
            getattr(stream, call),
            [(name, *rows[i + APART * k]) for i in turns for k, name in enumerate(names)],
        )

    alone = {call: time_calls(f"{call}_tick", 1) for call in bench.through_c}
    for call, own in alone.items():
        yield (
            f"Python: `{call}_tick`",
            _timing(own),
            f"p50 is C's + {own['p50'] - bench.through_c[call]['p50']:.2f} µs",
        )
    many = time_calls("push_tick", SYMBOLS)
    ratio = many["mean"] / alone["push"]["mean"]
    yield (
        f"Python: `push_tick`, {SYMBOLS} symbols in one stream",
        _timing(many),
        f"mean is {ratio:.2f}x one symbol's",
    )

    bars = generate(series=("ES",))
    stream = tc.fit(bars, max_steps=10, calendar="none", progress=False).stream(bars[:WARM_UP])
    columns = "series", "time", "open", "high", "low", "close", "volume", "contract"
    rows = bars.with_columns(bars["time"].cast(int)).select(columns)[WARM_UP:].rows()
    yield "Python: `push`, the default bar model", _timing(_each(stream.push, rows)), ""


def command(bench: Bench) -> Iterator[Line]:
    from benchmarks.speed.process import measure
    from support.ticks import write_dbn

    count = int(5_000_000 * bench.scale)
    file = write_dbn(bench.folder / "quotes.dbn.zst", generate_events(count, seed=2))
    options = "--any-series", "--since", "1970-01-02", "--every", "1s", "-o", bench.folder / "out.parquet"
    ours = sys.executable, "-m", "tickcast", "predict", bench.model_file, file, *options
    theirs = (
        sys.executable,
        "-c",
        "import sys, databento; databento.DBNStore.from_file(sys.argv[1]).to_df()",
        file,
    )
    # The better of two runs, since the first may compile.
    own, peer = (
        min((measure(*words) for _ in range(2)), key=lambda run: run.seconds) for words in (ours, theirs)
    )
    yield (
        f"`tickcast predict --every 1s`, {count:,} `mbp-1` records",
        f"{own.seconds:.2f} s, {own.megabytes} MB",
        "",
    )
    ratio = f"{peer.seconds / own.seconds:.2f}x tickcast's time"
    yield "`DBNStore.to_df()` on that file", f"{peer.seconds:.2f} s, {peer.megabytes} MB", ratio


def peers(bench: Bench) -> Iterator[Line]:
    from benchmarks import tick_peers

    def line(name: str, loop: Any) -> Line:
        took = tick_peers.microseconds(loop, bench.scale)
        return name, f"{took:.2f} µs", f"{took / bench.through_c['push']['mean']:.1f}x C's mean push"

    (features,) = bench.model.features(bench.events).values()
    features = features[:: max(1, round(len(features.origin) / (20_000 * bench.scale)))]
    inputs = tick_peers.tree_inputs(features)
    forests, rows = tick_peers.grow(features, inputs, bench.model.levels), inputs[-tick_peers.ROWS :]
    expected = np.column_stack([forest.predict(rows, raw_score=True) for forest in forests])
    size = f"{len(forests)} outputs, {sum(forest.num_trees() for forest in forests):,} trees"
    for name, build in tick_peers.TREE_PEERS.items():
        try:
            with redirect_stdout(sys.stderr):
                loop = build(forests, rows, bench.folder)
        except ModuleNotFoundError as error:
            yield f"LightGBM in {name}", f"not run: {error.name} is not installed", ""
            continue
        # In float32, lleaves rounds its thresholds, which sends a rare row down another branch.
        if np.isclose(loop(), expected, atol=1e-3).mean() < 0.99:
            raise RuntimeError(f"{name} differs from LightGBM")
        yield line(f"LightGBM in {name} ({size})", loop)
    for name, loop in tick_peers.network_loops(bench.model, features, bench.folder):
        yield line(f"The network in ONNX Runtime's loop: {name}", loop)


PARTS = {"c": c_library, "python": from_python, "command": command, "peers": peers}


def _each(call: Callable[..., Any], rows: Sequence[Sequence[Any]]) -> dict[str, float]:
    """The time from each call's start to the next one's, so with one reading of the clock and the loop."""
    clock, stamps = time.perf_counter_ns, [0] * len(rows)
    for i, row in enumerate(rows):
        stamps[i] = clock()
        call(*row)
    times = np.diff(stamps) / 1e3
    return {"p50": np.median(times), "p99": np.quantile(times, 0.99), "mean": times.mean()}


def _timing(own: dict[str, float]) -> str:
    return ", ".join(f"{name} {value:.2f} µs" for name, value in own.items())


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "--model", type=Path, help="a saved tick model; by default a short fit of the default one"
    )
    parser.add_argument("--data", nargs="+", default=(), help="real quotes, for all but the command; slower")
    parser.add_argument("--quick", action="store_true", help="runs a tenth as long")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    options = parser.parse_args()
    warnings.simplefilter("ignore", TickcastWarning)
    logging.disable(logging.WARNING)
    cpu = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    source = "real" if options.data else "generated"
    name = cpu[1] if cpu else platform.machine()
    print(f"{name} ({PATH}), {os.process_cpu_count()} cores, {source} quotes.\n")
    print("| Work | Measured | Against |\n|---|---|---|", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(folder), options.model, options.data, 0.1 if options.quick else 1.0)
        for line in chain.from_iterable(PARTS[part](bench) for part in options.only):
            print(f"| {' | '.join(line)} |", flush=True)


if __name__ == "__main__":
    main()
