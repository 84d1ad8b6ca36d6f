"""Choosing how to compute each product and each long sum.

Products become nodes that only this back end knows, with all that their kernels need as attributes.
"""

import functools
import math
from dataclasses import replace
from typing import Any

from tatamu.backends.cpu import costs
from tatamu.backends.cpu.costs import Shapes, best_tile
from tatamu.backends.cpu.dsl import ceil_div
from tatamu.backends.cpu.kernels.weight_gradient import BLOCK_SIDE
from tatamu.backends.cpu.kernels.winograd_int16 import longest_in_int16
from tatamu.backends.cpu.precision import Quantised, in_bfloat16, to_bfloat16, words
from tatamu.backends.cpu.targets import Element, Target
from tatamu.graph import BATCH, Graph, Node, Shape, Sliding, at_batch, size_of
from tatamu.ops import Kind, kind_of
from tatamu.ops.elementwise import add, mul
from tatamu.ops.movement import embed, extract, permute, view
from tatamu.ops.reduction import reduce_max, reduce_sum
from tatamu.ops.slicing import starts_of
from tatamu.passes.strides import depth_to_space, in_blocks, pad_ahead, space_to_depth

FEW_CHANNELS = 4  # as in an image: too few to pay for looking up an address for each tap
# Winograd's weight gradient takes this many channels, and this many tiles, at a time.
GRADIENT_BLOCK, GRADIENT_CHUNK = 128, 48
ONE_PIXEL = (Sliding(1, 1), Sliding(1, 1))


def choose_algorithms(graph: Graph, target: Target, batch: int, precision: str) -> Graph:
    chooser = Chooser(target, batch, bool(graph.updates), is_16_bit=precision == "bfloat16")
    counts = _products_after(graph).values()
    after, depth = iter(counts), max(counts, default=0)
    # A rearranged input is made again for the weights' gradient: keeping it would cost memory.
    graph = graph.rewrite(lambda node: chooser.rewrite(node, _longest_side(next(after), depth)))
    return graph if chooser.dot is Element.FLOAT32 else in_bfloat16(graph)


def _products_after(graph: Graph) -> dict[Node, int]:
    """For each node in running order, the most products on a way from it to an output."""
    counts = dict.fromkeys(graph.nodes, 0)
    for node in reversed(Graph((), graph.outputs).nodes):
        for source in node.inputs:
            counts[source] = max(counts[source], counts[node] + (kind_of(node) is Kind.PRODUCT))
    return counts


def _longest_side(products_after: int, depth: int) -> int:
    """Of a Winograd tile. Each step in size doubles the rounding error, every layer adds its own,
    and every later one may amplify it. So deep networks get smaller tiles, early on most of all."""
    return 9 if depth <= 20 else 8 if products_after <= 32 else 7


class Chooser:
    def __init__(self, target: Target, batch: int, trains: bool, is_16_bit: bool) -> None:
        self.target, self.lanes, self.batch, self.trains = target, target.lanes, batch, trains
        self.is_16_bit = is_16_bit
        has_bfloat16 = is_16_bit and target.speed(Element.BFLOAT16)
        self.dot = Element.BFLOAT16 if has_bfloat16 else Element.FLOAT32  # for direct products

    def rewrite(self, node: Node, longest_side: int) -> Node | None:
        if node.op == "reduce_sum":
            (x,), attrs = node.inputs, node.attrs
            if (
                len(x.shape) == 4
                and attrs == {"axes": (2, 3), "keepdims": True}
                and BATCH not in x.shape[1:]
            ):
                return reduce_sum(_as_one_row(x), axes=(3,), keepdims=True)
            return _sum_line_by_line(node)
        if node.op in ("sum_pool", "max_pool") and node.shape[2:] == (1, 1):
            return _global_pool(node)
        if node.op == "join":
            return self._join(node)
        if kind_of(node) is not Kind.PRODUCT:
            return None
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
        transformed = self._winograd(node, shapes, longest_side, dot, in_16_bits)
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
            self._fills_lanes_better(shapes) or self._winograd(node, shapes, 8, Element.INT8, True)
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

    def _join(self, node: Node) -> Node:
        """Whole vectors of channels are written straight into place by whoever makes them.

        Any other join is the sum of its parts, each among zeros.
        """
        parts, axis = node.inputs, node.attrs["axis"]
        is_plain = all(part.op == "input" for part in parts)  # and so would be transposed first
        joins_channels = (len(node.shape), axis) == (4, 1) and not is_plain
        if joins_channels and not any(part.shape[1] % self.lanes for part in parts[:-1]):
            return replace(node, op="assembled")
        placed = (
            embed(part, starts=starts, steps=(1,) * len(starts), shape=node.shape, fill=0.0)
            for part, starts in zip(parts, starts_of(parts, axis), strict=True)
        )
        return functools.reduce(add, placed)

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
            return _in_slices("direct_paired_conv_weight_grad", inputs, node.shape, attrs, slices)
        return _in_slices("direct_conv_weight_grad", (first, second), node.shape, attrs, slices)

    def _winograd(
        self, node: Node, shapes: Shapes, longest_side: int, rival: Element, in_16_bits: bool
    ) -> Node | None:
        """A strided layer first becomes one of stride 1, over blocks of its input.

        None where direct convolution in the type `rival` would be about as fast.
        """
        first, second = node.inputs
        windows, image_cuts, filter_cuts = zip(*map(in_blocks, shapes.windows), strict=True)
        longest = max(window.taps for window in windows)
        if any(window.dilation > 1 for window in shapes.windows) or not 1 < longest < longest_side:
            return None
        direct = costs.direct_cycles(shapes, self.target, rival)
        block = math.prod(cut.block for cut in image_cuts)
        shapes = replace(shapes, channels=shapes.channels * block, windows=windows)
        if node.op == "conv_input_grad":
            shapes = Shapes(
                shapes.images, shapes.filters, shapes.channels, tuple(map(_reversed, windows))
            )
        sides = {Element.FLOAT32: longest_side}
        if in_16_bits and self.target.speed(Element.INT16) and node.op != "conv_weight_grad":
            sides[Element.INT16] = longest_in_int16(shapes.channels)
        passes = 3 if self.trains else 1
        tilings = (
            costs.best_tiling(shapes, self.target, passes, side, element)
            for element, side in sides.items()
            if longest < side
        )
        tiling = min(tilings, key=lambda tiling: tiling.cycles)
        # Blocks must be rearranged, and multiply the filters' size. They have to gain more.
        is_bloated = block > 1 and tiling.cells * shapes.channels * shapes.filters > 2**23
        if tiling.cycles > (0.9 if block == 1 else 0.8) * direct or is_bloated:
            return None

        if node.op == "conv_weight_grad":
            dw = self._transformed_gradient(
                space_to_depth(first, image_cuts), second, shapes, tiling
            )
            return depth_to_space(dw, filter_cuts)
        w = space_to_depth(second, filter_cuts)
        if node.op == "conv":
            return self._transformed(space_to_depth(first, image_cuts), w, shapes, tiling)
        return depth_to_space(self._transformed(first, _flipped(w), shapes, tiling), image_cuts)

    def _transformed(self, x: Node, w: Node, shapes: Shapes, tiling: costs.Tiling) -> Node:
        vectors = ceil_div(shapes.filters, self.lanes)
        tile = best_tile(self.target.for_dots_of(tiling.element), tiling.count, vectors, tallest=14)
        attrs: dict[str, Any] = {"windows": shapes.windows, "outputs": tiling.outputs, "tile": tile}
        rows, ending = shapes.channels, ""
        if tiling.element is Element.INT16:
            rows, ending = ceil_div(rows, 2 * self.lanes) * self.lanes + 1, "_int16"
            attrs["dot"] = Element.INT16
        sides = ceil_div(vectors, tile[1]), tiling.cells, rows, tile[1] * self.lanes
        filters = Node(f"winograd_filters{ending}", (w,), sides, attrs)
        chunk = costs.chunk_of(tiling, shapes, tile, self.target)
        shape = (x.shape[0], shapes.filters, *(window.count for window in shapes.windows))
        return Node(f"winograd_conv{ending}", (x, filters), shape, attrs | {"chunk": chunk})

    def _transformed_gradient(
        self, x: Node, dy: Node, shapes: Shapes, tiling: costs.Tiling
    ) -> Node:
        vectors = [ceil_div(n, self.lanes) for n in (shapes.channels, shapes.filters)]
        blocks = [ceil_div(n * self.lanes, GRADIENT_BLOCK) for n in vectors]
        channels, filters = map(ceil_div, vectors, blocks)
        tile = best_tile(
            self.target, min(shapes.channels, channels * self.lanes), filters, 14, exact=True
        )
        attrs: dict[str, Any] = {"windows": shapes.windows, "outputs": tiling.outputs, "tile": tile}
        attrs |= {"block": (channels, filters), "chunk": GRADIENT_CHUNK}
        slices = max(1, min(ceil_div(8, math.prod(blocks)), tiling.count // 16))
        shape = (shapes.filters, shapes.channels, *(window.taps for window in shapes.windows))
        return _in_slices("winograd_conv_weight_grad", (x, dy), shape, attrs, slices)


def _in_slices(
    op: str, inputs: tuple[Node, Node], shape: Shape, attrs: dict[str, Any], slices: int
) -> Node:
    """The number of slices follows from the shape alone, so any threads give the same bits."""
    sums = Node(op, inputs, (slices, *shape) if slices > 1 else shape, attrs | {"slices": slices})
    return reduce_sum(sums, axes=(0,), keepdims=False) if slices > 1 else sums


def _global_pool(node: Node) -> Node | None:
    """As a reduction, it reads whole vectors in any layout."""
    (x,), reduce = node.inputs, reduce_sum if node.op == "sum_pool" else reduce_max
    if any(w.taps != w.size or w.dilation > 1 or w.overhangs for w in node.attrs["windows"]):
        return None
    return reduce(_as_one_row(x), axes=(3,), keepdims=True)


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


def _reversed(window: Sliding) -> Sliding:
    """At stride 1, the input's gradient is the output's, convolved with `_flipped` filters."""
    return Sliding(window.count, window.size, window.taps, before=window.taps - 1 - window.before)


def _flipped(w: Node) -> Node:
    last = (0, 0, *(taps - 1 for taps in w.shape[2:]))
    return permute(extract(w, starts=last, steps=(1, 1, -1, -1), shape=w.shape), dims=(1, 0, 2, 3))
