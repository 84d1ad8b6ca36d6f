"""Choosing how to compute each product and each long sum, from its shape alone."""

import math
from dataclasses import replace

from tatamu.backends.cpu.targets import Target
from tatamu.graph import Graph, Node, Sliding, at_batch, size_of
from tatamu.ops import Kind, kind_of
from tatamu.ops.movement import embed
from tatamu.ops.reduction import reduce_sum
from tatamu.passes.simplify import share_repeats

FEW_CHANNELS = 4  # as in an image: too few to pay for looking up an address for each tap
ONE_PIXEL = (Sliding(1, 1), Sliding(1, 1))


def choose_algorithms(graph: Graph, target: Target, batch: int) -> Graph:
    """Products become "tiled_" or "narrow_" nodes, which only this back end knows."""

    def rule(node: Node) -> Node | None:
        if node.op == "reduce_sum":
            return _sum_image_by_image(node)
        return _product(node, target, batch) if kind_of(node) is Kind.PRODUCT else None

    return share_repeats(graph.rewrite(rule))


def _sum_image_by_image(node: Node) -> Node | None:
    """A sum over everything has few results. Summing within each image first gives threads work."""
    (x,), axes = node.inputs, node.attrs["axes"]
    if axes[:1] != (0,) or x.shape[0] == 1 or math.prod(x.shape[a] for a in axes[1:]) < 16:
        return None
    return reduce_sum(reduce_sum(x, axes=axes[1:], keepdims=True), **node.attrs)


def _product(node: Node, target: Target, batch: int) -> Node:
    op = node.op.replace("dense", "conv")
    windows, groups = node.attrs.get("windows", ONE_PIXEL), node.attrs.get("groups", 1)
    first, second = node.inputs
    filters = node.shape if op == "conv_weight_grad" else second.shape
    outputs, inputs = filters[0] // groups, filters[1]
    if groups > 1 and (inputs if op == "conv_input_grad" else outputs) % target.lanes:
        return replace(node, op=f"narrow_{op}")

    images = at_batch(first.shape, batch)[0]
    along_batch = (
        len(filters) == 4 and groups == 1 and _fills_lanes_better(images, inputs, outputs, target)
    )
    if op != "conv_input_grad" and first.shape[1] <= FEW_CHANNELS:
        first, windows = _pad_ahead(first, windows)
    attrs = {"windows": windows, "groups": groups, "along_batch": along_batch}
    if op != "conv_weight_grad":
        return Node(f"tiled_{op}", (first, second), node.shape, attrs)

    lines = math.ceil(images / (target.lanes if along_batch else 1)) * windows[0].count
    slices = _slices(lines, windows[1].count, size_of(filters))
    shape = (slices, *filters) if slices > 1 else filters
    sums = Node(f"tiled_{op}", (first, second), shape, attrs | {"slices": slices})
    return reduce_sum(sums, axes=(0,), keepdims=False) if slices > 1 else sums


def _fills_lanes_better(images: int, inputs: int, outputs: int, target: Target) -> bool:
    """Whether vectors should lie along the batch. An image's own channels need no gradient."""

    def filled(count: int) -> float:
        return count / (count + -count % target.lanes)

    channels = min(filled(outputs), filled(inputs) if inputs > FEW_CHANNELS else 1)
    return max(inputs, outputs) <= 32 and channels < 0.8 * filled(images)


def _pad_ahead(x: Node, windows: tuple[Sliding, ...]) -> tuple[Node, tuple[Sliding, ...]]:
    if not any(window.overhangs for window in windows):
        return x, windows
    padded = tuple(replace(w, size=w.before + w.size + w.after, before=0, after=0) for w in windows)
    starts, shape = (0, 0, *(w.before for w in windows)), (*x.shape[:2], *(w.size for w in padded))
    return embed(x, starts=starts, steps=(1, 1, 1, 1), shape=shape, fill=0.0), padded


def _slices(lines: int, line_length: int, weights: int) -> int:
    """As many as leave each tile enough steps, and all of the partial sums room in the cache."""
    return max(1, min(32, lines, lines * line_length // 48, 2**17 // weights))
