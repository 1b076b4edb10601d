"""The levels of x86-64 that a library is built for, and how CPUID reports their instructions."""

from typing import NamedTuple

from tickcast.errors import ConfigError

EAX, EBX, ECX, EDX = range(4)
XCR0 = -1  # in place of a leaf: the registers that the operating system saves
BASELINE = frozenset({"64bit", "cmov", "cx8", "fxsr", "mmx", "sse", "sse2"})


class Bit(NamedTuple):
    """Where CPUID reports a feature."""

    leaf: int
    subleaf: int
    register: int
    bit: int


def _bits(leaf: int, subleaf: int, register: int, places: dict[str, int]) -> dict[str, Bit]:
    return {name: Bit(leaf, subleaf, register, bit) for name, bit in places.items()}


# By LLVM's names. A library uses no instruction beyond these. For `xsave`, the system must have enabled it.
_BITS = (
    _bits(1, 0, ECX, {"sse3": 0, "ssse3": 9, "fma": 12, "cx16": 13, "sse4.1": 19, "sse4.2": 20, "crc32": 20})
    | _bits(1, 0, ECX, {"movbe": 22, "popcnt": 23, "xsave": 27, "avx": 28, "f16c": 29})
    | _bits(7, 0, EBX, {"bmi": 3, "avx2": 5, "bmi2": 8, "avx512f": 16, "avx512dq": 17, "avx512cd": 28})
    | _bits(7, 0, EBX, {"avx512bw": 30, "avx512vl": 31})
    | _bits(7, 0, ECX, {"avx512vnni": 11})
    | _bits(7, 1, EAX, {"avxvnni": 4})
    | _bits(0x8000_0001, 0, ECX, {"sahf": 0, "lzcnt": 5})
)
_SAVED_REGISTERS = {"avx": (1, 2), "avx512f": (5, 6, 7)}

_V2 = frozenset({"cx16", "sahf", "popcnt", "sse3", "ssse3", "sse4.1", "sse4.2", "crc32"})
_V3 = _V2 | {"avx", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe", "xsave"}
_V4 = _V3 | {"avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"}


class Level(NamedTuple):
    """A set of instructions, and the CPU whose timings LLVM goes by."""

    name: str
    cpu: str
    features: frozenset[str]

    @property
    def environment(self) -> dict[str, str]:
        """What makes Numba, and so the engine, compile for this level."""
        return {
            "NUMBA_CPU_NAME": self.cpu,
            "NUMBA_CPU_FEATURES": ",".join(f"+{name}" for name in sorted(self.features)),
        }

    @property
    def bits(self) -> list[Bit]:
        """What a CPU must report, in an order in which each can be asked for once those before it hold."""
        saved = [Bit(XCR0, 0, EAX, bit) for name in self.features for bit in _SAVED_REGISTERS.get(name, ())]
        return sorted({_BITS[name] for name in self.features}) + sorted(saved)


_LEVELS = (  # best first, as the engine ranks them
    Level("avx512-vnni", "x86-64-v4", _V4 | {"avx512vnni"}),
    Level("avx-vnni", "x86-64-v3", _V3 | {"avxvnni"}),
    Level("x86-64-v4", "x86-64-v4", _V4),
    Level("x86-64-v3", "x86-64-v3", _V3),
    Level("x86-64-v2", "x86-64-v2", _V2),
    Level("x86-64", "x86-64", frozenset()),
)
LEVELS = {level.name: level for level in _LEVELS}


def level_named(name: str) -> Level:
    """The level with this name. `avx2`, the engine's name for it, is `x86-64-v3`."""
    if (level := LEVELS.get("x86-64-v3" if name == "avx2" else name)) is None:
        raise ConfigError(f"--cpu must be one of native, {', '.join(LEVELS)}, not {name!r}")
    return level


def own_level() -> Level:
    """The level that this process compiles for, with no instruction that the engine does not need."""
    from tickcast.engine.cpu import FEATURES

    # Unlike the others, these change the engine's bits. A virtual CPU may lack any of the others.
    decisive = {"avx2", "avxvnni", "avx512f", "avx512vnni"}
    best = next(own for own in _LEVELS if own.features & (decisive | {"sse4.2"}) <= FEATURES)
    return best._replace(features=(best.features | {"fma"}) & FEATURES)
