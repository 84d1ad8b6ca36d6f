"""Nodes whose inputs are all known, such as the arithmetic that exporters write around a reshape.
They are computed while tracing."""

from collections.abc import Mapping, Sequence

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tatamu.errors import whole_number
from tatamu.formats.limits import check_room
from tatamu.formats.onnx.shapes import unmarked
from tatamu.graph import Array, Shape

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
RESHAPING = ("Identity", "Reshape", "Squeeze", "Unsqueeze")


def evaluate(
    node: onnx.NodeProto, inputs: Mapping[str, Array], opset: int, room: int
) -> list[Array]:
    kept = _keeping_marks(node, inputs)
    inputs = {name: x if name in kept else unmarked(x) for name, x in inputs.items()}
    for attribute in node.attribute:
        if attribute.name in ("num_outputs", "block_size"):  # which the reference allocates by
            whole_number(attribute.name, attribute.i, least=0, most=2**12)
    model = _model_of(node, inputs, opset)
    shapes = _result_shapes(model)
    for shape in shapes:
        check_room(tuple(side or 1 for side in shape), (x.shape for x in inputs.values()), room)

    # Most files need only these, and the reference takes over 200 modules to import.
    arrays = [inputs[name] for name in node.input if name]
    axis = next((attribute.i for attribute in node.attribute if attribute.name == "axis"), 0)
    if node.op_type in RESHAPING:
        return [arrays[0].reshape(shapes[0])]
    if node.op_type == "Concat":
        return [np.concatenate(arrays, axis)]
    if node.op_type == "Gather":
        return [np.asarray(arrays[0].take(arrays[1], axis))]

    from onnx.reference import ReferenceEvaluator

    with np.errstate(all="ignore"):
        results = ReferenceEvaluator(model.graph, {"": opset}).run(None, inputs)
    return [np.asarray(result) for result in results]


def _keeping_marks(node: onnx.NodeProto, inputs: Mapping[str, Array]) -> Sequence[str]:
    """The inputs whose numbers are only passed on, so that a side in them may stay open."""
    if node.op_type in ("Concat", "Where"):
        return node.input
    if node.op_type == "Equal":  # PyTorch's `expand` looks for -1, which no side can be
        return node.input if (inputs[node.input[1]] < 0).all() else ()
    if node.op_type == "Cast":
        is_wide = all(a.i == onnx.TensorProto.INT64 for a in node.attribute if a.name == "to")
        return node.input if is_wide else ()
    return node.input[:1] if node.op_type in (*RESHAPING, "Gather", "Slice") else ()


def _model_of(node: onnx.NodeProto, inputs: Mapping[str, Array], opset: int) -> onnx.ModelProto:
    """That node alone. It holds the small inputs, on whose values a shape may depend."""
    takes = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in inputs.items()
    ]
    gives = [onnx.ValueInfoProto(name=name) for name in node.output if name]
    settings = [numpy_helper.from_array(x, name) for name, x in inputs.items() if x.size <= 256]
    graph = helper.make_graph([node], "constant", takes, gives, settings)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)])


def _result_shapes(model: onnx.ModelProto) -> list[Shape]:
    ends = onnx.shape_inference.infer_shapes(model, strict_mode=True).graph.output
    return [tuple(side.dim_value for side in end.type.tensor_type.shape.dim) for end in ends]
