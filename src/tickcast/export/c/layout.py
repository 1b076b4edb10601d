"""The structs of the data file, of an open stream and of a saved state, and the checksum over them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numba.extending import register_jitable

from tickcast.compiled.backup import Backup
from tickcast.compiled.jit import kernel
from tickcast.compiled.struct import F32, F64, I64, Code, Struct
from tickcast.export.c.image import WORD
from tickcast.serving.step import Series
from tickcast.serving.stream import Pusher

_STRIDE, _FACTOR, _HALF = np.uint64(0x9E37_79B9_7F4A_7C15), np.uint64(0xD6E8_FEB8_6659_FD93), np.uint64(32)


class Patches(Struct):
    """Words to write into a segment. See `image.Words`."""

    count: int
    pairs: I64

    @classmethod
    def of(cls, pairs: I64) -> Patches:
        """These patches, [patch, 2]."""
        return cls(count=len(pairs), pairs=pairs)


class Template(Struct):
    """How to make a stream of one series."""

    name: I64  # as a C string; None for any series that has no template of its own
    size: int  # bytes
    handle: int  # the offset of its `Handle`
    changes: Patches  # from the catalog's `base`
    history: I64  # a saved state to start from, or None


class Catalog(Struct):
    """All that the streams of a model share."""

    identity: int  # of the model and of the layout of its states
    ticks: int  # 1 for a tick model
    state_size: int  # bytes
    levels: F64
    targets: list[I64]  # C strings
    push: Code
    forecast: Code
    stamp: Code
    base: Patches  # from zeros to the first series' stream
    count: int
    templates: list[Template]


class Header(Struct):
    """The start of the data file. The shared segment runs on from it, and its relocations come last."""

    checksum: int  # of all the words after it
    build: int  # of the library that can run it
    size: int  # bytes, as the next two
    catalog: int
    relocations: int
    # Once it is in memory.
    users: int  # open streams
    next: int  # the address of another loaded model, or 0
    file: int  # a checksum of the file's inode and times


class Position(Struct):
    """What a stream remembers beside its series."""

    contract: int  # rises with each new one
    refuted: int  # 1 if the last push refuted the row before it


class Handle(Struct):
    """A `tickcast_stream`. Zeros and None stand for what is set when it is opened."""

    pusher: Pusher
    position: Position
    catalog: Catalog
    served: int  # 1 while the pusher's last origin is the forecast from the state as it is
    series: Series
    static: F32
    lasting: Backup  # all that a saved state holds
    identity: int  # of the catalog and the series' name
    model: int  # the address of its `Header`
    memory: int  # and of its own memory


class SavedState(Struct):
    """The start of a saved state. The arrays of `Handle.lasting` follow."""

    checksum: int  # of all the words after it
    identity: int


HEADER_SIZE, SAVED_SIZE = (WORD * len(struct._fields) for struct in (Header, SavedState))


@register_jitable(_nrt=False)
def mixed(word: Any, place: Any) -> Any:
    """A word's term of a checksum. It is one to one, so that a change to any one word is always noticed."""
    term = word + (place + _STRIDE) * _STRIDE
    term = (term ^ (term >> _HALF)) * _FACTOR
    term = (term ^ (term >> _HALF)) * _FACTOR
    return term ^ (term >> _HALF)


@kernel
def sum_words(words: I64, count: int) -> int:
    """`checksum`, in compiled code."""
    total = np.uint64(0)
    for place in range(count):
        total += mixed(np.uint64(words[place]), np.uint64(place))
    return np.int64(total)  # type: ignore[return-value]


def checksum(words: I64 | Sequence[int]) -> int:
    """A signed 64-bit check against damage. It is no defence against forgery."""
    unsigned = np.asarray(words, np.int64).view(np.uint64)
    return int(mixed(unsigned, np.arange(len(unsigned), dtype=np.uint64)).sum().astype(np.int64))


def c_string(text: str) -> I64:
    """`text` in UTF-8, with at least one zero byte after it."""
    encoded = text.encode()
    return np.frombuffer(encoded + bytes(WORD - len(encoded) % WORD), np.int64)
