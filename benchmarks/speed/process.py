"""Wall time and peak memory of a whole process."""

import os
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

# A child's peak memory starts at its parent's size, so a bare interpreter stands between.
_LAUNCHER = """
import resource, subprocess, sys, time
start = time.perf_counter()
code = subprocess.call(sys.argv[1:])
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, file=sys.stderr)
sys.exit(code)
"""
_RSS_BYTES = 1 if sys.platform == "darwin" else 1024


@dataclass(frozen=True)
class Usage:
    seconds: float
    megabytes: int
    stderr: str


def measure(*command: object, env: Mapping[str, str] | None = None, stdin: Path | None = None) -> Usage:
    """Run `command` to its end, and discard its stdout."""
    words = list(map(str, command))
    with (stdin or Path(os.devnull)).open("rb") as source:
        child = subprocess.run(
            [sys.executable, "-S", "-c", _LAUNCHER, *words],
            env={**os.environ, **(env or {})},
            stdin=source,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
        )
    if child.returncode:
        raise RuntimeError(f"{' '.join(words)} failed:\n{child.stderr}")
    stderr, seconds, peak = f"- {child.stderr}".rsplit(maxsplit=2)
    return Usage(round(float(seconds), 3), round(int(peak) * _RSS_BYTES / 1e6), stderr[2:])


def tickcast(*arguments: object, env: Mapping[str, str] | None = None, stdin: Path | None = None) -> Usage:
    """Run the `tickcast` command of this environment."""
    return measure(Path(sys.executable).with_name("tickcast"), *arguments, env=env, stdin=stdin)
