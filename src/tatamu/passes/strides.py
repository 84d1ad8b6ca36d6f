"""A strided convolution as one of stride 1: each stride x stride block of pixels becomes channels."""

from collections.abc import Sequence

from tatamu.graph import Node, Sliding
from tatamu.ops.movement import embed, extract, permute, view

ONES, ZEROS = (1, 1, 1, 1), (0, 0, 0, 0)


def unit_stride(window: Sliding) -> Sliding:
    """The window over the blocks. Its padding is already in them."""
    if window.stride == 1:
        return window
    taps = -(-window.taps // window.stride)
    return Sliding(window.count + taps - 1, window.count, taps)


def space_to_depth(x: Node, windows: Sequence[Sliding], filters: bool = False) -> Node:
    """For the images or, alike, for the filters, which zeros fill up to whole blocks."""
    if all(window.stride == 1 for window in windows):
        return x
    (n, c), (down, along) = x.shape[:2], windows
    height, width = (unit_stride(w).taps if filters else unit_stride(w).size for w in windows)
    starts = (0, 0, *(0 if filters or w.stride == 1 else w.before for w in windows))
    wanted = (n, c, height * down.stride, width * along.stride)
    padded = tuple(max(a + b, side) for a, b, side in zip(starts, x.shape, wanted, strict=True))
    x = extract(embed(x, starts=starts, steps=ONES, shape=padded, fill=0.0), starts=ZEROS, steps=ONES, shape=wanted)
    blocks = view(x, shape=(n, c, height, down.stride, width, along.stride))
    return view(permute(blocks, dims=(0, 1, 3, 5, 2, 4)), shape=(n, c * down.stride * along.stride, height, width))


def undo_space_to_depth(w: Node, windows: Sequence[Sliding]) -> Node:
    """For filters."""
    if all(window.stride == 1 for window in windows):
        return w
    (n, deep, height, width), (down, along) = w.shape, windows
    c = deep // (down.stride * along.stride)
    blocks = permute(view(w, shape=(n, c, down.stride, along.stride, height, width)), dims=(0, 1, 4, 2, 5, 3))
    whole = view(blocks, shape=(n, c, height * down.stride, width * along.stride))
    return extract(whole, starts=ZEROS, steps=ONES, shape=(n, c, down.taps, along.taps))
