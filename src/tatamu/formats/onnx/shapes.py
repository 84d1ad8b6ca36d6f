"""The integer arithmetic that exporters write around a reshape. It is done while tracing."""

from collections.abc import Mapping
from typing import Annotated, Any, TypeAlias

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tatamu.errors import ShapeError, whole_number
from tatamu.formats.checks import check_room
from tatamu.graph import BATCH, Array, Shape
from tatamu.nn import Tensor
from tatamu.nn.tracing import note_size_read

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
# ONNX's reference takes time and memory for these that their result's size does not show.
NEVER_FOLDED = {"AveragePool", "Conv", "LRN", "LpPool", "MaxPool"}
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


def evaluate(
    node: onnx.NodeProto, inputs: Mapping[str, Array], opset: int, room: int
) -> list[Array]:
    """A node whose inputs are all known, by ONNX's own reference."""
    from onnx.reference import ReferenceEvaluator

    is_wide = all(a.i == onnx.TensorProto.INT64 for a in node.attribute if a.name == "to")
    moved = (
        node.input[: None if node.op_type == "Concat" else 1]
        if node.op_type in MOVES and is_wide
        else []
    )
    inputs = {name: x if name in moved else unmarked(x) for name, x in inputs.items()}
    for attribute in node.attribute:
        if attribute.name in ("num_outputs", "block_size"):  # which the reference allocates by
            whole_number(attribute.name, attribute.i, least=0, most=2**12)
    takes = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in inputs.items()
    ]
    gives = [onnx.ValueInfoProto(name=name) for name in node.output if name]
    settings = [numpy_helper.from_array(x, name) for name, x in inputs.items() if x.size <= 256]
    graph = helper.make_graph([node], "constant", takes, gives, settings)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)])
    for end in onnx.shape_inference.infer_shapes(model, strict_mode=True).graph.output:
        sides = tuple(side.dim_value or 1 for side in end.type.tensor_type.shape.dim)
        check_room(sides, (x.shape for x in inputs.values()), room)
    with np.errstate(all="ignore"):
        return [np.asarray(x) for x in ReferenceEvaluator(graph, {"": opset}).run(None, inputs)]
