"""Sums and joins in the forms that suit this back end's vectors and threads."""

import math
from dataclasses import replace
from typing import Any

from tatamu.graph import BATCH, Node, Shape, Sliding, Window, size_of
from tatamu.ops import OPS, Kind
from tatamu.ops.elementwise import copy
from tatamu.ops.movement import view
from tatamu.ops.reduction import reduce_max, reduce_sum


def rewrite_sum_or_join(node: Node, lanes: int) -> Node | None:
    if node.op == "reduce_sum":
        (x,), attrs = node.inputs, node.attrs
        if (
            len(x.shape) == 4
            and attrs == {"axes": (2, 3), "keepdims": True}
            and BATCH not in x.shape[1:]
        ):
            return reduce_sum(_as_one_row(x), axes=(3,), keepdims=True)
        return _sum_line_by_line(node)
    if node.op in ("sum_pool", "max_pool"):
        return _global_pool(node) or _pool_axis_by_axis(node)
    if node.op == "join":
        return _join(node, lanes)
    return None


def in_slices(
    op: str, inputs: tuple[Node, Node], shape: Shape, attrs: dict[str, Any], slices: int
) -> Node:
    """The number of slices follows from the shape alone, so any threads give the same bits."""
    sums = Node(op, inputs, (slices, *shape) if slices > 1 else shape, attrs | {"slices": slices})
    return reduce_sum(sums, axes=(0,), keepdims=False) if slices > 1 else sums


def _global_pool(node: Node) -> Node | None:
    """As a reduction, it reads whole vectors in any layout."""
    (x,), reduce = node.inputs, reduce_sum if node.op == "sum_pool" else reduce_max
    if not all(_sees_all(window) for window in node.attrs["windows"]):
        return None
    return reduce(_as_one_row(x), axes=(3,), keepdims=True)


def _sees_all(window: Window) -> bool:
    is_one = isinstance(window, Sliding) and window.count == 1 and not window.overhangs
    return is_one and window.taps == window.size


def _pool_axis_by_axis(node: Node) -> Node | None:
    """Vectors along a row must gather windows that lie far apart. So the rows are pooled first, in
    whole vectors, and few are left to gather from."""
    (x,), (down, along), pool = node.inputs, node.attrs["windows"], OPS[node.op]
    gathers = not isinstance(along, Sliding) or along.stride > 2
    if not gathers or down.taps <= (1 if x.op == "input" else 3):
        return None
    rows = pool(x, windows=(down, Sliding(along.size, along.size)))
    return pool(rows, windows=(Sliding(down.count, down.count), along))


def _as_one_row(x: Node) -> Node:
    return view(x, shape=(*x.shape[:2], 1, size_of(x.shape[2:])))


def _sum_line_by_line(node: Node) -> Node | None:
    """A sum over everything has few results. Summing each line first gives threads work."""
    (x,), axes = node.inputs, node.attrs["axes"]
    if axes[:1] != (0,) or math.prod(x.shape[a] for a in axes[1:]) < 16:
        return None
    # Lines are short enough for a second sum over the same values to find them in the cache.
    if len(axes) > 2 and x.shape[axes[-1]] >= 16:
        x = reduce_sum(x, axes=axes[-1:], keepdims=True)
    return reduce_sum(reduce_sum(x, axes=axes[1:], keepdims=True), **node.attrs)


def _join(node: Node, lanes: int) -> Node:
    """Whole vectors of channels are written straight into place by whoever makes them."""
    parts, axis = node.inputs, node.attrs["axis"]
    is_plain = all(part.op == "input" for part in parts)  # and so would be transposed first
    joins_channels = (len(node.shape), axis) == (4, 1) and not is_plain
    if joins_channels and not any(part.shape[1] % lanes for part in parts[:-1]):
        return replace(node, op="assembled")
    # Each reader gets the code of every part. A join of joins is stored, or that would multiply.
    return copy(node) if any(map(_is_view_of_join, parts)) else node


def _is_view_of_join(node: Node) -> bool:
    while node.op != "join" and getattr(OPS.get(node.op), "kind", None) is Kind.VIEW:
        node = node.inputs[0]
    return node.op == "join"
