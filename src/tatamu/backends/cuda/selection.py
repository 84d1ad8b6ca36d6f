"""From a graph to its kernels: types and slices, then fusion."""

from dataclasses import dataclass, replace
from functools import cached_property

from tatamu.backends.cuda.kernel import Kernel, Storage, Target
from tatamu.backends.cuda.product import Product, slices_of_product
from tatamu.backends.cuda.sweep import Sweep, slices_of_sum
from tatamu.graph import BATCH, Graph, Node
from tatamu.ops import OPS, Kind, kind_of
from tatamu.passes.fusion import fixed_nodes, fuse, is_normalised_activation, with_own_results

NARROWEST_TILE = 16
OWN_KINDS = {
    "to_bfloat16": Kind.ELEMENTWISE,
    "narrow_conv": Kind.WINDOW,
    "narrow_conv_input_grad": Kind.WINDOW,
}


@dataclass(frozen=True)
class Arrangement:
    """A graph with its storage. It answers fusion's questions about this back end."""

    graph: Graph

    @cached_property
    def storage(self) -> Storage:
        graph = self.graph
        seen = (node for node in graph.nodes if node.attrs.get("in_order"))
        homes = {value: weight for weight, value in graph.updates.items()}
        return Storage({*graph.inputs, *graph.outputs, *seen}, homes)

    @cached_property
    def fixed(self) -> set[Node]:
        return fixed_nodes(self.graph)

    def kind(self, node: Node) -> Kind:
        return _kind(node)

    def leads(self, node: Node) -> bool:
        return _kind(node) is Kind.PRODUCT or node.op == "pause"

    def may_follow(self, first: Node, node: Node) -> bool:
        return first.op != "pause" and not self.leads(node)

    def same_loops(self, a: Node, b: Node) -> bool:
        is_alike = a.shape == b.shape and self.storage.order(a) == self.storage.order(b)
        return is_alike and (a in self.fixed) == (b in self.fixed)

    def must_be_stored(self, node: Node, reader: Node) -> bool:
        if _kind(reader) is Kind.WINDOW and not is_normalised_activation(node):
            return True
        return _kind(node) is Kind.REDUCTION or _kind(reader) is Kind.PRODUCT


def select_kernels(
    graph: Graph, target: Target, batch: int, precision: str
) -> tuple[Arrangement, list[Kernel]]:
    graph = graph.rewrite(_narrow_groups)
    if precision == "bfloat16":
        graph = _in_bfloat16(graph)
    graph = graph.rewrite(lambda node: _in_slices(node, target, batch))
    arranged = Arrangement(with_own_results(graph))
    return arranged, [
        (Product if _kind(group.members[0]) is Kind.PRODUCT else Sweep)(
            group, arranged.storage, target, batch
        )
        for group in fuse(arranged.graph, arranged)
    ]


def _kind(node: Node) -> Kind:
    return OWN_KINDS.get(node.op) or kind_of(node)


def _narrow_groups(node: Node) -> Node | None:
    """Such as depthwise convolution, which would leave a product's tiles nearly empty."""
    if node.op in ("conv", "conv_input_grad") and (groups := node.attrs["groups"]) > 1:
        is_narrow = node.shape[1] // groups < NARROWEST_TILE / 2
        return replace(node, op=f"narrow_{node.op}") if is_narrow else None
    return None


def _in_bfloat16(graph: Graph) -> Graph:
    """Products take bfloat16. A map that one takes or makes is kept in no other type."""
    products = {node for node in graph.nodes if _may_be_narrow(node, bool(graph.updates))}
    maps = {x for node in products for x in (node, *node.inputs) if _is_map(x)}
    maps -= {*graph.outputs, *graph.updates.values()}
    originals, narrowed = iter(graph.nodes), dict[Node, Node]()

    def narrow(x: Node) -> Node:
        is_done = x.op == "to_bfloat16"
        return x if is_done else narrowed.setdefault(x, Node("to_bfloat16", (x,), x.shape))

    def rule(node: Node) -> Node:
        if (original := next(originals)) in products:
            node = replace(node, inputs=tuple(map(narrow, node.inputs)))
        return narrow(node) if original in maps else node

    return graph.rewrite(rule)


def _may_be_narrow(node: Node, trains: bool) -> bool:
    """Not a step's products of weights or statistics, as in Muon: their terms may cancel."""
    has_images = any(BATCH in x.shape or len(x.shape) == 4 for x in node.inputs)
    return _kind(node) is Kind.PRODUCT and (has_images or not trains)


def _is_map(node: Node) -> bool:
    return len(node.shape) == 4 and node.shape[0] in (BATCH, 1) and bool(node.inputs)


def _in_slices(node: Node, target: Target, batch: int) -> Node | None:
    """The slices are added up in a fixed order, not atomically, so a seed gives the same bits."""
    count = {Kind.PRODUCT: slices_of_product, Kind.REDUCTION: slices_of_sum}.get(_kind(node))
    if count is None or (slices := count(node, target, batch)) < 2:
        return None
    parts = Node(node.op, node.inputs, (slices, *node.shape), {**node.attrs, "slices": slices})
    combine = OPS["reduce_max" if node.op == "reduce_max" else "reduce_sum"]
    return combine(parts, axes=(0,), keepdims=False)
