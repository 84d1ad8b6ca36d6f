"""A network layer by layer: shapes, parameters, work, and how much of the image each unit sees."""

from dataclasses import dataclass

from tatamu.graph import Graph, Node, Shape, Sliding, size_of
from tatamu.nn.module import Module, layer_graph
from tatamu.ops import OPS
from tatamu.passes.lowering import lower


@dataclass(frozen=True)
class Row:
    path: str
    op: str
    shape: Shape  # of one image's output
    parameters: int
    multiply_adds: int  # for one image
    receptive_field: Shape | None  # (height, width) in input pixels, while there is a map


@dataclass(frozen=True)
class Field:
    """Along one axis: a unit sees `size` input pixels, and its neighbour sees them `jump` on."""

    size: float = 1
    jump: float = 1


def summarise(network: Module, input_shape: Shape) -> list[Row]:
    graph = layer_graph(network, (1, *input_shape)).graph
    fields = {node: (Field(), Field()) for node in graph.inputs}
    counted: set[Node] = set()
    rows = []
    for node in graph.nodes:
        if not node.inputs:
            continue
        own = {x for x in node.inputs if x.op == "parameter"} - counted
        counted |= own
        parts = _primitives(node)
        seen = [fields[x] for x in node.inputs if x in fields]
        if seen and len(node.shape) == 4:
            widest = (max(axis, key=lambda field: field.size) for axis in zip(*seen, strict=True))
            down, along = (_widen(field, parts, axis) for axis, field in enumerate(widest))
            fields[node] = down, along
        products = (part for part in parts if part.op in ("conv", "dense"))
        rows.append(
            Row(
                node.path,
                node.op,
                node.shape[1:] if node.shape[:1] == (1,) else node.shape,
                sum(size_of(parameter.shape) for parameter in own),
                sum(size_of(p.shape) * size_of(p.inputs[1].shape[1:]) for p in products),
                tuple(round(field.size) for field in fields[node]) if node in fields else None,
            )
        )
    return rows


def _primitives(node: Node) -> list[Node]:
    inputs = tuple(Node("input", (), x.shape) for x in node.inputs)
    return lower(Graph(inputs, (OPS[node.op](*inputs, **node.attrs),))).nodes


def _widen(field: Field, parts: list[Node], axis: int) -> Field:
    window = next((part.attrs["windows"][axis] for part in parts if "windows" in part.attrs), None)
    if window is None:
        return field
    span, stride = (
        (window.span, window.stride)
        if isinstance(window, Sliding)
        else (window.taps, window.size / window.count)
    )
    return Field(field.size + (span - 1) * field.jump, field.jump * stride)
