import numpy as np

from tickcast.compiled.struct import F32, I64, Struct
from tickcast.export.c.image import KINDS, NUMBER, OWN, SHARED, WORD, Segment, Words, span_of, walk
from tickcast.export.c.layout import checksum


class Leaf(Struct):
    count: int
    values: F32


class Root(Struct):
    leaves: list[Leaf]
    tail: F32
    count: I64
    nothing: F32
    absent: Leaf
    common: F32


def test_overlaps_survive_and_shared_memory_stays_apart():
    values, common = np.arange(40, dtype=np.float32), np.ones(3, np.float32)
    leaf = Leaf(count=7, values=values)
    aliases = {"tail": values[30:], "count": leaf.views()["count"], "nothing": values[40:]}
    root = Root(leaves=[leaf, leaf], absent=None, common=common, **aliases)
    regions, shared, own = walk(root), Segment(SHARED, 128), Segment(OWN)
    shared.add({span_of(common): regions.pop(span_of(common))})
    own.add(regions)
    words, kinds = own.words(shared, id)

    at = own.offsets[span_of(root)] // WORD
    table, tail, count, _, absent, common_at = words[at : at + 6]
    assert list(kinds[at : at + 6]) == [OWN, OWN, OWN, OWN, NUMBER, SHARED]
    first, second = words[table // WORD :][:2]
    assert first == second == count and words[count // WORD] == 7 and (absent, common_at) == (0, 128)
    start = words[first // WORD + 1]
    assert start % 64 == 0 and tail == start + 30 * 4
    np.testing.assert_array_equal(words.view(np.float32)[start // 4 :][:40], values)


def test_changes_name_only_the_words_that_differ():
    base = Words(np.array([5, 8, 3]), np.array([NUMBER, OWN, NUMBER], np.int8))
    other = Words(np.array([5, 8, 0, 0, 9]), np.array([NUMBER, SHARED, NUMBER, NUMBER, NUMBER], np.int8))
    assert other.changes(base).tolist() == [[KINDS + SHARED, 8], [2 * KINDS, 0], [4 * KINDS, 9]]


def test_the_checksum_notices_a_bit_an_order_and_a_length():
    flips = [[0, 0, 1 << bit] for bit in range(63)]
    cases = [[0, 0, 0], [0, 0], [0, 1, 0], *flips]
    assert len(set(map(checksum, cases))) == len(cases)
