"""Pooling: one number for each window of each channel."""

import numpy as np

from tatamu.errors import ShapeError
from tatamu.graph import Array, Node, Shape, Sliding, Window, Windows
from tatamu.ops.elementwise import mul
from tatamu.ops.patches import Padding, Pair, add_patches, cut_patches, slide
from tatamu.ops.record import Kind, Primitive, Sample, composite, constant

NO_PADDING = ((0, 0), (0, 0))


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
sum_pool_grad = Primitive("sum_pool_grad", Kind.WINDOW, _unpooled, _sum_pool_grad)

max_pool = Primitive(
    "max_pool",
    Kind.WINDOW,
    shape=_pooled,
    reference=lambda x, *, windows: cut_patches(x, windows, fill=-np.inf).max((4, 5)),
    gradient=lambda dy, y, x, *, windows: [
        max_pool_grad(dy, max_pool_winners(x, windows=windows), windows=windows)
    ],
)
max_pool_winners = Primitive("max_pool_winners", Kind.WINDOW, _pooled, _winners)
max_pool_grad = Primitive("max_pool_grad", Kind.WINDOW, _unpooled, _max_pool_grad)


def _pool_windows(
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
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Node:
    windows = _pool_windows(x, kernel_size, stride, padding, (1, 1), ceil_mode)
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
    return max_pool(x, windows=_pool_windows(x, kernel_size, stride, padding, dilation, ceil_mode))
