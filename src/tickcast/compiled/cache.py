"""The disk cache of compiled code.

Numba's own cache notices edits only in the file of the function that it compiled, and lives beside
that file. This one is keyed on every tickcast source that the function's module imports, and lives
in the user's cache folder, so that a read-only install is cached too.
"""

import contextlib
import functools
import hashlib
import os
import pickle
import re
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from numba.core import caching, config
from numba.core.registry import cpu_target

_PACKAGE = Path(__file__).parents[1]
_CHECKSUM_BYTES = 4
_IMPORT = re.compile(r"^from tickcast\.([\w.]+) import (\([^)]*\)|.*)", re.MULTILINE)


def cache_folder() -> Path:
    """`NUMBA_CACHE_DIR` if it is set, else the user's cache folder."""
    base = config.CACHE_DIR or os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    return Path(base) / "tickcast"


@functools.cache
def source_hash(path: Path) -> str:
    """A hash of the file and of all the tickcast modules that it imports, directly or not."""
    sources: dict[Path, str] = {}
    waiting = [path]
    while waiting:
        file = waiting.pop()
        if file not in sources and file.is_file():
            sources[file] = file.read_text(encoding="utf-8")
            for module, names in _IMPORT.findall(sources[file]):
                home = _PACKAGE.joinpath(*module.split("."))
                waiting += [home.with_suffix(".py"), *(home / f"{n}.py" for n in re.findall(r"\w+", names))]
    return hashlib.sha256("".join(sources.values()).encode()).hexdigest()[:20]


class _Locator(caching.InTreeCacheLocator):
    def get_source_stamp(self) -> str:
        return source_hash(Path(self._py_file))

    def get_cache_path(self) -> str:
        # A folder per CPU, so that machines sharing a home folder never race on one index.
        cpu = hashlib.sha256(repr(cpu_target.target_context.codegen().magic_tuple()).encode())
        return str(cache_folder() / f"{self.get_source_stamp()}-{cpu.hexdigest()[:8]}")


class _Impl(caching.CompileResultCacheImpl):
    _locator_classes = (_Locator,)


class _CheckedFiles(caching.IndexDataCacheFile):
    """Damaged machine code would load, and crash when it runs, so each file starts with a checksum."""

    def _save_data(self, name: str, data: Any) -> None:
        content = self._dump(data)
        with self._open_for_write(self._data_path(name)) as file:
            file.write(_checksum(content) + content)

    def _load_data(self, name: str) -> Any:
        with Path(self._data_path(name)).open("rb") as file:
            checksum, content = file.read(_CHECKSUM_BYTES), file.read()
        return pickle.loads(content) if checksum == _checksum(content) else None


def _checksum(content: bytes) -> bytes:
    return zlib.crc32(content).to_bytes(_CHECKSUM_BYTES)


class _Cache(caching.FunctionCache):
    _impl_class = _Impl

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        stamp = self._impl.locator.get_source_stamp()
        self._cache_file = _CheckedFiles(self.cache_path, self._impl.filename_base, stamp)

    def load_overload(self, signature: Any, context: Any) -> Any:
        # Numba's own first imports all of its typing rules, for most of a second. Loading needs none.
        try:
            return self._load_overload(signature, context)
        except Exception:  # a file cut short by a crash can fail in any way, and only costs a compile
            with contextlib.suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: Any, result: Any) -> None:
        with contextlib.suppress(OSError):  # a full disk only costs the next process a compile
            super().save_overload(signature, result)


def disk_cache(function: Callable[..., Any]) -> Any:
    """The cache for `function`; with no writable folder, one that keeps nothing."""
    try:
        return _Cache(function)
    except RuntimeError:
        return caching.NullCache()
