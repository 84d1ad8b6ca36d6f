"""Giving every node a layout.

Products insist on theirs. Other nodes follow their inputs; those whose inputs do not care follow
their readers; and the rest are plain. Any kernel can read any layout, so following is only a
matter of speed.
"""

from dataclasses import dataclass, replace
from functools import cache, cached_property

from tatamu.backends.cpu.algorithms import FEW_CHANNELS
from tatamu.backends.cpu.dsl import ceil_div
from tatamu.backends.cpu.layout import Layout
from tatamu.backends.cpu.precision import element_of
from tatamu.graph import Graph, Node, size_of
from tatamu.ops import Kind, kind_of
from tatamu.ops.elementwise import copy
from tatamu.ops.slicing import starts_of
from tatamu.passes.fusion import fixed_nodes, is_normalised_activation, with_own_results

# The nodes that `algorithms` makes, by the first word of their names.
FAMILIES = {
    "direct": Kind.PRODUCT,
    "winograd": Kind.PRODUCT,
    "sparse": Kind.PRODUCT,
    "narrow": Kind.WINDOW,
    "assembled": Kind.PRODUCT,
}
OWN_KINDS = {"to_bfloat16": Kind.ELEMENTWISE, "words": Kind.VIEW}
PORTABLE_PANEL = 16  # whole vectors of any target
SPARSE_ROW = 2048  # floats of weights that lie together: enough for memory to reach full speed


@dataclass(frozen=True)
class Arrangement:
    """A graph with its layouts. It answers fusion's questions about this back end."""

    graph: Graph
    layouts: dict[Node, Layout]

    @cached_property
    def homes(self) -> dict[Node, tuple[Node, int]]:
        """Nodes that live in another's buffer, from this channel on."""
        homes = {value: (weight, 0) for weight, value in self.graph.updates.items()}
        for whole in (node for node in self.graph.nodes if node.op == "assembled"):
            for part, starts in zip(whole.inputs, starts_of(whole.inputs, 1), strict=True):
                homes[part] = whole, starts[1]
        return homes

    @cached_property
    def fixed(self) -> set[Node]:
        return fixed_nodes(self.graph, changing=self.homes)

    def kind(self, node: Node) -> Kind:
        return _kind(node)

    def leads(self, node: Node) -> bool:
        return _kind(node) is Kind.PRODUCT or node.op == "pause" or "across" in node.attrs

    def may_follow(self, first: Node, node: Node) -> bool:
        if "across" in node.attrs:
            return "across" in first.attrs
        stands_alone = first.op.startswith(("pause", "assembled", "winograd_filters"))
        return not stands_alone and not self.leads(node)

    def same_loops(self, a: Node, b: Node) -> bool:
        is_alike = a.shape == b.shape and self.layouts[a] == self.layouts[b]
        return is_alike and (a in self.fixed) == (b in self.fixed)

    def must_be_stored(self, node: Node, reader: Node) -> bool:
        if reader.op.startswith("winograd_filters"):
            return False
        if reader.op.startswith("winograd") and node.op == "view":  # blocks of pixels as channels
            (blocks,), lanes = node.inputs, self.layouts[node].width
            is_in_vectors = (
                blocks.op == "permute" and len(blocks.shape) == 6 and not blocks.shape[3] % lanes
            )
            return not is_in_vectors
        if reader.op.startswith("winograd") or _kind(reader) is Kind.WINDOW:
            return not is_normalised_activation(node)
        is_first_stage = _kind(node) is _kind(reader) is Kind.REDUCTION
        return is_first_stage or _kind(reader) is Kind.PRODUCT


def arrange(graph: Graph, lanes: int) -> Arrangement:
    graph, layouts = _follow_inputs(with_own_results(graph), lanes)
    for weight, value in graph.updates.items():
        if value in layouts:  # that of its gradient, if nothing else has asked for one
            layouts.setdefault(weight, layouts[value])
    for node in graph.outputs:
        layouts[node] = Layout.plain(node.shape)
    for node in reversed(graph.nodes):
        layout = layouts.setdefault(node, Layout.plain(node.shape))
        for source in node.inputs:
            if _kind(node) not in (Kind.REDUCTION, Kind.PRODUCT) and _suits(layout, node, source):
                layouts.setdefault(source, layout)
    for weight, value in graph.updates.items():
        layouts[value] = layouts[weight]
    for node in set(graph.nodes).difference(graph.updates.values()):
        if layouts[node].blocked is not None:
            layouts[node] = replace(layouts[node], element=element_of(node))
    return _mark_sums_across_lanes(graph, layouts)


def _kind(node: Node) -> Kind:
    return _own_kind(node.op) or kind_of(node)


@cache
def _own_kind(op: str) -> Kind | None:
    return FAMILIES.get(op.partition("_")[0]) or OWN_KINDS.get(op)


def _follow_inputs(graph: Graph, lanes: int) -> tuple[Graph, dict[Node, Layout]]:
    layouts: dict[Node, Layout] = {}
    copies: dict[tuple[Node, Layout], Node] = {}

    def laid_out(node: Node, layout: Layout | None) -> Node:
        if layout is None or layouts.setdefault(node, layout) == layout:
            return node
        if (node, layout) not in copies:
            copies[node, layout] = copy(node)
            layouts[copies[node, layout]] = layout
        return copies[node, layout]

    def rule(node: Node) -> Node:
        if node.op == "assembled":
            node = replace(node, inputs=tuple(map(copy, node.inputs)))
            layouts.update(dict.fromkeys([node, *node.inputs], Layout((0, 2, 3, 1), 1, lanes)))
        elif node.op.startswith(tuple(FAMILIES)):
            *needs, layout = _product_layouts(node, lanes)
            node = replace(node, inputs=tuple(map(laid_out, node.inputs, [*needs, None])))
            layouts[node] = layout
        elif node.op == "words":
            pass  # its product decides
        elif node.op == "pause" and not node.attrs["in_order"]:
            layouts[node] = _portable(node)
        elif node.op in ("input", "pause"):
            layouts[node] = Layout.plain(node.shape)
        elif (inherited := _inherited(node, layouts)) is not None:
            layouts[node] = inherited
        return node

    return graph.rewrite(rule), layouts


def _portable(node: Node) -> Layout:
    """The same on every target and at every batch size, yet near to how any of them has filters."""
    if len(node.shape) < 2 or node.shape[0] < PORTABLE_PANEL:
        return Layout.plain(node.shape)
    return Layout((0, *range(2, len(node.shape)), 1), 0, PORTABLE_PANEL)


def _product_layouts(node: Node, lanes: int) -> tuple[Layout | None, Layout | None, Layout]:
    """For its two inputs, where it cares, and for its result."""
    first, rank = node.inputs[0], len(node.inputs[0].shape)
    along_batch, pixels = node.attrs.get("along_batch"), tuple(range(2, rank))
    images = Layout((0, *pixels, 1), 0 if along_batch else 1, lanes)
    plain = Layout.plain(first.shape)
    if node.op.startswith("winograd_filters"):
        return None, None, plain
    if node.op in ("winograd_conv", "winograd_conv_int16"):
        return images, None, images
    if node.op == "sparse_dense":
        vectors = ceil_div(node.shape[1], lanes)
        row = ceil_div(vectors, max(2, ceil_div(vectors * lanes, SPARSE_ROW))) * lanes
        return None, Layout((0, 1), 0, row), images

    is_direct = node.op.startswith("direct")
    width = lanes * (node.attrs.get("panel") or node.attrs["tile"][1] if is_direct else 1)
    filters = plain if along_batch else Layout((0, *pixels, 1), 0, width)
    if node.op.endswith("_input_grad"):
        transposed = None if along_batch else Layout((1, *pixels, 0), 1, width)
        return images, transposed if is_direct else filters, images
    # Few channels would leave vectors mostly empty, and a tile reads its rows one by one anyway.
    is_few = first.shape[1] <= FEW_CHANNELS and "dot" not in node.attrs
    x = plain if is_direct and not along_batch and is_few else images
    if not node.op.endswith("_weight_grad"):
        return x, filters, images
    if len(node.shape) == rank:
        return x, images, filters
    blocked = None if filters.blocked is None else filters.blocked + 1
    return x, images, Layout((0, *(axis + 1 for axis in filters.order)), blocked, filters.width)


def _inherited(node: Node, layouts: dict[Node, Layout]) -> Layout | None:
    """The layout of the largest input that has a blocked one, where the node keeps that axis."""
    for source in sorted(node.inputs, key=lambda x: size_of(x.shape), reverse=True):
        layout = layouts.get(source.inputs[0] if source.op == "pause" else source)
        if layout is None or layout.blocked is None:
            continue
        if _kind(node) is Kind.REDUCTION:
            return _reduced(layout, node)
        if node.op == "view":
            return _viewed(layout, source, node)
        if node.op == "permute":
            moved_to = node.attrs["dims"].index
            return Layout(
                tuple(map(moved_to, layout.order)), moved_to(layout.blocked), layout.width
            )
        if _suits(layout, source, node):
            return layout
    return None


def _suits(layout: Layout, owner: Node, other: Node) -> bool:
    """Whether a neighbour can take over a blocked layout, with about as many lanes filled."""
    if layout.blocked is None or len(owner.shape) != len(other.shape):
        return False
    side = other.shape[layout.blocked]
    return side == owner.shape[layout.blocked] or side > FEW_CHANNELS


def _reduced(layout: Layout, node: Node) -> Layout:
    axes = node.attrs["axes"]
    if layout.blocked is None or layout.blocked in axes:
        return Layout.plain(node.shape)
    kept = [a for a in range(len(layout.order)) if node.attrs["keepdims"] or a not in axes]
    order = tuple(kept.index(axis) for axis in layout.order if axis in kept)
    return Layout(order, kept.index(layout.blocked), layout.width)


def _viewed(layout: Layout, source: Node, node: Node) -> Layout | None:
    """Between (N, C) and (N, C, 1, 1), nothing moves."""
    if layout.blocked == 1 and len(node.shape) > 1 and source.shape[:2] == node.shape[:2]:
        return Layout((0, *range(2, len(node.shape)), 1), 1, layout.width)
    return None


def _mark_sums_across_lanes(graph: Graph, layouts: dict[Node, Layout]) -> Arrangement:
    """A reduction along its input's vectors loads them whole, and combines their lanes last."""
    marked: dict[Node, Layout] = {}
    originals = iter(graph.nodes)

    def rule(node: Node) -> Node:
        layout = layouts[next(originals)]
        if _kind(node) is Kind.REDUCTION and layout.blocked is None:
            (x,) = node.inputs
            if (axis := marked[x].vector_axis(x.shape)) in node.attrs["axes"]:
                node = replace(node, attrs={**node.attrs, "across": axis})
        marked[node] = layout
        return node

    return Arrangement(graph.rewrite(rule), marked)
