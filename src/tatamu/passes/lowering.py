"""From the layer graph to the primitives that back ends implement."""

from tatamu.graph import Graph, Node
from tatamu.ops import OPS, Composite


def lower(graph: Graph) -> Graph:
    while any(isinstance(OPS.get(node.op), Composite) for node in graph.nodes):
        graph = graph.rewrite(_spell_out)
    return graph


def _spell_out(node: Node) -> Node | None:
    op = OPS.get(node.op)
    return op.lower(*node.inputs, **node.attrs) if isinstance(op, Composite) else None
