"""A network layer by layer: shapes, parameters, work, and how much of the image each unit sees."""

from dataclasses import dataclass

from tatamu.graph import Graph, Node, Shape, Sliding, size_of
from tatamu.nn.module import Module, layer_graph
from tatamu.ops import OPS
from tatamu.passes.lowering import lower


@dataclass(frozen=True)
class Field:
    """Along one axis: the first unit sees `size` input pixels from `start`, and the next sees them
    `jump` further on."""

    size: float = 1
    jump: float = 1
    start: float = 0


@dataclass(frozen=True)
class Row:
    path: str
    op: str
    shape: Shape  # of one image's output
    parameters: int
    multiply_adds: int  # for one image
    fields: tuple[Field, ...] | None  # down and along, while there is a map

    @property
    def receptive_field(self) -> Shape | None:
        return tuple(round(field.size) for field in self.fields) if self.fields else None


def summarise(network: Module, input_shape: Shape) -> list[Row]:
    rows = rows_of(layer_graph(network, (1, *input_shape)).graph)
    return [row for node, row in rows.items() if node.inputs]


def rows_of(graph: Graph) -> dict[Node, Row]:
    """A parameter counts for the first node that uses it."""
    counted: set[Node] = set()
    rows: dict[Node, Row] = {}
    for node in graph.nodes:
        own = {x for x in node.inputs if x.op == "parameter"} - counted
        counted |= own
        parts = primitives(node) if node.inputs else []
        seen = (
            [(Field(), Field())] if node in graph.inputs else [rows[x].fields for x in node.inputs]
        )
        fields = None
        if any(seen) and len(node.shape) == 4:
            axes = zip(*filter(None, seen), strict=True)
            widest = (max(axis, key=lambda field: field.size) for axis in axes)
            fields = tuple(_widen(field, node, parts, axis) for axis, field in enumerate(widest))
        products = (part for part in parts if part.op in ("conv", "dense"))
        rows[node] = Row(
            node.path,
            node.op,
            node.shape[1:] if node.shape[:1] == (1,) else node.shape,
            sum(size_of(parameter.shape) for parameter in own),
            sum(size_of(p.shape) * size_of(p.inputs[1].shape[1:]) for p in products),
            fields,
        )
    return rows


def primitives(node: Node) -> list[Node]:
    inputs = tuple(Node("input", (), x.shape) for x in node.inputs)
    return lower(Graph(inputs, (OPS[node.op](*inputs, **node.attrs),))).nodes


def _widen(field: Field, node: Node, parts: list[Node], axis: int) -> Field:
    window = next((part.attrs["windows"][axis] for part in parts if "windows" in part.attrs), None)
    span, stride, before = 1, 1.0, 0
    if isinstance(window, Sliding):
        span, stride, before = window.span, window.stride, window.before
    elif window:
        span, stride = window.taps, window.size / window.count
    elif node.op == "pad":
        before = node.attrs["pads"][2 + axis][0]
    elif node.op == "narrow" and node.attrs["dim"] % 4 == 2 + axis:
        stride, before = parts[-1].attrs["steps"][2 + axis], -parts[-1].attrs["starts"][2 + axis]
    elif node.op in ("mean", "amax", "total") and node.shape[2 + axis] == 1:
        span = node.inputs[0].shape[2 + axis]
    size, start = field.size + (span - 1) * field.jump, field.start - before * field.jump
    return Field(size, field.jump * stride, start)
