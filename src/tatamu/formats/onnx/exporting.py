"""A network as an ONNX file: its nodes, weights, inputs and outputs."""

from collections.abc import Mapping, Sequence
from importlib.metadata import version
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tatamu.errors import ModelFileError
from tatamu.files import save
from tatamu.formats.onnx.writing import OPSET, Writer, in_twins
from tatamu.graph import Node, at_batch
from tatamu.nn.specialise import Traced

IR_VERSION = 8  # the one that came with that opset
MOST_BYTES = 2**31 - 2**24  # protobuf's limit, less room for the nodes


def export(traced: Traced, metadata: Mapping[str, str], path: Path) -> None:
    graph = in_twins(traced.graph)
    weights = {name: traced.trace.weights[name].stored() for name in graph.weights}
    writer = Writer(name for name, array in weights.items() if array.dtype == np.int8)
    inputs, outputs = _numbered("input", graph.inputs), _numbered("output", graph.outputs)
    names = {node: name for name, node in (*inputs.items(), *graph.weights.items())}
    for node in graph.nodes:
        if node not in names:
            names[node] = writer.translate(node, [names[source] for source in node.inputs])
    ends = [helper.make_node("Identity", [names[node]], [name]) for name, node in outputs.items()]

    # Runtimes warn of what nothing reads: weights, and levels that were cast in case of need.
    read = {name for node in (*writer.nodes, *ends) for name in node.input}
    nodes = [node for node in writer.nodes if node.op_type != "Cast" or node.name in read]
    weights = {name: array for name, array in weights.items() if name in read}
    if sum(array.nbytes for array in weights.values()) >= MOST_BYTES:
        raise ModelFileError("This network has over 2 GB of weights, the limit of one ONNX file.")

    model = helper.make_model(
        helper.make_graph(nodes + ends, "network", _declared(inputs), _declared(outputs)),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="tatamu",
        producer_version=version("tatamu"),
    )
    for name, array in weights.items():  # last, since each helper copies all that it is given
        model.graph.initializer.append(numpy_helper.from_array(array, name))
    helper.set_model_props(model, dict(metadata))
    save(path, model.SerializeToString(), ModelFileError)


def _numbered(name: str, ends: Sequence[Node]) -> dict[str, Node]:
    return {f"{name}_{number}" if len(ends) > 1 else name: end for number, end in enumerate(ends)}


def _declared(ends: Mapping[str, Node]) -> list[onnx.ValueInfoProto]:
    return [
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, at_batch(node.shape, "batch"))
        for name, node in ends.items()
    ]
