"""Choosing how to compute each product.

Products become nodes that only this back end knows, with all that their kernels need as attributes.
"""

import math
from dataclasses import replace

from tatamu.backends.cpu.costs import Shapes, best_tile
from tatamu.backends.cpu.dsl import ceil_div
from tatamu.backends.cpu.kernels.weight_gradient import BLOCK_SIDE
from tatamu.backends.cpu.precision import Quantised, in_bfloat16, to_bfloat16, words
from tatamu.backends.cpu.rewrites import in_slices, rewrite_sum_or_join
from tatamu.backends.cpu.targets import Element, Target
from tatamu.backends.cpu.winograd_choice import WinogradChooser, longest_sides
from tatamu.graph import Graph, Node, at_batch, size_of
from tatamu.graph.windows import ONE_PIXEL
from tatamu.ops import Kind, kind_of
from tatamu.ops.elementwise import mul
from tatamu.ops.movement import view
from tatamu.passes.strides import in_blocks, pad_ahead, space_to_depth

FEW_CHANNELS = 4  # as in an image: too few to pay for looking up an address for each tap


def choose_algorithms(graph: Graph, target: Target, batch: int, precision: str) -> Graph:
    chooser = Chooser(target, batch, bool(graph.updates), is_16_bit=precision == "bfloat16")
    sides = iter(longest_sides(graph))
    # A rearranged input is made again for the weights' gradient: keeping it would cost memory.
    graph = graph.rewrite(lambda node: chooser.rewrite(node, next(sides)))
    return graph if chooser.dot is Element.FLOAT32 else in_bfloat16(graph)


class Chooser:
    def __init__(self, target: Target, batch: int, trains: bool, is_16_bit: bool) -> None:
        self.target, self.lanes, self.batch, self.trains = target, target.lanes, batch, trains
        self.is_16_bit, self._winograd = is_16_bit, WinogradChooser(target, trains)
        has_bfloat16 = is_16_bit and target.speed(Element.BFLOAT16)
        self.dot = Element.BFLOAT16 if has_bfloat16 else Element.FLOAT32  # for direct products

    def rewrite(self, node: Node, longest_side: int) -> Node | None:
        if kind_of(node) is not Kind.PRODUCT:
            return rewrite_sum_or_join(node, self.lanes)
        op = node.op.replace("dense", "conv")
        windows, groups = node.attrs.get("windows", ONE_PIXEL), node.attrs.get("groups", 1)
        filters = node.shape if op == "conv_weight_grad" else node.inputs[1].shape
        images = at_batch(node.inputs[0].shape, self.batch)[0]
        shapes = Shapes(images, filters[1], filters[0] // groups, windows)

        made = shapes.channels if op == "conv_input_grad" else shapes.filters
        is_large = size_of(filters) > self.target.cache
        if groups > 1 and made % self.lanes:
            return replace(node, op=f"narrow_{op}")
        if (quantised := Quantised.of(node)) and (exact := self._in_int8(node, quantised, shapes)):
            return exact
        if self._skips_zeros(node, shapes):
            x, w = node.inputs
            w = to_bfloat16(w) if self.dot is Element.BFLOAT16 else w
            return Node("sparse_dense", (x, w), node.shape)
        if node.op == "dense_input_grad" and is_large and 4 <= images <= 128:
            # Along the batch, the weights are read as they lie and need not be transposed.
            return self._direct(replace(node, op=op), shapes, groups, along_batch=True)
        dot = self._dot_for(node, shapes, groups)
        if len(filters) == 2 or groups > 1:
            return self._direct(replace(node, op=op), shapes, groups, dot=dot)
        if self._fills_lanes_better(shapes):
            return self._direct(node, shapes, groups, along_batch=True)
        in_16_bits = self.is_16_bit or quantised is not None
        transformed = self._winograd.rewrite(node, shapes, longest_side, dot, in_16_bits)
        return transformed or self._direct(node, shapes, groups, dot=dot)

    def _skips_zeros(self, node: Node, shapes: Shapes) -> bool:
        is_large = shapes.channels * shapes.filters > self.target.cache
        return node.op == "dense" and is_large and shapes.images == 1 and not self.trains

    def _dot_for(self, node: Node, shapes: Shapes, groups: int) -> Element:
        """Weights that change at every step must be used often enough to pay for rounding them."""
        uses = shapes.images * math.prod(window.count for window in shapes.windows)
        depth = shapes.filters if node.op.endswith("input_grad") else shapes.channels
        is_gradient = node.op.endswith("weight_grad")
        suits = depth > FEW_CHANNELS and (groups == 1 or not (is_gradient or depth % 2))
        pays = not self.trains or (uses >= 64 and len(node.inputs[0].shape) == 4)
        return self.dot if suits and pays else Element.FLOAT32

    def _in_int8(self, node: Node, operands: Quantised, shapes: Shapes) -> Node | None:
        """The product of the levels, in whole numbers, and then scaled."""
        x, w, groups = operands.levels, operands.weight_levels, node.attrs.get("groups", 1)
        if self._skips_zeros(node, shapes):
            sums = Node("sparse_dense", (node.inputs[0], w), node.shape)
            return mul(sums, view(operands.weight_scales, shape=w.shape[:1]))
        may_overflow = size_of(w.shape[1:]) * 255 * 128 >= 2**31
        if not self.target.speed(Element.INT8) or may_overflow or (groups > 1 and w.shape[1] % 4):
            return None
        is_plain = len(w.shape) == 4 and groups == 1
        if is_plain and (
            self._fills_lanes_better(shapes)
            or self._winograd.rewrite(node, shapes, 8, Element.INT8, True)
        ):
            return None  # another way is faster, on the values that the levels stand for

        windows = shapes.windows
        if is_plain and x.shape[1] <= FEW_CHANNELS and all(s.dilation == 1 for s in windows):
            windows, image_cuts, filter_cuts = zip(*map(in_blocks, windows), strict=True)
            x, w = space_to_depth(x, image_cuts, operands.zero), space_to_depth(w, filter_cuts)
        if operands.zero:  # padding is at that level too
            x, windows = pad_ahead(x, windows, operands.zero)
        shapes = replace(shapes, channels=w.shape[1], windows=windows)
        product = Node("conv", (x, w), node.shape)
        return operands.value_of(self._direct(product, shapes, groups, dot=Element.INT8))

    def _fills_lanes_better(self, shapes: Shapes) -> bool:
        """Whether vectors should lie along the batch. An image's own channels need no gradient."""

        def filled(count: int) -> float:
            return count / (count + -count % self.lanes)

        inputs = filled(shapes.channels) if shapes.channels > FEW_CHANNELS else 1
        is_narrow = max(shapes.channels, shapes.filters) <= 32
        return is_narrow and min(inputs, filled(shapes.filters)) < 0.7 * filled(shapes.images)

    def _direct(
        self,
        node: Node,
        shapes: Shapes,
        groups: int,
        along_batch: bool = False,
        dot: Element = Element.FLOAT32,
    ) -> Node:
        (first, second), windows = node.inputs, tuple(shapes.windows)
        is_backward = node.op == "conv_input_grad"
        if not is_backward and first.shape[1] <= FEW_CHANNELS:
            first, windows = pad_ahead(first, windows)
        images = ceil_div(shapes.images, self.lanes if along_batch else 1)
        columns = ceil_div(
            shapes.channels if is_backward else shapes.filters, 1 if along_batch else self.lanes
        )
        pixels = images * math.prod(window.count for window in windows)
        tile = best_tile(self.target.for_dots_of(dot), pixels, columns, exact=groups > 1)
        attrs = {"windows": windows, "groups": groups, "along_batch": along_batch, "tile": tile}
        if dot is not Element.FLOAT32:
            attrs["dot"] = dot
            first = to_bfloat16(first) if dot is Element.BFLOAT16 else first
        if node.op != "conv_weight_grad":
            if dot is not Element.FLOAT32:
                second = words(second, dot, axis=0 if is_backward else 1)
            return Node(f"direct_{node.op}", (first, second), node.shape, attrs)

        # The gradient is laid out in the forward pass's panels, so that the update can join it.
        rows = shapes.channels if any(w.overhangs for w in windows) else size_of(node.shape[1:])
        attrs |= {"panel": tile[1], "tile": best_tile(self.target, rows, columns)}
        blocks = groups * math.prod(
            ceil_div(n, BLOCK_SIDE) for n in (size_of(node.shape[1:]), shapes.filters)
        )
        # Enough slices for 16 items, as long as each has a line and some dozens of pixels.
        slices = max(1, min(ceil_div(16, blocks), images * windows[0].count, pixels // 48))
        if dot is Element.BFLOAT16:
            attrs["tile"] = best_tile(self.target, shapes.channels, columns)
            inputs = first, to_bfloat16(second)
            return in_slices("direct_paired_conv_weight_grad", inputs, node.shape, attrs, slices)
        return in_slices("direct_conv_weight_grad", (first, second), node.shape, attrs, slices)
