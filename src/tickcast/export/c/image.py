"""A graph of structs and arrays as words that can be loaded at any address.

Nothing here knows any struct's fields. Arrays that overlap each other, or a struct, still do so once loaded.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tickcast.compiled.struct import I64, Code, Struct

WORD, LINE = 8, 64
# What a word holds: itself, an offset into a stream's own memory or into the model's, or an entry's number.
NUMBER, OWN, SHARED, CODE = range(4)
KINDS = 4


class Span(NamedTuple):
    """Some bytes of this process."""

    start: int
    size: int


@dataclass
class Region:
    """A struct's slots, an array or a list's table, and what each word that is a pointer leads to."""

    memory: NDArray[Any]
    aligned: bool = False
    pointers: dict[int, Span | Code] = field(default_factory=dict)


def span_of(value: Struct | NDArray[Any]) -> Span:
    """The memory of a struct's slots, or of an array."""
    memory = value._slots if isinstance(value, Struct) else value
    return Span(memory.ctypes.data, memory.nbytes)


def walk(root: Struct) -> dict[Span, Region]:
    """All that compiled code can reach from `root`, which has not run yet, in the order of its fields."""
    regions: dict[Span, Region] = {}

    def visit(value: Any) -> Span | Code:
        if isinstance(value, Code):
            return value
        span = span_of(value)
        if not isinstance(value, Struct):
            regions.setdefault(span, Region(value, aligned=value.ndim > 0))
        elif span not in regions or not regions[span].pointers:
            region = regions[span] = Region(value._slots)
            for name, (slot, kind) in value._fields.items():
                if kind is int or kind is float or (target := vars(value)[name]) is None:
                    continue
                if kind is list:
                    table = Region(vars(value)[f"_{name}_addresses"])
                    region.pointers[slot] = span_of(table.memory)
                    regions[span_of(table.memory)] = table
                    table.pointers = dict(enumerate(map(visit, target)))
                else:
                    region.pointers[slot] = visit(target)
        return span

    visit(root)
    return regions


class Segment:
    """Regions laid side by side. Arrays start on a cache line and fill their last, as the engine expects."""

    def __init__(self, kind: int, reserved: int = 0) -> None:
        self.kind, self.size = kind, reserved
        self.offsets: dict[Span, int] = {}
        self._regions: dict[Span, Region] = {}  # kept alive, so that no span comes to mean something else

    def add(self, regions: Mapping[Span, Region]) -> None:
        """Place those that are new, in their order."""
        new = {span: region for span, region in regions.items() if span not in self.offsets}
        blocks, order = _overlapping(new), {span: place for place, span in enumerate(new)}
        for block in sorted(blocks, key=lambda spans: min(map(order.__getitem__, spans))):
            start, end = block[0].start, max(span.start + span.size for span in block)
            unit = LINE if any(new[span].aligned for span in block) else WORD
            offset = _rounded(self.size, unit)
            self.offsets |= {span: offset + span.start - start for span in block}
            self.size = _rounded(offset + end - start, unit)
        self._regions |= new

    def words(self, shared: Segment, number: Callable[[Code], int]) -> Words:
        """The contents. Pointers lead into this segment or into `shared`, or to an entry by its number."""
        content = np.zeros(_rounded(self.size, LINE), np.uint8)
        for span, region in self._regions.items():
            content[self.offsets[span] :][: span.size] = region.memory.reshape(-1).view(np.uint8)
        words = Words(content.view(np.int64), np.full(len(content) // WORD, NUMBER, np.int8))
        for span, region in self._regions.items():
            for slot, target in region.pointers.items():
                place = self.offsets[span] // WORD + slot
                if isinstance(target, Code):
                    words.values[place], words.kinds[place] = number(target), CODE
                else:
                    home = self if target in self.offsets else shared
                    words.values[place], words.kinds[place] = home.offsets[target], home.kind
        return words


class Words(NamedTuple):
    """A segment's words, and what each holds."""

    values: I64
    kinds: NDArray[np.int8]

    def patches(self, places: I64) -> I64:
        """[patch, 2]: these words' places times `KINDS` plus their kinds, and their values."""
        return np.stack([places * KINDS + self.kinds[places], self.values[places]], axis=1)

    def changes(self, base: Words | None = None) -> I64:
        """The patches that turn `base`, followed by zeros, into these words."""
        before = Words(np.zeros_like(self.values), np.zeros_like(self.kinds))
        if base:
            common = slice(min(len(base.values), len(self.values)))
            before.values[common], before.kinds[common] = base.values[common], base.kinds[common]
        return self.patches(np.flatnonzero((self.values != before.values) | (self.kinds != before.kinds)))


def _rounded(size: int, unit: int) -> int:
    return -(-size // unit) * unit


def _overlapping(spans: Iterable[Span]) -> list[list[Span]]:
    """The spans in groups that must stay together, each in the order of its addresses."""
    blocks: list[list[Span]] = []
    empty, end = [], 0
    for span in sorted(spans):
        if not span.size:
            empty.append([span])
        elif span.start < end:
            blocks[-1].append(span)
        else:
            blocks.append([span])
        end = max(end, span.start + span.size)
    return blocks + empty
