"""Which values are held in fewer than 32 bits, and weights as words for the narrow dot products."""

import math
from dataclasses import dataclass, replace

from tatamu.backends.cpu.dsl import ceil_div
from tatamu.backends.cpu.targets import Element
from tatamu.graph import Graph, Node
from tatamu.ops.elementwise import mul, sub
from tatamu.ops.movement import view
from tatamu.ops.reduction import reduce_sum

CONVERSIONS = {
    "to_bfloat16": Element.BFLOAT16,
    "to_uint8": Element.UINT8,
    "to_int8": Element.INT8,
}
MAKE_MAPS = (
    *("direct_conv", "direct_conv_input_grad", "winograd_conv", "winograd_conv_int16"),
    *("where", "max_pool_grad"),  # the gradients of ReLU and of pooling
)
ONLY_PICK = ("copy", "view", "permute", "extract", "max_pool", "assembled")


def element_of(node: Node) -> Element:
    """The narrowest type that holds all of its values."""
    if node.op in ONLY_PICK or (node.op == "embed" and node.attrs["fill"] in range(256)):
        first, *others = map(element_of, node.inputs)
        return first if all(other is first for other in others) else Element.FLOAT32
    return CONVERSIONS.get(node.op, Element.FLOAT32)


def to_bfloat16(x: Node) -> Node:
    if element_of(x) is Element.BFLOAT16:
        return x
    if x.op == "assembled":  # whoever makes a part writes it narrow
        return replace(x, inputs=tuple(map(to_bfloat16, x.inputs)))
    return Node("to_bfloat16", (x,), x.shape)


def words(w: Node, element: Element, axis: int) -> Node:
    """A word holds neighbours along `axis`."""
    shape = (*w.shape[:axis], ceil_div(w.shape[axis], element.per_word), *w.shape[axis + 1 :])
    return Node("words", (w,), shape, {"element": element, "axis": axis})


def in_bfloat16(graph: Graph) -> Graph:
    """Where a product needs a value in bfloat16, all of its readers take that, so it is stored only
    once. The other large maps of a step are narrowed too, which halves the traffic to memory."""
    wanted = {node.inputs[0] for node in graph.nodes if node.op == "to_bfloat16"}
    wanted.update(filter(_is_large_map, graph.nodes))
    wanted -= {*graph.outputs, *graph.updates.values()}
    originals = iter(graph.nodes)

    def rule(node: Node) -> Node | None:
        original = next(originals)
        if node.op == "to_bfloat16":
            return to_bfloat16(node.inputs[0])
        return to_bfloat16(node) if original in wanted and node.inputs else None

    return graph.rewrite(rule)


def _is_large_map(node: Node) -> bool:
    if len(node.shape) != 4 or node.shape[1] < 32 or node.attrs.get("dot") is Element.INT8:
        return False
    if node.op == "max_pool_winners":  # bfloat16 holds whole numbers up to 256
        return math.prod(window.taps for window in node.attrs["windows"]) <= 256
    return node.op in MAKE_MAPS and not node.attrs.get("along_batch")


@dataclass(frozen=True)
class Quantised:
    """A product's operands, as (levels - zero) * scale and weight levels * scales."""

    levels: Node
    zero: float
    scale: Node
    weight_levels: Node
    weight_scales: Node

    @classmethod
    def of(cls, product: Node) -> "Quantised | None":
        x, w = product.inputs
        if product.op not in ("conv", "dense") or (x.op, w.op) != ("mul", "mul"):
            return None
        (levels, scale), (weight_levels, weight_scales), zero = x.inputs, w.inputs, 0.0
        if levels.op == "sub" and levels.inputs[1].op == "constant" and not levels.inputs[1].shape:
            levels, zero = levels.inputs[0], float(levels.inputs[1].attrs["value"])
        by_filter = w.shape[:1] + (1,) * (len(w.shape) - 1)
        is_exact = (element_of(levels), element_of(weight_levels)) == (Element.UINT8, Element.INT8)
        if (
            is_exact
            and zero in range(256)
            and (scale.shape, weight_scales.shape) == ((), by_filter)
        ):
            return cls(levels, zero, scale, weight_levels, weight_scales)
        return None

    def value_of(self, sums: Node) -> Node:
        """What the product of the levels stands for."""
        w = self.weight_levels
        by_channel = w.shape[:1] + (1,) * (len(w.shape) - 2)
        if self.zero:
            totals = reduce_sum(w, axes=tuple(range(1, len(w.shape))), keepdims=False)
            sums = sub(sums, view(mul(totals, self.zero), shape=by_channel))
        return mul(sums, view(mul(self.weight_scales, self.scale), shape=by_channel))
