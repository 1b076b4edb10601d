"""Atomic writes, and the checksummed container of models, snapshots and checkpoints."""

import glob
import hashlib
import os
import re
import secrets
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from types import MappingProxyType
from typing import Any

import numpy as np
import orjson
import safetensors
from numpy.typing import NDArray
from safetensors.numpy import save

from tickcast.errors import ConfigError, ModelError

FORMAT_VERSION = 2
MAX_FILE_BYTES = 4 << 30
_KEY = "tickcast"

PathLike = str | os.PathLike[str]
Tensors = dict[str, NDArray[Any]]
# Turns the contents of one format version into those of the next.
type Migration = Callable[[dict[str, Any], Tensors], tuple[dict[str, Any], Tensors]]


def check_writable(path: PathLike) -> None:
    """Refuse an output path now, rather than after the work that would fill it."""
    target = Path(path)
    if target.is_dir():
        raise ConfigError(f"cannot write {target}: it is a folder")
    if not target.parent.is_dir():
        raise ConfigError(f"cannot write {target}: there is no folder {target.parent}")
    if not os.access(target.parent, os.W_OK):
        raise ConfigError(f"cannot write {target}: its folder is read-only")


@contextmanager
def atomic(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path to write to. It replaces `path` only once it is whole and on disk."""
    check_writable(path)
    target = Path(path).resolve()
    if target.exists() and not target.is_file():
        raise ConfigError(f"cannot write {path}: it is not a regular file")
    _clear_leftovers(target)
    partial = target.with_name(f".{target.name}.{os.getpid()}-{secrets.token_hex(4)}.tmp")
    try:
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def exclusive(path: PathLike) -> Iterator[None]:
    """Be the only process that writes `path`, and clear away what a killed one left beside it."""
    from filelock import FileLock, Timeout

    check_writable(path)
    target = Path(path).resolve()
    try:
        lock = FileLock(target.with_name(f".{target.name}.lock")).acquire(blocking=False)
    except Timeout:
        raise ConfigError(f"{path} is in use by another tickcast process") from None
    with lock:
        _clear_leftovers(target)
        yield


def _clear_leftovers(target: Path) -> None:
    """Remove the temporary files that writers of `target` left when they were killed."""
    for partial in target.parent.glob(f".{glob.escape(target.name)}.*.tmp"):
        name = re.fullmatch(r"(?:(\d{1,9})-)?[0-9a-f]{8}", partial.name[len(target.name) + 2 : -len(".tmp")])
        if name and not (name[1] and _is_running(int(name[1]))):
            with suppress(OSError):
                partial.unlink()


def _is_running(process: int) -> bool:
    if os.name == "posix":  # on Windows the signal would end it, and an open file cannot be removed anyway
        try:
            os.kill(process, 0)
        except OSError as error:
            return isinstance(error, PermissionError)
    return os.name == "posix"


def checksum(meta: Mapping[str, Any], tensors: Mapping[str, NDArray[Any]]) -> str:
    """SHA-256 over the metadata and every tensor's name, type, shape and bits."""
    digest = hashlib.sha256(orjson.dumps(meta, option=orjson.OPT_SORT_KEYS))
    for name in sorted(tensors):
        digest.update(orjson.dumps([name, tensors[name].dtype.str, tensors[name].shape]))
        digest.update(tensors[name].tobytes())
    return digest.hexdigest()


def save_tensors(
    path: PathLike, kind: str, meta: Mapping[str, Any], tensors: Mapping[str, NDArray[Any]]
) -> None:
    """Write `tensors` and the JSON-able `meta` atomically, as one safetensors file of `kind`."""
    # The library writes an array's memory as it lies, whatever its strides.
    arrays = {name: np.asarray(array, order="C") for name, array in tensors.items()}
    header = {"kind": kind, "version": FORMAT_VERSION, "meta": meta}
    text = orjson.dumps(header | {"sha256": checksum(header, arrays)}).decode()
    with atomic(path) as partial:
        partial.write_bytes(save(arrays, {_KEY: text}))


def load_tensors(
    path: PathLike, kind: str, migrations: Mapping[int, Migration] = MappingProxyType({})
) -> tuple[dict[str, Any], Tensors]:
    """The metadata and tensors of a file of `kind`, once its checksum holds.

    An older file goes through `migrations`, which has one from each earlier version.
    """
    if not isinstance(path, str | os.PathLike):
        raise ModelError(f"a {kind} is named by its path, not by a {type(path).__name__}")
    if not Path(path).is_file():
        raise ModelError(f"there is no {kind} file at {path}")
    if Path(path).stat().st_size > MAX_FILE_BYTES:
        raise ModelError(f"{path} is over {MAX_FILE_BYTES >> 30} GiB, the limit for a {kind} file")
    try:
        with safetensors.safe_open(os.fspath(path), "np") as file:
            header = _header(path, kind, file.metadata() or {})
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except ModelError:
        raise
    except (safetensors.SafetensorError, ValueError, TypeError, AttributeError) as error:
        raise ModelError(f"{path} is truncated, damaged or not a tickcast {kind} file ({error})") from error
    if header.pop("sha256", None) != checksum(header, tensors) or not isinstance(header.get("meta"), dict):
        raise ModelError(f"{path} is damaged: its checksum does not match its contents")
    meta = header["meta"]
    for version in range(header["version"], FORMAT_VERSION):
        try:
            meta, tensors = migrations[version](meta, tensors)
        except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
            raise ModelError(
                f"{path} is not a valid {kind} of format version {version} ({error!r})"
            ) from error
    return meta, tensors


def _header(path: PathLike, kind: str, metadata: Mapping[str, str]) -> dict[str, Any]:
    if _KEY not in metadata:
        raise ModelError(f"{path} is a safetensors file, but not a tickcast {kind} file")
    header = orjson.loads(metadata[_KEY])
    if header.get("kind") != kind:
        raise ModelError(f"{path} is a tickcast {header.get('kind')} file, not a {kind} file")
    if type(header.get("version")) is not int or not 1 <= header["version"] <= FORMAT_VERSION:
        raise ModelError(
            f"{path} has format version {header.get('version')}, and this tickcast reads up to "
            f"{FORMAT_VERSION}: upgrade tickcast"
        )
    return header


def prefixed(prefix: str, tensors: Mapping[str, NDArray[Any]]) -> Tensors:
    """`tensors`, each named `prefix/name`."""
    return {f"{prefix}/{name}": array for name, array in tensors.items()}


def under(prefix: str, tensors: Mapping[str, NDArray[Any]]) -> Tensors:
    """The inverse of `prefixed`: the tensors named `prefix/name`, by name."""
    start = f"{prefix}/"
    return {name.removeprefix(start): array for name, array in tensors.items() if name.startswith(start)}


def checked(
    tensors: Mapping[str, NDArray[Any]], name: str, dtype: Any, shape: tuple[int | None, ...]
) -> NDArray[Any]:
    """The untrusted tensor `name`, if it is finite and has this type and shape (None is any size)."""
    if name not in tensors:
        raise ModelError(f"the tensor {name} is missing")
    array = tensors[name]
    fits = array.ndim == len(shape) and all(b in (a, None) for a, b in zip(array.shape, shape, strict=True))
    if array.dtype != dtype or not fits:
        raise ModelError(f"the tensor {name} is {array.dtype} {array.shape}, not {np.dtype(dtype)} {shape}")
    if not np.isfinite(array).all():
        raise ModelError(f"the tensor {name} holds NaN or Inf")
    return array
