"""Backpropagation as a graph rewrite: gradients are more nodes, so every back end can train."""

from collections.abc import Collection, Iterator

from tatamu.errors import TatamuError
from tatamu.graph import Graph, Node
from tatamu.ops import constant, primitive
from tatamu.ops.elementwise import add
from tatamu.ops.movement import stretch
from tatamu.ops.reduction import sum_to


def backward(loss: Node, leaves: Collection[Node]) -> Iterator[tuple[Node, Node]]:
    """Each of `leaves` that the lowered scalar `loss` depends on, with its gradient.

    A gradient is yielded as soon as it is complete. What the caller builds from it then runs
    at that point of the backward pass, and its memory is free for the rest.
    """
    nodes = Graph((), (loss,)).nodes
    wanted = set(leaves)
    for node in nodes:
        if not wanted.isdisjoint(node.inputs):
            wanted.add(node)

    gradients = {loss: stretch(constant(1), shape=loss.shape)}
    for node in reversed(nodes):
        if node not in wanted or node not in gradients:
            continue
        dy = gradients.pop(node)
        if not node.inputs:
            yield node, dy
            continue
        if (rule := primitive(node).gradient) is None:
            raise TatamuError(f"{node.op} has no gradient: tatamu takes first derivatives only.")
        for source, dx in zip(node.inputs, rule(dy, node, *node.inputs, **node.attrs), strict=True):
            if dx is not None and source in wanted:
                share = sum_to(dx, source.shape)
                gradients[source] = add(gradients[source], share) if source in gradients else share
