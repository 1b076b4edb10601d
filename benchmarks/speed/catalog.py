"""Every case, and how one is run: in a process of its own, so that none disturbs the next."""

import importlib
import multiprocessing
import os
import platform
import re
import sys
import warnings
from collections.abc import Mapping
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from unittest.mock import patch

from benchmarks.speed.markdown import describe
from benchmarks.speed.results import Run
from benchmarks.speed.sources import Sources
from tickcast import __version__

X86 = platform.machine() in ("x86_64", "AMD64")
AVX2 = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma,+bmi,+bmi2,+f16c"}


@dataclass(frozen=True)
class Case:
    """The function of this name, with `_` for `-`, in `cases/<module>.py`."""

    module: str
    default: bool = True
    env: Mapping[str, str] = field(default_factory=dict)


CASES = {
    "small": Case("engine"),
    "lstm": Case("engine"),
    "tft": Case("engine"),
    "bare": Case("engine", default=X86),
    "memory": Case("memory"),
    "libraries": Case("libraries"),
    "training": Case("libraries"),
    "push": Case("serving"),
    "predict": Case("serving"),
    "start": Case("serving"),
    "sweep-lstm": Case("engine"),
    "sweep-tft": Case("engine"),
    "avx2": Case("engine", default=X86, env=AVX2),
    "scale": Case("jobs", default=False),
    "commands": Case("jobs", default=False),
    "panels": Case("panels", default=False),
}


def run_case(name: str, sources: Sources) -> Run:
    """Run one case, printing each row as it is measured."""
    spawn = multiprocessing.get_context("spawn")
    with patch.dict(os.environ, CASES[name].env), ProcessPoolExecutor(1, spawn) as pool:
        return pool.submit(_measure, name, sources).result()


def _measure(name: str, sources: Sources) -> Run:
    warnings.simplefilter("ignore")  # the peers' notices would bury the results
    module = importlib.import_module(f"benchmarks.speed.cases.{CASES[name].module}")
    rows = []
    for row in getattr(module, name.replace("-", "_"))(sources):
        print(describe(row), flush=True)
        rows.append(row)
    return Run.of(_cpu(), _versions(), rows)


def _cpu() -> str:
    """A virtual machine may name only the brand, so LLVM's name for the design follows, then our path."""
    from llvmlite.binding import get_host_cpu_name

    from tickcast.engine.cpu import cpu_path

    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", info.read_text(encoding="utf-8")) if info.exists() else None
    brand = named[1] if named else platform.machine()
    return f"{os.cpu_count()} cores of {brand} ({get_host_cpu_name()}), {cpu_path()}"


def _versions() -> str:
    peers = ("numba", "torch", "onnxruntime", "openvino", "pytorch_forecasting", "neuralforecast")
    used = [f"{name.replace('_', '-')} {version(name)}" for name in peers if name in sys.modules]
    return ", ".join([f"tickcast {__version__}", *used])
