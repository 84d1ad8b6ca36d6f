"""Rewrites that remove work from a lowered graph and change at most how its values round."""

from collections.abc import Callable, Hashable

from tatamu.graph import Graph, Node, Sliding
from tatamu.ops.convolution import conv_weight_grad
from tatamu.ops.covariance import each_pixel
from tatamu.ops.elementwise import div, mul, sqrt
from tatamu.ops.movement import view


def simplify(graph: Graph) -> Graph:
    return share_repeats(
        graph.rewrite(lambda node: _shortcut(node) or _drop_neutral(node) or _easy_power(node))
    )


def _shortcut(node: Node) -> Node | None:
    """Skips what changes nothing. Views keep the elements' order, so only a chain's last counts."""
    if node.op == "detach":  # it has done its work once the gradients are built
        return node.inputs[0]
    if node.op == "outer_sum":  # so has this, whose gradient is simpler than a general product's
        (x,) = node.inputs
        return conv_weight_grad(x, x, windows=each_pixel(x), groups=1)
    if node.op in ("sum_pool", "max_pool") and all(
        w == Sliding(w.size, w.size) for w in node.attrs["windows"]
    ):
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


def _easy_power(node: Node) -> Node | None:
    """In general a power takes a logarithm and an exponential."""
    if node.op != "power" or node.inputs[1].op != "constant" or node.inputs[1].shape:
        return None
    x = node.inputs[0]
    forms: dict[float, Callable[[], Node]] = {
        0.5: lambda: sqrt(x),
        0.75: lambda: mul(sqrt(x), sqrt(sqrt(x))),
        1: lambda: x,
        2: lambda: mul(x, x),
        3: lambda: mul(x, mul(x, x)),
    }
    exponent = float(node.inputs[1].attrs["value"])
    if abs(exponent) not in forms:
        return None
    return forms[exponent]() if exponent > 0 else div(1, forms[-exponent]())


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
