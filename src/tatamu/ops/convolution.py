"""Convolution and the dense layer, each with its two gradients.

Convolution is a matrix product in disguise. Write what each window sees as one row (im2col), and
each filter as one column: their product is the output. The gradients are that product's.
"""

from tatamu.errors import ShapeError, whole_number
from tatamu.graph import BATCH, Array, Node, Shape, Windows, show
from tatamu.ops.convolution_samples import SAMPLES
from tatamu.ops.elementwise import add
from tatamu.ops.movement import permute, reshape, view
from tatamu.ops.patches import (
    CHANNELS_FIRST,
    NO_PADDING,
    ROWS_FIRST,
    Padding,
    Pair,
    add_patches,
    check_images,
    cut_patches,
    slide,
)
from tatamu.ops.record import Kind, Primitive, Sample, composite


def im2col(x: Array, windows: Windows, groups: int) -> Array:
    """For each group of channels, a matrix with a row for each window."""
    patches = cut_patches(x, windows).transpose(ROWS_FIRST)
    n, height, width, channels, rows, columns = patches.shape
    matrix = patches.reshape(n * height * width, groups, channels // groups * rows * columns)
    return matrix.swapaxes(0, 1)


def _filter_rows(w: Array, groups: int) -> Array:
    return w.reshape(groups, len(w) // groups, -1)


def _pixel_rows(y: Array, groups: int) -> Array:
    return y.transpose(0, 2, 3, 1).reshape(-1, groups, y.shape[1] // groups).swapaxes(0, 1)


def _conv(x: Array, w: Array, *, windows: Windows, groups: int) -> Array:
    rows, columns = windows
    y = im2col(x, windows, groups) @ _filter_rows(w, groups).mT
    return y.swapaxes(0, 1).reshape(len(x), rows.count, columns.count, len(w)).transpose(0, 3, 1, 2)


def _input_grad(dy: Array, w: Array, *, windows: Windows, groups: int) -> Array:
    matrix = (_pixel_rows(dy, groups) @ _filter_rows(w, groups)).swapaxes(0, 1)
    patches = matrix.reshape(len(dy), *dy.shape[2:], groups * w.shape[1], *w.shape[2:])
    return add_patches(patches.transpose(CHANNELS_FIRST), windows)


def _weight_grad(x: Array, dy: Array, *, windows: Windows, groups: int) -> Array:
    dw = _pixel_rows(dy, groups).mT @ im2col(x, windows, groups)
    return dw.reshape(_filters_shape(x.shape, dy.shape, windows=windows, groups=groups))


def _filters_shape(x: Shape, dy: Shape, *, windows: Windows, groups: int) -> Shape:
    return (dy[1], x[1] // groups, *(window.taps for window in windows))


conv = Primitive(
    "conv",
    Kind.PRODUCT,
    shape=lambda x, w, *, windows, groups: (x[0], w[0], *(each.count for each in windows)),
    reference=_conv,
    gradient=lambda dy, y, x, w, **attrs: [
        conv_input_grad(dy, w, **attrs),
        conv_weight_grad(x, dy, **attrs),
    ],
)
conv_input_grad: Primitive = Primitive(
    "conv_input_grad",
    Kind.PRODUCT,
    shape=lambda dy, w, *, windows, groups: (dy[0], w[1] * groups, *(s.size for s in windows)),
    reference=_input_grad,
)
conv_weight_grad: Primitive = Primitive(
    "conv_weight_grad", Kind.PRODUCT, _filters_shape, _weight_grad
)

dense = Primitive(
    "dense",
    Kind.PRODUCT,
    shape=lambda x, w: (x[0], w[0]),
    reference=lambda x, w: x @ w.T,
    gradient=lambda dy, y, x, w: [dense_input_grad(dy, w), dense_weight_grad(x, dy)],
)
dense_input_grad: Primitive = Primitive(
    "dense_input_grad", Kind.PRODUCT, lambda dy, w: (dy[0], w[1]), lambda dy, w: dy @ w
)
dense_weight_grad: Primitive = Primitive(
    "dense_weight_grad", Kind.PRODUCT, lambda x, dy: (dy[1], x[1]), lambda x, dy: dy.T @ x
)


def _check_weights(w: Node, bias: Node | None, sides: tuple[str, ...]) -> None:
    if len(w.shape) != len(sides) or min(w.shape) < 1:
        raise ShapeError(f"expects weights as ({', '.join(sides)}) but got {show(w.shape)}.")
    if bias is not None and bias.shape != w.shape[:1]:
        raise ShapeError(f"expects a bias of shape ({w.shape[0]}) but got {show(bias.shape)}.")


@composite(*SAMPLES)
def conv2d(
    x: Node,
    w: Node,
    bias: Node | None = None,
    *,
    stride: Pair = (1, 1),
    padding: Padding = NO_PADDING,
    dilation: Pair = (1, 1),
    groups: int = 1,
) -> Node:
    check_images(x.shape)
    _check_weights(w, bias, ("filters", "channels", "H", "W"))
    if w.shape[0] % whole_number("groups", groups):
        raise ShapeError(f"cannot split {w.shape[0]} filters into {groups} equal groups.")
    if x.shape[1] != (channels := w.shape[1] * groups):
        fix = (
            "The channels seem to be last: pass x.transpose(0, 3, 1, 2)."
            if x.shape[3] == channels and x.shape[1] > channels
            else f"Give it in_channels={x.shape[1]}, or pass images with {channels}."
        )
        raise ShapeError(f"expects (N, {channels}, H, W) but got {show(x.shape)}. {fix}")
    y = conv(x, w, windows=slide(x.shape, w.shape[2:], stride, padding, dilation), groups=groups)
    return y if bias is None else add(y, view(bias, shape=(*bias.shape, 1, 1)))


@composite(
    Sample((1, 37), (70, 37), (70,)),
    Sample((21, 3), (10, 3)),
    Sample((1, 301), (1100, 301)),
    Sample((21, 301), (1100, 301)),
    Sample((2, 3, 18), (5, 18), (5,)),
)
def linear(x: Node, w: Node, bias: Node | None = None) -> Node:
    _check_weights(w, bias, ("out_features", "in_features"))
    if x.shape[-1:] != w.shape[1:]:
        fix = (
            f"Give it in_features={x.shape[1]}, or pass images of the size that it was made for."
            if len(x.shape) == 2
            else "Put nn.Flatten() before it."
        )
        raise ShapeError(f"expects (N, {w.shape[1]}) but got {show(x.shape)}. {fix}")
    if len(x.shape) > 2 and x.shape[0] == BATCH:  # an open batch cannot merge with other sides
        pixels = permute(reshape(x, shape=(0, 1, -1, w.shape[1])), dims=(0, 3, 1, 2))
        y = conv2d(pixels, view(w, shape=(*w.shape, 1, 1)), *([bias] if bias else []))
        return view(permute(y, dims=(0, 2, 3, 1)), shape=(*x.shape[:-1], w.shape[0]))
    rows = x if len(x.shape) == 2 else reshape(x, shape=(-1, w.shape[1]))
    y = dense(rows, w) if bias is None else add(dense(rows, w), bias)
    return view(y, shape=(*x.shape[:-1], w.shape[0]))
