import copy

import numpy as np
import pytest

from tickcast.compiled.jit import entry, kernel
from tickcast.compiled.struct import F64, Struct, given


class Part(Struct):
    weight: float
    values: F64


class Whole(Struct):
    count: int
    first: Part
    parts: list[Part]


@kernel
def weighed(part: Part, index: int = 0) -> float:
    return part.weight * part.values[index]


@entry
def add_up(whole: Whole, out: F64) -> float:
    total = weighed(whole.first)
    for i in range(whole.count):
        total += weighed(whole.parts[i], index=1)
    whole.count = 0
    if given(out):
        out[0] = total
    return total


def new_whole():
    parts = [Part(weight=weight, values=np.array([1.0, 10.0])) for weight in (2.0, 3.0)]
    return Whole(count=2, first=parts[0], parts=parts)


def test_compiled_code_reads_and_writes_every_kind_of_field():
    whole, out = new_whole(), np.zeros(1)
    assert add_up(whole.address, out) == out[0] == 52
    assert whole.count == 0
    assert add_up(whole.address, None) == 2


def test_a_field_refuses_what_compiled_code_would_misread():
    for values in (np.zeros(2, np.float32), np.zeros(4)[::2]):
        with pytest.raises(TypeError, match="contiguous float64"):
            Part(weight=1.0, values=values)
    with pytest.raises(TypeError, match="values"):
        Part(weight=1.0)
    with pytest.raises(TypeError, match="must be a Part"):
        new_whole().first = new_whole()
    with pytest.raises(TypeError, match="addresses"):
        copy.copy(new_whole())


def test_python_cannot_call_a_kernel():
    with pytest.raises(TypeError, match="compiled code only"):
        weighed(new_whole().first)
