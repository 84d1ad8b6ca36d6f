"""The integer arithmetic that exporters write around a reshape. It is done while tracing."""

from collections.abc import Mapping
from typing import Annotated, Any, TypeAlias

import numpy as np
import onnx

from tatamu.errors import ShapeError
from tatamu.graph import BATCH, Array, Shape
from tatamu.nn import Tensor
from tatamu.nn.tracing import note_size_read
from tatamu.ops.record import check_size

Setting: TypeAlias = Annotated[Any, "known while tracing"]

# In a shape, the open batch size is this number. A side that follows the image's size has SIZED
# added, so that only its use, and not every look at a shape, ties the graph to that size.
OPEN, SIZED = 2**61 + 1, 2**60

MOVES = {
    "Cast",
    "Concat",
    "Constant",
    "Gather",
    "Identity",
    "Reshape",
    "Slice",
    "Squeeze",
    "Unsqueeze",
}
SIZE_IN = {"ConstantOfShape": 0, "Expand": 1}  # the input that holds the result's shape
ONLY_ON_CONSTANTS = {
    "And",
    "Ceil",
    "Constant",
    "ConstantOfShape",
    "Floor",
    "Mod",
    "Not",
    "Or",
    "ReduceProd",
    "Size",
}


def sides_of(x: Any) -> Shape:
    return tuple(
        OPEN if n == BATCH else n for n in (x.node.shape if isinstance(x, Tensor) else x.shape)
    )


def shape_array(x: Any, start: int = 0, end: int | None = None) -> Array:
    first_sized = 2 if x.ndim > 2 else 1
    is_sized = isinstance(x, Tensor) and np.arange(x.ndim) >= first_sized
    sides = np.array(sides_of(x), np.int64)
    return np.where(is_sized & (sides != OPEN), sides + SIZED, sides)[start:end]


def unmarked(array: Array, may_be_open: bool = False) -> Array:
    if array.dtype != np.int64:
        return array
    if not may_be_open and (array == OPEN).any():
        raise ShapeError("needs to know the batch size.")
    if (is_sized := (array >= SIZED) & (array < SIZED + 2**31)).any():
        note_size_read()
    return np.asarray(array - SIZED * is_sized)


def integers(setting: Any, may_be_open: bool = False) -> list[int]:
    return unmarked(np.asarray(setting, np.int64), may_be_open).ravel().tolist()


def evaluate(node: onnx.NodeProto, inputs: Mapping[str, Array], opset: int) -> list[Array]:
    """A node whose inputs are all known, by ONNX's own reference."""
    from onnx.reference import ReferenceEvaluator

    is_wide = all(a.i == onnx.TensorProto.INT64 for a in node.attribute if a.name == "to")
    moved = (
        node.input[: None if node.op_type == "Concat" else 1]
        if node.op_type in MOVES and is_wide
        else []
    )
    inputs = {name: x if name in moved else unmarked(x) for name, x in inputs.items()}
    if node.op_type in SIZE_IN:
        check_size(tuple(side or 1 for side in inputs[node.input[SIZE_IN[node.op_type]]].tolist()))
    takes, gives = (
        [onnx.ValueInfoProto(name=name) for name in names if name]
        for names in (inputs, node.output)
    )
    graph = onnx.helper.make_graph([node], "constant", takes, gives)
    with np.errstate(all="ignore"):
        return [np.asarray(x) for x in ReferenceEvaluator(graph, {"": opset}).run(None, inputs)]
