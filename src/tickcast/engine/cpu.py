"""The CPU that the engine is tuned to. Its instructions are this one's, or those of `NUMBA_CPU_FEATURES`."""

import functools
import platform
from pathlib import Path

from numba.core import codegen, config

_NEEDS = {  # best first
    "avx512-vnni": {"avx512f", "avx512vnni"},
    "avx-vnni": {"avx2", "avxvnni"},
    "avx2": {"avx2"},
    "arm-dotprod": {"dotprod"},
    "portable": set(),
}


def _features() -> set[str]:
    flags = codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
    features = {flag[1:] for flag in flags.split(",") if flag.startswith("+")}
    if platform.machine() in ("arm64", "aarch64"):
        features.add("fma")
        if platform.system() == "Darwin" and config.CPU_FEATURES is None:
            features.add("dotprod")  # every Apple CPU has it, and LLVM may list no features there
    return features


FEATURES = _features()
PATH = next(path for path, needs in _NEEDS.items() if needs <= FEATURES)


def cpu_path() -> str:
    """The integer dot product in use: avx512-vnni, avx-vnni, avx2, arm-dotprod or portable."""
    return PATH


@functools.cache
def cache_sizes() -> tuple[int, ...]:
    """The bytes of a core's L1 data cache and of its L2. They steer speed only, never results."""
    folder = Path("/sys/devices/system/cpu/cpu0/cache")
    try:
        return tuple(int((folder / f"index{i}/size").read_text().removesuffix("K\n")) << 10 for i in (0, 2))
    except OSError, ValueError:  # not Linux
        return 32 << 10, 512 << 10
