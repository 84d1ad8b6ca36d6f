"""Rewrites that remove work from a lowered graph without changing any value."""

from collections.abc import Hashable

from tatamu.graph import Graph, Node
from tatamu.ops.movement import view


def simplify(graph: Graph) -> Graph:
    return share_repeats(graph.rewrite(lambda node: _shortcut(node) or _drop_neutral(node)))


def _shortcut(node: Node) -> Node | None:
    """Views keep the order of elements, so only the last of a chain matters."""
    if node.op == "detach":  # it has done its work once the gradients are built
        return node.inputs[0]
    if node.op not in ("view", "stretch"):
        return None
    source = node.inputs[0]
    if node.op == source.op == "view":
        source = source.inputs[0]
        return source if source.shape == node.shape else view(source, shape=node.shape)
    return source if source.shape == node.shape else None


def _drop_neutral(node: Node) -> Node | None:
    """x + 0 and x * 1 are x."""
    neutral = {"add": 0, "sub": 0, "mul": 1, "div": 1}.get(node.op)
    if neutral is None:
        return None
    x, other = node.inputs
    is_neutral = other.op == "constant" and not other.shape and other.attrs["value"] == neutral
    return x if is_neutral else None


def share_repeats(graph: Graph) -> Graph:
    """Compute once what several nodes compute alike."""
    first: dict[Hashable, Node] = {}

    def share(node: Node) -> Node:
        if node.op == "constant" and not node.shape:
            return first.setdefault(node.attrs["value"].tobytes(), node)
        if node.op in ("input", "constant"):
            return node
        return first.setdefault((node.op, node.inputs, *sorted(node.attrs.items())), node)

    return graph.rewrite(share)
