"""Laying windows over an image, and cutting out what they see."""

from typing import TypeAlias

import numpy as np

from tatamu.errors import SettingError, ShapeError, whole_number
from tatamu.graph import BATCH, Array, Shape, Sliding, Window, Windows, show

Pair: TypeAlias = tuple[int, int]
# ((top, bottom), (left, right)), or as much as keeps the size. Where that is an odd amount,
# "same" puts the extra cell at the end and "same_lower" at the start.
Padding: TypeAlias = tuple[Pair, Pair] | str

NO_PADDING = ((0, 0), (0, 0))

# Patches come as (N, C, row, column, taps down, taps along). These move C past the place and back.
ROWS_FIRST, CHANNELS_FIRST = (0, 2, 3, 1, 4, 5), (0, 3, 1, 2, 4, 5)
LONGEST_STEP = 2**15  # keeps every position that a kernel computes far from overflow


def farthest_reach(size: int) -> int:
    """How many cells windows may cover along a side, padding included. Beyond this they would see
    next to nothing of the image, at a cost that its size no longer bounds."""
    return 4 * size + 512


def check_images(x: Shape) -> None:
    if len(x) != 4 or BATCH in x[1:]:
        hints = {2: "x[None, None]", 3: "x[None] for one image, or x[:, None] for grey ones"}
        hint = f" Add the missing sides: {hints[len(x)]}." if len(x) in hints else ""
        raise ShapeError(f"expects images as (N, C, H, W) but got {show(x)}.{hint}")


def slide(
    x: Shape,
    kernel_size: Shape,
    stride: Pair = (1, 1),
    padding: Padding = NO_PADDING,
    dilation: Pair = (1, 1),
    ceil_mode: bool = False,
) -> tuple[Sliding, Sliding]:
    check_images(x)
    pads: tuple[Pair | str, Pair | str] = (
        (padding, padding) if isinstance(padding, str) else padding
    )
    rows, columns = (
        _slide(*settings, ceil_mode)
        for settings in zip(x[2:], kernel_size, stride, pads, dilation, strict=True)
    )
    if any(w.before + w.size + w.after < w.span and w.count < 1 for w in (rows, columns)):
        raise ShapeError(
            f"has a {rows.span}x{columns.span} window, which does not fit in the {x[2]}x{x[3]} maps"
            f" of {show(x)}. Use larger images, a smaller window or more padding."
        )
    for w in rows, columns:
        if (reach := max(w.before + w.size + w.after, w.span)) > farthest_reach(w.size):
            raise ShapeError(
                f"has windows that reach over {reach:,} cells of a side of {w.size}, past the limit"
                f" of {farthest_reach(w.size):,}. Use less padding or a smaller window."
            )
    return rows, columns


def _slide(
    size: int, taps: int, stride: int, padding: Pair | str, dilation: int, ceil_mode: bool
) -> Sliding:
    for name, value in ("kernel_size", taps), ("stride", stride), ("dilation", dilation):
        whole_number(name, value, most=LONGEST_STEP)
    span = (taps - 1) * dilation + 1
    if padding in ("same", "same_lower"):
        needed = max(0, (size - 1) // stride * stride + span - size)
        before = needed // 2 if padding == "same" else needed - needed // 2
        after = needed - before
    elif isinstance(padding, str):
        raise SettingError(f'padding must be numbers, "same" or "valid", not {padding!r}.')
    else:
        before, after = (whole_number("padding", p, least=0, most=LONGEST_STEP) for p in padding)
    room = before + size + after - span
    count = (room + stride - 1 if ceil_mode else room) // stride + 1
    if ceil_mode and (count - 1) * stride >= before + size:
        count -= 1  # that window would start in the trailing padding
    return Sliding(size, count, taps, stride, dilation, before, after)


def tap_places(window: Window) -> Array:
    """The position of each tap of each window; `size`, one past the end, where it is outside."""
    index, tap = np.ogrid[: window.count, : window.taps]
    return np.where(window.is_inside(index, tap), window.position(index, tap), window.size)


def cut_patches(x: Array, windows: Windows, fill: float = 0.0) -> Array:
    """What each window sees, as (N, C, window row, window column, tap row, tap column)."""
    rows, columns = map(tap_places, windows)
    framed = np.pad(x, [(0, 0), (0, 0), (0, 1), (0, 1)], constant_values=fill)
    return framed.take(rows, axis=2).take(columns, axis=4).swapaxes(3, 4)


def add_patches(patches: Array, windows: Windows) -> Array:
    """The reverse of `cut_patches`: each goes back to its place, and overlaps add up."""
    rows, columns = windows
    n, c = patches.shape[:2]
    strips = np.zeros((n, c, rows.count, rows.taps, columns.size + 1), patches.dtype)
    for column, places in enumerate(tap_places(columns)):
        strips[..., places] += patches[:, :, :, column]
    framed = np.zeros((n, c, rows.size + 1, columns.size + 1), patches.dtype)
    for row, places in enumerate(tap_places(rows)):
        framed[:, :, places] += strips[:, :, row]
    return framed[:, :, :-1, :-1]
