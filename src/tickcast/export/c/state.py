"""A series' state as the bytes that `tickcast_save` writes and `tickcast_load` reads."""

import hashlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tickcast.config import check_size
from tickcast.errors import ConfigError, ModelError
from tickcast.export.c import codes
from tickcast.export.c.image import WORD, span_of
from tickcast.export.c.layout import SAVED_SIZE, Position, SavedState, checksum
from tickcast.forecaster.forecaster import Forecaster
from tickcast.live.stream import Stream
from tickcast.serving import snapshot
from tickcast.serving.series import SeriesState

_MOST_CONTRACTS = 1_000_000


def lasting_arrays(state: SeriesState, position: Position) -> list[NDArray[Any]]:
    """All that changes as a series runs, down to the backup of a row that may yet be refuted."""
    backup, structs = state.struct.backup, [position, *state.guard.parts.values()]
    arrays = [view for struct in structs for view in struct.views().values()]
    # A snapshot's arrays and the backup's are mostly the same ones.
    arrays += [*state._arrays.values(), *backup.parts, backup.copy]
    return list({span_of(array): array for array in arrays if array.size}.values())


def saved_size(arrays: list[NDArray[Any]]) -> int:
    """The bytes of a saved state of these arrays."""
    return SAVED_SIZE + -(-sum(array.nbytes for array in arrays) // WORD) * WORD


def model_identity(model: Forecaster, arrays: list[NDArray[Any]]) -> int:
    """A number that differs between models, and between versions that lay out a state differently."""
    layout = [(array.dtype.str, array.shape) for array in arrays]
    return int.from_bytes(hashlib.sha256(f"{model.checksum}{layout}".encode()).digest()[:WORD], signed=True)


def stream_identity(model: int, series: str) -> int:
    """A number that differs between series too."""
    return checksum([model, *series.encode()])


def dump_state(model: Forecaster, stream: Stream, series: str) -> bytes:
    """The state of one series of `model`'s `stream`, for `tickcast_load`."""
    state = _checked(model, stream).series[series]
    if state.backup() is None:
        state.struct.backup.copy[:] = 0  # it is stale, or was never written
    arrays = lasting_arrays(state, Position(contract=state.clock.contract, refuted=0))
    content = b"".join(array.tobytes() for array in arrays).ljust(saved_size(arrays) - SAVED_SIZE, b"\0")
    saved = SavedState(checksum=0, identity=stream_identity(model_identity(model, arrays), series))
    saved.checksum = checksum(np.frombuffer(saved._slots[1:].tobytes() + content, np.int64))
    return saved._slots.tobytes() + content


def load_state(
    model: Forecaster, stream: Stream, series: str, saved: bytes, contract: str | None = None
) -> None:
    """Make one series of `model`'s `stream` go on from what `tickcast_save` wrote.

    The library knows no contract's name, so give the last row's `contract` if later pushes name theirs.
    """
    pipeline, position, start = _checked(model, stream).pipeline, Position.blank(), SavedState.blank()
    state = SeriesState(pipeline.factory, series)
    arrays = lasting_arrays(state, position)
    words = np.frombuffer(saved[: len(saved) // WORD * WORD], np.int64)[: saved_size(arrays) // WORD]
    if words.nbytes >= SAVED_SIZE:
        start._slots[:] = words[: len(start._slots)]
        if start.identity != stream_identity(model_identity(model, arrays), series):
            raise ModelError(codes.CODES["FOREIGN_STATE"][1])
    if words.nbytes < saved_size(arrays) or start.checksum != checksum(words[1:]):
        raise ModelError(codes.CODES["DAMAGED_STATE"][1])
    offset = SAVED_SIZE
    for array in arrays:
        array[...] = np.frombuffer(saved, array.dtype, array.size, offset).reshape(array.shape)
        offset += array.nbytes
    earlier = check_size("the number of contracts", position.contract, 0, _MOST_CONTRACTS)
    state.contracts = [*[""] * earlier, contract]
    # As a snapshot, so that every value is checked.
    stream.series.restore(snapshot.pack(list((stream.series.states | {series: state}).values())))


def _checked(model: Forecaster, stream: Stream) -> Stream:
    if stream.pipeline is not model.pipeline:
        raise ConfigError("the stream is not one of this model's: make it with model.stream()")
    return stream
