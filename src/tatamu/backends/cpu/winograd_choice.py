"""Whether a convolution gains from Winograd's algorithm, and with which tiles."""

import math
from dataclasses import replace
from typing import Any

from tatamu.backends.cpu import costs
from tatamu.backends.cpu.costs import Shapes, best_tile
from tatamu.backends.cpu.dsl import ceil_div
from tatamu.backends.cpu.kernels.winograd_int16 import longest_in_int16
from tatamu.backends.cpu.rewrites import in_slices
from tatamu.backends.cpu.targets import Element, Target
from tatamu.graph import Graph, Node, Sliding
from tatamu.ops import Kind, kind_of
from tatamu.ops.movement import extract, permute
from tatamu.passes.strides import depth_to_space, in_blocks, space_to_depth

# Winograd's weight gradient takes this many channels, and this many tiles, at a time.
GRADIENT_BLOCK, GRADIENT_CHUNK = 128, 48


def longest_sides(graph: Graph) -> list[int]:
    """For each node in running order."""
    counts = _products_after(graph).values()
    depth = max(counts, default=0)
    return [_longest_side(count, depth) for count in counts]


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


class WinogradChooser:
    def __init__(self, target: Target, trains: bool) -> None:
        self.target, self.lanes, self.trains = target, target.lanes, trains

    def rewrite(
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
        return in_slices("winograd_conv_weight_grad", (x, dy), shape, attrs, slices)


def _reversed(window: Sliding) -> Sliding:
    """At stride 1, the input's gradient is the output's, convolved with `_flipped` filters."""
    return Sliding(window.count, window.size, window.taps, before=window.taps - 1 - window.before)


def _flipped(w: Node) -> Node:
    last = (0, 0, *(taps - 1 for taps in w.shape[2:]))
    return permute(extract(w, starts=last, steps=(1, 1, -1, -1), shape=w.shape), dims=(1, 0, 2, 3))
