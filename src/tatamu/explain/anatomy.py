"""A network's layers, as inference goes through them."""

from dataclasses import dataclass
from functools import cached_property

from tatamu.backends import Engine
from tatamu.graph import Graph, Node, Shape, Windows
from tatamu.nn.executable import Executable
from tatamu.nn.module import Module, layer_graph
from tatamu.nn.tracing import Trace
from tatamu.ops import OPS
from tatamu.passes.lowering import for_inference, lower


@dataclass(frozen=True)
class Anatomy:
    graph: Graph
    trace: Trace

    @classmethod
    def of(cls, network: Module, image_shape: Shape, batch: int = 1) -> "Anatomy":
        traced = layer_graph(network, (batch, *image_shape))
        return cls(for_inference(traced.graph), traced.trace)

    @property
    def batch(self) -> int:
        return self.graph.inputs[0].shape[0]

    def downstream(self, start: Node) -> list[Node]:
        """`start` and all that depends on it, in running order."""
        found = {start: None}
        for node in self.graph.nodes:
            if any(source in found for source in node.inputs):
                found[node] = None
        return list(found)

    @cached_property
    def layers(self) -> list[Node]:
        """The image comes first."""
        return self.downstream(self.graph.inputs[0])

    @property
    def scores(self) -> Node | None:
        """Before any softmax. None if the network is no classifier."""
        end = self.graph.outputs[0]
        if len(end.shape) < 2 or end.shape[0] != self.batch or set(end.shape[2:]) - {1}:
            return None
        return end.inputs[0] if end.op == "softmax" else end

    def compiled(self, graph: Graph, engine: Engine) -> Executable:
        """For any graph over this network's weights."""
        return Executable(lower(graph), self.trace.weights, engine, self.batch)


def is_map(node: Node) -> bool:
    return len(node.shape) == 4 and node.shape[0] == 1


def primitives(node: Node) -> list[Node]:
    """What this one layer is lowered to."""
    if not node.inputs:
        return []
    inputs = tuple(Node("input", (), x.shape) for x in node.inputs)
    return lower(Graph(inputs, (OPS[node.op](*inputs, **node.attrs),))).nodes


def windows_of(node: Node) -> Windows | None:
    """Those of a convolution or a pool."""
    return next((p.attrs["windows"] for p in primitives(node) if "windows" in p.attrs), None)
