"""Simpler windows on a rearranged image: a stride as more channels, padding as more pixels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tatamu.graph import Node, Shape, Sliding
from tatamu.graph.places import ceil_div
from tatamu.ops.movement import embed, extract, permute, view

ONES = (1, 1, 1, 1)


@dataclass(frozen=True)
class Cut:
    """Along one axis: `margin` zeros and then `size` cells, filled up to `count` blocks."""

    size: int
    margin: int
    block: int
    count: int


def in_blocks(window: Sliding) -> tuple[Sliding, Cut, Cut]:
    """The window over the blocks, the images' cut and the filters' cut.

    Blocks start at the image's edge, unless that would take a longer filter.
    """
    stride, odd = window.stride, window.before % window.stride
    taps = ceil_div(window.taps, stride)
    image_margin, filter_margin = (
        (0, -odd % stride) if -odd % stride + window.taps <= taps * stride else (odd, 0)
    )
    before = (window.before + filter_margin - image_margin) // stride
    size = ceil_div(image_margin + window.size, stride)
    return (
        Sliding(size, window.count, taps, before=before),
        Cut(window.size, image_margin, stride, size),
        Cut(window.taps, filter_margin, stride, taps),
    )


def space_to_depth(x: Node, cuts: Sequence[Cut], fill: float = 0.0) -> Node:
    (n, c), (down, along) = x.shape[:2], cuts
    if down.block == along.block == 1:
        return x
    x = embed(x, starts=_starts(cuts), steps=ONES, shape=(n, c, *_sides(cuts)), fill=fill)
    blocks = view(x, shape=(n, c, down.count, down.block, along.count, along.block))
    deep = (n, down.block * along.block * c, down.count, along.count)
    return view(permute(blocks, dims=(0, 3, 5, 1, 2, 4)), shape=deep)


def depth_to_space(x: Node, cuts: Sequence[Cut]) -> Node:
    (n, deep), (down, along) = x.shape[:2], cuts
    if down.block == along.block == 1:
        return x
    c = deep // (down.block * along.block)
    blocks = view(x, shape=(n, down.block, along.block, c, down.count, along.count))
    whole = view(permute(blocks, dims=(0, 3, 4, 1, 5, 2)), shape=(n, c, *_sides(cuts)))
    return extract(whole, starts=_starts(cuts), steps=ONES, shape=(n, c, down.size, along.size))


def pad_ahead(
    x: Node, windows: tuple[Sliding, ...], fill: float = 0.0
) -> tuple[Node, tuple[Sliding, ...]]:
    if not any(window.overhangs for window in windows):
        return x, windows
    sizes = (max(w.before + w.size, (w.count - 1) * w.stride + w.span) for w in windows)
    padded = tuple(
        replace(w, size=n, before=0, after=0) for w, n in zip(windows, sizes, strict=True)
    )
    starts, shape = (0, 0, *(w.before for w in windows)), (*x.shape[:2], *(w.size for w in padded))
    return embed(x, starts=starts, steps=(1, 1, 1, 1), shape=shape, fill=fill), padded


def _starts(cuts: Sequence[Cut]) -> Shape:
    return (0, 0, *(cut.margin for cut in cuts))


def _sides(cuts: Sequence[Cut]) -> Shape:
    return tuple(cut.count * cut.block for cut in cuts)
