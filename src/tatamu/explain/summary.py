"""A network layer by layer: shapes, parameters, work, and how much of the image each unit sees."""

from dataclasses import dataclass

from tatamu.explain.anatomy import primitives
from tatamu.explain.fields import Fields, receptive_fields
from tatamu.graph import Graph, Node, Shape, size_of
from tatamu.nn.module import Module, layer_graph


@dataclass(frozen=True)
class Row:
    path: str
    op: str
    shape: Shape  # of one image's output
    parameters: int
    multiply_adds: int  # for one image
    fields: Fields | None  # while there is a map

    @property
    def receptive_field(self) -> Shape | None:
        return tuple(round(field.size) for field in self.fields) if self.fields else None


def summarise(network: Module, input_shape: Shape) -> list[Row]:
    rows = rows_of(layer_graph(network, (1, *input_shape)).graph)
    return [row for node, row in rows.items() if node.inputs]


def rows_of(graph: Graph) -> dict[Node, Row]:
    """A parameter counts for the first node that uses it."""
    fields = receptive_fields(graph)
    counted: set[Node] = set()
    rows: dict[Node, Row] = {}
    for node in graph.nodes:
        own = {x for x in node.inputs if x.op == "parameter"} - counted
        counted |= own
        products = (part for part in primitives(node) if part.op in ("conv", "dense"))
        rows[node] = Row(
            node.path,
            node.op,
            node.shape[1:] if node.shape[:1] == (1,) else node.shape,
            sum(size_of(parameter.shape) for parameter in own),
            sum(size_of(p.shape) * size_of(p.inputs[1].shape[1:]) for p in products),
            fields.get(node),
        )
    return rows
