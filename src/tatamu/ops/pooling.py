"""Pooling: one number for each window of each channel."""

import math

import numpy as np

from tatamu.errors import SettingError, ShapeError, whole_number
from tatamu.graph import Array, Bins, Node, Shape, Sliding, Window, Windows
from tatamu.ops.convolution import conv2d
from tatamu.ops.elementwise import absolute, detach, div, equal, greater, mul, power, where
from tatamu.ops.movement import view
from tatamu.ops.patches import (
    NO_PADDING,
    Padding,
    Pair,
    add_patches,
    check_images,
    cut_patches,
    farthest_reach,
    slide,
)
from tatamu.ops.record import Kind, Primitive, Sample, composite, constant
from tatamu.ops.reduction import total
from tatamu.ops.unfolding import unfold

HIGHEST_PLAIN_POWER = 4  # of any number from 1e-9 to 1e9, it is still a float32


def _pooled(x: Shape, *, windows: Windows) -> Shape:
    return (*x[:2], *(window.count for window in windows))


def _unpooled(dy: Shape, *_: Shape, windows: Windows) -> Shape:
    return (*dy[:2], *(window.size for window in windows))


def _taps(windows: Windows) -> Array:
    """The taps of a window, numbered row by row."""
    rows, columns = windows
    return np.arange(rows.taps * columns.taps).reshape(rows.taps, columns.taps)


def _winners(x: Array, *, windows: Windows) -> Array:
    """The number of each window's first largest tap. NaN beats all, and padding never wins."""
    patches = cut_patches(x, windows, fill=-np.inf)
    wins = (patches == patches.max((4, 5), keepdims=True)) | np.isnan(patches)
    wins &= cut_patches(np.ones_like(x[:1, :1]), windows) > 0
    return np.where(wins, _taps(windows), _taps(windows).size).min((4, 5))


def _sum_pool_grad(dy: Array, *, windows: Windows) -> Array:
    patches = np.broadcast_to(dy[..., None, None], dy.shape + _taps(windows).shape)
    return add_patches(patches, windows)


def _max_pool_grad(dy: Array, winners: Array, *, windows: Windows) -> Array:
    has_won = winners[..., None, None] == _taps(windows)
    return add_patches(np.where(has_won, dy[..., None, None], 0), windows)


sum_pool = Primitive(
    "sum_pool",
    Kind.WINDOW,
    shape=_pooled,
    reference=lambda x, *, windows: cut_patches(x, windows).sum((4, 5)),
    gradient=lambda dy, y, x, *, windows: [sum_pool_grad(dy, windows=windows)],
)
sum_pool_grad: Primitive = Primitive("sum_pool_grad", Kind.WINDOW, _unpooled, _sum_pool_grad)

max_pool = Primitive(
    "max_pool",
    Kind.WINDOW,
    shape=_pooled,
    reference=lambda x, *, windows: cut_patches(x, windows, fill=-np.inf).max((4, 5)),
    gradient=lambda dy, y, x, *, windows: [
        max_pool_grad(dy, max_pool_winners(x, windows=windows), windows=windows)
    ],
)
max_pool_winners: Primitive = Primitive("max_pool_winners", Kind.WINDOW, _pooled, _winners)
max_pool_grad: Primitive = Primitive("max_pool_grad", Kind.WINDOW, _unpooled, _max_pool_grad)


def pool_windows(
    x: Node, kernel_size: Pair, stride: Pair, padding: Padding, dilation: Pair, ceil_mode: bool
) -> tuple[Sliding, Sliding]:
    windows = slide(x.shape, kernel_size, stride, padding, dilation, ceil_mode)
    if any(max(window.before, window.after) >= window.span for window in windows):
        raise ShapeError(
            f"has padding {padding} for a window of {kernel_size}, so some windows would see"
            " nothing but padding. Pad by at most half of the window."
        )
    return windows


def _cell_counts(window: Window, count_padding: bool) -> Array:
    index, tap = np.ogrid[: window.count, : window.taps]
    counted = window.is_inside(index, tap)
    if count_padding and isinstance(window, Sliding):
        counted = window.position(index, tap) < window.size + window.after
    return np.broadcast_to(counted, (window.count, window.taps)).sum(1)


def _average(x: Node, windows: Windows, count_padding: bool) -> Node:
    shares = 1 / np.outer(*(_cell_counts(window, count_padding) for window in windows)).clip(1)
    share = constant(shares if np.ptp(shares) else shares[0, 0])
    return mul(sum_pool(x, windows=windows), share)


SAMPLES = [
    Sample((2, 19, 6, 4), kernel_size=(2, 2), stride=(2, 2)),
    Sample((1, 8, 7, 21), kernel_size=(3, 2), stride=(2, 1), padding=((1, 1), (1, 1))),
    Sample((3, 1, 8, 7), kernel_size=(2, 3), stride=(3, 3), ceil_mode=True),
    Sample(
        (2, 3, 6, 9), kernel_size=(5, 4), stride=(2, 3), padding=((2, 2), (1, 1)), ceil_mode=True
    ),
]


@composite(
    *SAMPLES,
    Sample(
        (2, 3, 4, 6),
        kernel_size=(3, 3),
        stride=(2, 2),
        padding=((1, 1), (1, 1)),
        ceil_mode=True,
        count_include_pad=False,
    ),
)
def avg_pool2d(
    x: Node,
    *,
    kernel_size: Pair,
    stride: Pair,
    padding: Padding = NO_PADDING,
    dilation: Pair = (1, 1),
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Node:
    windows = pool_windows(x, kernel_size, stride, padding, dilation, ceil_mode)
    return _average(x, windows, count_include_pad)


@composite(
    *SAMPLES,
    Sample((2, 3, 9, 8), kernel_size=(3, 2), stride=(2, 3), dilation=(2, 3), ceil_mode=True),
)
def max_pool2d(
    x: Node,
    *,
    kernel_size: Pair,
    stride: Pair,
    padding: Padding = NO_PADDING,
    dilation: Pair = (1, 1),
    ceil_mode: bool = False,
) -> Node:
    return max_pool(x, windows=pool_windows(x, kernel_size, stride, padding, dilation, ceil_mode))


@composite(
    Sample((2, 19, 6, 4), p=2.0, kernel_size=(2, 2), stride=(2, 2)),
    Sample((1, 3, 7, 9), p=1.0, kernel_size=(3, 2), stride=(2, 1), padding=((1, 1), (1, 1))),
    Sample((3, 8, 8, 7), p=2.5, kernel_size=(2, 3), stride=(3, 3), ceil_mode=True),
    Sample((2, 3, 4, 5), spread=50.0, p=30.0, kernel_size=(2, 3), stride=(2, 1)),
)
def lp_pool2d(
    x: Node,
    *,
    p: float,
    kernel_size: Pair,
    stride: Pair,
    padding: Padding = NO_PADDING,
    dilation: Pair = (1, 1),
    ceil_mode: bool = False,
) -> Node:
    """The p-norm of each window."""
    if not p >= 1:
        raise SettingError(f"norm_type must be at least 1, not {p}.")
    windows = pool_windows(x, kernel_size, stride, padding, dilation, ceil_mode)
    if p == math.inf:
        return max_pool(absolute(x), windows=windows)
    if p <= HIGHEST_PLAIN_POWER:
        return _root(sum_pool(mul(x, x) if p == 2 else power(absolute(x), p), windows=windows), p)
    # Measured against its window's largest cell, no power overflows, and not all of them vanish.
    sizes = absolute(x)
    largest = max_pool(detach(sizes), windows=windows)
    unit = where(mul(greater(largest, 0), greater(math.inf, largest)), largest, 1)
    shares = div(unfold(sizes, windows=windows), view(unit, shape=(*unit.shape, 1, 1)))
    return mul(unit, _root(total(power(shares, p), dim=(4, 5)), p))


def _root(sums: Node, p: float) -> Node:
    """It is infinitely steep at 0. Going around that gives an all-zero window the gradient 0."""
    is_zero = equal(sums, 0)
    return where(is_zero, 0, power(where(is_zero, 1, sums), 1 / p))


@composite(
    Sample((2, 19, 6, 5), kernel_size=(3, 2), stride=(2, 1), padding=((1, 1), (0, 0)), sigma=0.8)
)
def weighted_avg_pool2d(
    x: Node, *, kernel_size: Pair, stride: Pair, padding: Padding, sigma: float
) -> Node:
    """A depthwise convolution with fixed weights: a bell around the centre, summing to 1."""
    if not sigma > 0:
        raise SettingError(f"sigma must be above 0, not {sigma}.")
    pool_windows(x, kernel_size, stride, padding, (1, 1), ceil_mode=False)
    squares = np.add.outer(*((np.arange(side) - (side - 1) / 2) ** 2 for side in kernel_size))
    bell = np.exp((squares.min() - squares) / (2 * sigma**2))
    filters = np.broadcast_to(bell / bell.sum(), (x.shape[1], 1, *kernel_size))
    return conv2d(x, constant(filters), stride=stride, padding=padding, groups=x.shape[1])


def _bins(x: Node, output_size: tuple[int | None, int | None]) -> Windows:
    """None keeps a side. Bins that are all alike are ordinary windows."""
    check_images(x.shape)
    windows: list[Window] = []
    for size, wanted in zip(x.shape[2:], output_size, strict=True):
        most = min(farthest_reach(size), 2**15)
        count = size if wanted is None else whole_number("output_size", wanted, most=most)
        step, rest = divmod(size, count)
        windows.append(Bins(size, count) if rest else Sliding(size, count, step, step))
    return windows[0], windows[1]


ADAPTIVE_SAMPLES = [
    Sample((2, 19, 7, 5), output_size=(1, 1)),
    Sample((2, 3, 7, 23), output_size=(4, 17)),
    Sample((1, 8, 2, 6), output_size=(5, None)),
]


@composite(*ADAPTIVE_SAMPLES)
def adaptive_avg_pool2d(x: Node, *, output_size: tuple[int | None, int | None]) -> Node:
    return _average(x, _bins(x, output_size), count_padding=False)


@composite(*ADAPTIVE_SAMPLES)
def adaptive_max_pool2d(x: Node, *, output_size: tuple[int | None, int | None]) -> Node:
    return max_pool(x, windows=_bins(x, output_size))
