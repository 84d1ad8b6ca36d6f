"""A network's layers, as inference goes through them."""

from dataclasses import dataclass
from functools import cached_property

from tatamu.backends import Engine
from tatamu.graph import Graph, Node, Shape
from tatamu.nn.executable import Executable
from tatamu.nn.module import Module, layer_graph
from tatamu.nn.tracing import Trace
from tatamu.passes.lowering import for_inference, lower


@dataclass(frozen=True)
class Anatomy:
    graph: Graph
    trace: Trace

    @classmethod
    def of(cls, network: Module, image_shape: Shape, batch: int = 1) -> "Anatomy":
        traced = layer_graph(network, (batch, *image_shape))
        return cls(for_inference(traced.graph), traced.trace)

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
        if len(end.shape) < 2 or any(side != 1 for side in end.shape[2:]):
            return None
        return end.inputs[0] if end.op == "softmax" else end

    def compiled(self, graph: Graph, engine: Engine) -> Executable:
        """For any graph over this network's weights."""
        batch = self.graph.inputs[0].shape[0]
        return Executable(lower(graph), self.trace.weights, engine, batch)


def is_map(node: Node) -> bool:
    return len(node.shape) == 4 and node.shape[0] == 1
