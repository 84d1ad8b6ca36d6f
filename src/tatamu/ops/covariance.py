"""A 1x1 convolution's mean and variance, from its input and without computing its result.

For y = W x, mean(y) = W mean(x) and var(y) is the diagonal of W cov(x) Wᵀ. Where y is much wider
than x, that is cheaper than passing through y. BatchNorm can then be folded into W even in
training, and y is never stored.
"""

import numpy as np

from tatamu.graph import BATCH, Node, Sliding, size_of
from tatamu.ops.convolution import conv, dense
from tatamu.ops.elementwise import add, div, mul, relu, sub
from tatamu.ops.movement import length, permute, view
from tatamu.ops.record import Kind, Primitive
from tatamu.ops.reduction import mean, total


def each_pixel(x: Node) -> tuple[Sliding, ...]:
    return tuple(Sliding(side, side) for side in x.shape[2:])


def _outer_sum_gradient(dy: Node, y: Node, x: Node) -> list[Node | None]:
    both_sides = add(dy, permute(dy, dims=(1, 0, 2, 3)))
    return [conv(x, both_sides, windows=each_pixel(x), groups=1)]


# The sum of x xᵀ over all pixels, in the shape of 1x1 filters.
outer_sum = Primitive(
    "outer_sum",
    Kind.PRODUCT,
    shape=lambda x: (x[1], x[1], 1, 1),
    reference=lambda x: np.tensordot(x, x, ((0, 2, 3), (0, 2, 3)))[:, :, None, None],
    gradient=_outer_sum_gradient,
)


def is_widening(y: Node) -> bool:
    """Whether this is a plain 1x1 convolution, of sizes at which its input is the cheaper way."""
    if y.op != "conv2d" or len(y.inputs) > 2 or y.attrs.get("groups", 1) > 1:
        return False
    x, w = y.inputs
    filters, channels, *taps = w.shape
    is_plain = taps == [1, 1] and x.shape[2:] == y.shape[2:] and BATCH not in x.shape[1:]
    is_plain &= y.attrs.get("stride", (1, 1)) == (1, 1)
    return is_plain and 16 <= channels <= min(filters / 4, 2 * size_of(x.shape[2:]))


def statistics_ahead(x: Node, w: Node) -> tuple[Node, Node, Node]:
    """x less its mean; and the mean and variance of `conv2d(x, w)`, as (1, filters, 1, 1)."""
    filters, channels = w.shape[:2]
    middle = mean(x, dim=(0, 2, 3), keepdim=True)
    centred, rows = sub(x, middle), view(w, shape=(filters, channels))
    sums = view(outer_sum(centred), shape=(channels, channels))
    squares = total(mul(dense(rows, sums), rows), dim=(1,))
    variance = div(relu(squares), length(shape=(x.shape[0], *x.shape[2:])))
    centre = total(mul(w, middle), dim=(1, 2, 3))
    return centred, view(centre, shape=(1, filters, 1, 1)), view(variance, shape=(1, filters, 1, 1))
