"""A layer graph as JSON, both ways. Weights and constants appear by name."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from tatamu.errors import whole_number
from tatamu.formats.checks import tuples
from tatamu.formats.limits import check_node
from tatamu.graph import BATCH, Array, Graph, Node, Shape
from tatamu.nn.tensor import Parameter
from tatamu.nn.weights import Weight
from tatamu.ops import OPS, constant
from tatamu.ops.record import check_size


def describe_graph(graph: Graph) -> tuple[dict[str, Any], dict[str, Array]]:
    """The description, and the constants that it names."""
    # Weights come first, as in a loaded network, so that saving one again gives the same bytes.
    order = dict.fromkeys([*graph.inputs, *graph.weights.values(), *graph.nodes])
    numbers = {node: number for number, node in enumerate(order)}
    nodes: list[dict[str, Any]] = []
    constants = {}
    for node, number in numbers.items():
        if node.op == "input":
            nodes.append({"op": "input", "shape": node.shape})
        elif node.op == "constant":
            constants[f"#{number}"] = node.attrs["value"]
            nodes.append({"op": "constant", "name": f"#{number}"})
        elif node.op in ("parameter", "buffer"):
            nodes.append({"op": "weight", "name": node.attrs["name"]})
        else:
            inputs = [numbers[source] for source in node.inputs]
            nodes.append({"op": node.op, "inputs": inputs, "attrs": node.attrs, "path": node.path})
    return {"nodes": nodes, "outputs": [numbers[node] for node in graph.outputs]}, constants


def graph_from(
    description: Mapping[str, Any],
    image: Shape,
    weights: Mapping[str, Weight],
    constants: Mapping[str, Array],
) -> Graph:
    nodes: list[Node] = []

    def earlier(number: int) -> Node:
        return nodes[whole_number("a node's number", number, least=0)]

    for entry in description["nodes"]:
        match entry["op"]:
            case "input":
                node = Node("input", (), (BATCH, *image))
                if tuples(entry["shape"]) != node.shape:
                    raise ValueError("its network does not fit its preprocessing")
            case "constant":
                node = constant(constants[entry["name"]])
            case "weight":
                weight = weights[entry["name"]]
                kind = "parameter" if isinstance(weight, Parameter) else "buffer"
                node = Node(kind, (), weight.shape, {"name": entry["name"]})
            case op if op in OPS and OPS[op].samples:  # the others arise only in lowering
                node = OPS[op](*map(earlier, entry["inputs"]), **tuples(entry["attrs"]))
                node = dataclasses.replace(node, path=entry["path"])
            case op:
                raise ValueError(f"it has the operator {op!r}, which this tatamu lacks")
        check_size(node.shape)
        check_node(node, [image])
        nodes.append(node)
    inputs = tuple(node for node in nodes if node.op == "input")
    return Graph(inputs, tuple(map(earlier, description["outputs"])))
