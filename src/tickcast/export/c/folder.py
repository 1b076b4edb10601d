"""Write the folder of a C export."""

import os
import pickle
import platform
import signal
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from tickcast import __version__
from tickcast.errors import ConfigError, TickcastError, listed
from tickcast.export.c import codes
from tickcast.export.c.data import model_data
from tickcast.export.c.levels import Level, level_named, own_level
from tickcast.export.c.linker import KINDS, Entries, find_linker, link
from tickcast.export.c.state import dump_state
from tickcast.files import PathLike, atomic
from tickcast.forecaster.forecaster import Forecaster


class Exported(NamedTuple):
    """The files that were written, and the instructions that the library needs."""

    header: Path
    library: Path
    data: Path
    cpu: str


def export_c(
    model: Forecaster,
    folder: PathLike,
    *,
    cpu: str = "native",
    history: Any = None,
    state: PathLike | None = None,
    **options: Any,
) -> Exported:
    """Write `tickcast.h`, `libtickcast.so` and the model's data into `folder`, which need not exist.

    `cpu` is a level of x86-64. With `history` or `state`, as `model.stream` takes them, streams open warm.
    """
    _check(model, folder := Path(folder))
    level = own_level() if cpu == "native" else level_named(cpu)
    stream = model.stream(history, state, **options) if history is not None or state is not None else None
    histories = {name: dump_state(model, stream, name) for name in stream.series.states} if stream else {}
    library, data = (_build if level == own_level() else _build_apart)(model, histories, level)
    written = Exported(folder / "tickcast.h", folder / "libtickcast.so", folder / codes.DATA_FILE, level.name)
    folder.mkdir(exist_ok=True)
    # Each is replaced and not rewritten, so that a process that is running the old one goes on.
    for path, content in (
        (written.header, header().encode()),
        (written.library, library),
        (written.data, data),
    ):
        with atomic(path) as partial:
            partial.write_bytes(content)
    return written


def header() -> str:
    """The text of `tickcast.h`."""
    statuses = "\n".join(
        f"    TICKCAST_{name} = {code}, /* {text} */" for name, (code, text) in codes.CODES.items()
    )
    template = Path(__file__).with_name("tickcast.h.in").read_text(encoding="utf-8")
    return template.replace("@VERSION@", __version__).replace("@STATUSES@", statuses)


def _check(model: Forecaster, folder: Path) -> None:
    featurizer = model.pipeline.featurizer
    if featurizer.kind.name not in KINDS:
        raise ConfigError(
            f"the C library serves bar and tick models, and this one is of {featurizer.kind.noun}"
        )
    roles = featurizer.columns.observed, featurizer.columns.known, featurizer.columns.static
    if names := [column.name for role in roles for column in role.columns]:
        raise ConfigError(f"a push in C has no place for this model's input columns: {listed(names)}")
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        raise ConfigError("the C library is for Linux on x86-64: export it on such a machine")
    if folder.exists() and not folder.is_dir():
        raise ConfigError(f"cannot write into {folder}: it is not a folder")
    if not folder.parent.is_dir():
        raise ConfigError(f"cannot write {folder}: there is no folder {folder.parent}")
    find_linker()


def _build(model: Forecaster, histories: Mapping[str, bytes], level: Level) -> tuple[bytes, bytes]:
    entries = Entries()
    data = model_data(model, histories, entries)
    return link(entries, level), data


def _build_apart(model: Forecaster, histories: Mapping[str, bytes], level: Level) -> tuple[bytes, bytes]:
    """`_build` in a process of its own, since the engine chooses its instructions as it is imported."""
    command, job = [sys.executable, "-P", "-m", __name__], pickle.dumps((model, histories, level))
    done = subprocess.run(command, input=job, stdout=subprocess.PIPE, env=os.environ | level.environment)
    if done.returncode == -signal.SIGILL:
        raise ConfigError(f"this CPU cannot prepare the model for {level.name}: export on one that has it")
    if done.returncode:
        raise ConfigError(f"the build for {level.name} failed with status {done.returncode}")
    if isinstance(result := pickle.loads(done.stdout), TickcastError):
        raise result
    return result


if __name__ == "__main__":
    try:
        _result: Any = _build(*pickle.load(sys.stdin.buffer))
    except TickcastError as error:
        _result = error
    pickle.dump(_result, sys.stdout.buffer)
