"""Write an ONNX graph as ordinary expressions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tickcast import __version__

# The oldest set with LayerNormalization, so that runtimes from 2022 on can load the file.
OPSET = 17
_END = np.iinfo(np.int64).max

Shape = Sequence[int | str]  # a string names a dynamic size


@dataclass(frozen=True)
class Value:
    """A tensor in a graph. Arithmetic on it adds nodes, and arrays in it become constants."""

    graph: Graph
    name: str

    def op(self, kind: str, *others: Any, **attributes: Any) -> Value:
        """Apply the standard operator `kind`, with this tensor as its first input."""
        return self.graph.node(kind, [self, *others], **attributes)[0]

    def __add__(self, other: Any) -> Value:
        return self.op("Add", other)

    def __sub__(self, other: Any) -> Value:
        return self.op("Sub", other)

    def __mul__(self, other: Any) -> Value:
        return self.op("Mul", other)

    def __matmul__(self, other: Any) -> Value:
        return self.op("MatMul", other)

    def integers(self) -> Value:
        return self.op("Cast", to=onnx.TensorProto.INT64)

    def reshape(self, *shape: int) -> Value:
        """A size of 0 keeps that axis as it is, and -1 takes what is left."""
        return self.op("Reshape", shape)

    def transpose(self, *axes: int) -> Value:
        return self.op("Transpose", perm=axes)

    def unsqueeze(self, axis: int) -> Value:
        return self.op("Unsqueeze", [axis])

    def squeeze(self, axis: int) -> Value:
        return self.op("Squeeze", [axis])

    def slice(self, axis: int, start: int, stop: int = _END) -> Value:
        return self.op("Slice", [start], [stop], [axis])


def concat(parts: Sequence[Value], axis: int) -> Value:
    """`parts` joined along `axis`."""
    return parts[0].op("Concat", *parts[1:], axis=axis) if len(parts) > 1 else parts[0]


class Graph:
    """Nodes, constants, inputs and outputs, in the order they were written. Real tensors are float32."""

    def __init__(self, name: str) -> None:
        self._graph = helper.make_graph([], name, [], [])

    def input(self, name: str, shape: Shape) -> Value:
        self._graph.input.append(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape))
        return Value(self, name)

    def output(self, name: str, value: Value, shape: Shape) -> None:
        self._graph.node.append(helper.make_node("Identity", [value.name], [name], name=f"output_{name}"))
        self._graph.output.append(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape))

    def constant(self, values: Any) -> Value:
        """`values` as a float32 tensor, or int64 if they are whole numbers."""
        array = np.asarray(values)
        name = f"constant_{len(self._graph.initializer)}"
        array = array.astype(np.float32 if array.dtype.kind == "f" else np.int64)
        self._graph.initializer.append(numpy_helper.from_array(array, name))
        return Value(self, name)

    def node(self, kind: str, inputs: Sequence[Any], outputs: int = 1, **attributes: Any) -> list[Value]:
        """Add an operator and return its outputs. An input of None is an optional one, left out."""
        name = f"{kind}_{len(self._graph.node)}"
        sources = [
            "" if x is None else (x if isinstance(x, Value) else self.constant(x)).name for x in inputs
        ]
        results = [f"{name}_{i}" for i in range(outputs)]
        self._graph.node.append(helper.make_node(kind, sources, results, name=name, **attributes))
        return [Value(self, result) for result in results]

    def model(self, metadata: Mapping[str, str] | None = None) -> onnx.ModelProto:
        """The finished graph, checked against the ONNX specification."""
        model = helper.make_model_gen_version(
            self._graph,
            opset_imports=[helper.make_opsetid("", OPSET)],
            producer_name="tickcast",
            producer_version=__version__,
        )
        helper.set_model_props(model, dict(metadata or {}))
        onnx.checker.check_model(model, full_check=True)
        return model
