"""From the layer graph to the primitives that back ends implement, for inference or training."""

from collections.abc import Callable, Collection
from dataclasses import replace

from tatamu.errors import SettingError, ShapeError
from tatamu.graph import Graph, Node
from tatamu.ops import OPS, Composite
from tatamu.ops.record import Training


def lower(graph: Graph, keep: Callable[[Node], bool] = lambda node: False) -> Graph:
    def spell_out(node: Node) -> Node | None:
        op = OPS.get(node.op)
        if not isinstance(op, Composite) or keep(node):
            return None
        return op.lower(*node.inputs, **node.attrs)

    while any(isinstance(OPS.get(node.op), Composite) and not keep(node) for node in graph.nodes):
        graph = graph.rewrite(spell_out)
    return graph


def for_inference(graph: Graph) -> Graph:
    """The layer graph, without the layers that act only in training."""
    passing = ("dropout", "aux_loss", "detach")
    return graph.rewrite(lambda node: node.inputs[0] if node.op in passing else None)


def lower_for_training(graph: Graph, frozen: Collection[str]) -> Graph:
    """It gains one input, the key for its noise, and updates of the buffers that are not frozen."""
    if any(node.op == "dequantise_weights" for node in graph.nodes):
        raise SettingError(
            "A quantised model cannot be trained. Train its original, and quantise that."
        )
    training = Training(Node("input", (), (2,)), frozen)

    def rule(node: Node) -> Node | None:
        op = OPS.get(node.op)
        if not isinstance(op, Composite) or op.in_training is None:
            return None
        try:
            return op.in_training(training, *node.inputs, **node.attrs)
        except ShapeError as error:
            raise ShapeError(f"{f'Layer {node.path}' if node.path else node.op} {error}") from None

    graph = graph.rewrite(rule)
    return lower(replace(graph, inputs=(*graph.inputs, training.key), updates=training.updates))
