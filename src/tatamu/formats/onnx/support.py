"""Finding all that tatamu lacks for an ONNX graph, before anything runs."""

from collections.abc import Iterator
from typing import Any

import onnx
from onnx import TensorProto

from tatamu.formats.onnx.folding import ONLY_ON_CONSTANTS
from tatamu.formats.onnx.operators import OPERATORS
from tatamu.formats.onnx.operators.table import parameters_of
from tatamu.formats.onnx.operators.windows import WINDOW_ATTRIBUTES, is_depth_only
from tatamu.formats.onnx.shapes import Setting

OPSETS = range(11, 30)
# What an operator's function may ask for besides its inputs and attributes.
CONTEXT = ("opset", "outputs", "batch", "room")
CHOICES = {
    "auto_pad": ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"),
    "mode": ("constant", "reflect", "edge", "wrap"),
    "approximate": ("none", "tanh"),
    "to": (TensorProto.FLOAT, TensorProto.BOOL),
}


def attributes(node: onnx.NodeProto) -> dict[str, Any]:
    values = {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}
    return {name: x.decode() if isinstance(x, bytes) else x for name, x in values.items()}


def all_nodes(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    """In running order, with those in an If's branches before the If."""
    for node in graph.node:
        for attribute in node.attribute:
            yield from all_nodes(attribute.g)
        yield node


def lacks(graph: onnx.GraphProto, opset: int) -> list[str]:
    """Each as a phrase, such as "Resize" or "Conv with a 3-D window"."""
    nodes = list(all_nodes(graph))
    used = {name for node in nodes for name in node.input} | {end.name for end in graph.output}
    found = [] if opset in OPSETS else [f"opset {opset} (it knows {OPSETS[0]} to {OPSETS[-1]})"]
    found += ["sparse weights"] * len(graph.sparse_initializer)
    stored = {tensor.name for tensor in graph.initializer}
    traced = {end.name for end in graph.input} - stored  # values that are unknown until it runs
    for end in graph.input:
        kind = end.type.tensor_type.elem_type
        is_cast = all(node.op_type in ("Cast", "Where") for node in nodes if end.name in node.input)
        if end.name in traced and kind != TensorProto.FLOAT and not (is_cast and kind):
            found.append(f"the {TensorProto.DataType.Name(kind)} input {end.name!r}")
    traced |= {tensor.name for tensor in graph.initializer if is_weight(tensor)}

    for node in nodes:
        name = node.op_type if node.domain in ("", "ai.onnx") else f"{node.domain}.{node.op_type}"
        branch_ends = {end.name for attribute in node.attribute for end in attribute.g.output}
        if name == "If":
            found += ["If on a computed condition"] * (node.input[0] in traced)
        elif name == "Shape" or (
            traced.isdisjoint(node.input) and name in (*OPERATORS, *ONLY_ON_CONSTANTS)
        ):
            continue
        elif name in OPERATORS:
            found += (f"{name} with {what}" for what in _unknown_parts(node, traced, used))
        else:
            found.append(name)
        if not traced.isdisjoint([*node.input, *branch_ends]):
            traced.update(node.output)
    return sorted(set(found))


def is_weight(tensor: TensorProto) -> bool:
    """Other initializers are settings: shapes, axes and single numbers."""
    return tensor.data_type == TensorProto.FLOAT and len(tensor.dims) > 0 and 0 not in tensor.dims


def _unknown_parts(node: onnx.NodeProto, traced: set[str], used: set[str]) -> Iterator[str]:
    parameters, given = parameters_of(node.op_type), attributes(node)
    known = {*parameters, *(WINDOW_ATTRIBUTES if "window" in parameters else ())} - set(CONTEXT)
    for name, value in given.items():
        if name not in known:
            yield f"the attribute {name}"
        elif value not in CHOICES.get(name, [value]):
            yield f"{name}={TensorProto.DataType.Name(value) if name == 'to' else value}"
    for source, parameter in zip(node.input, parameters.values(), strict=False):
        if parameter.annotation is Setting and source in traced:
            yield f"computed {parameter.name}"
    axes = len(given.get("kernel_shape", given.get("strides", (1, 1))))
    if axes != 2 and not (node.op_type == "AveragePool" and is_depth_only(given)):
        yield f"a {axes}-D window"
    gives_several = node.op_type in ("Split", "LayerNormalization") or given.get("training_mode")
    if not gives_several and used & set(filter(None, node.output[1:])):
        yield "a second output"
