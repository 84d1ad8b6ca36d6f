"""Sums, means and maxima over whole axes."""

from collections.abc import Sequence

from tatamu.errors import ShapeError
from tatamu.graph import Node, Shape
from tatamu.ops.elementwise import div, equal, where
from tatamu.ops.movement import axis_of, length, stretch, view
from tatamu.ops.record import Kind, Primitive, Sample, composite

SAMPLES = [
    Sample((3, 19, 4, 5), dim=(0, 2, 3), keepdim=False),
    Sample((3, 19, 4, 5), dim=(1,), keepdim=True),
    Sample((5, 37), dim=(-1,), keepdim=False),
    Sample((2, 3, 700), dim=None, keepdim=False),
]


def _reduced(x: Shape, *, axes: Shape, keepdims: bool) -> Shape:
    sides = [1 if axis in axes else side for axis, side in enumerate(x)]
    return tuple(side for axis, side in enumerate(sides) if keepdims or axis not in axes)


def _spread(reduced: Node, x: Node, axes: Shape) -> Node:
    return stretch(view(reduced, shape=_reduced(x.shape, axes=axes, keepdims=True)), shape=x.shape)


def _max_gradient(dy: Node, y: Node, x: Node, *, axes: Shape, keepdims: bool) -> list[Node]:
    """Equal maxima share the gradient."""
    is_largest = equal(x, _spread(y, x, axes))
    share = div(dy, reduce_sum(is_largest, axes=axes, keepdims=keepdims))
    return [where(is_largest, _spread(share, x, axes), 0)]


reduce_sum: Primitive = Primitive(
    "reduce_sum",
    Kind.REDUCTION,
    shape=_reduced,
    reference=lambda x, *, axes, keepdims: x.sum(axes, keepdims=keepdims),
    gradient=lambda dy, y, x, *, axes, keepdims: [_spread(dy, x, axes)],
)
reduce_max = Primitive(
    "reduce_max",
    Kind.REDUCTION,
    shape=_reduced,
    reference=lambda x, *, axes, keepdims: x.max(axes, keepdims=keepdims),
    gradient=_max_gradient,
)


def _axes(x: Node, dim: Sequence[int] | None) -> Shape:
    axes = range(len(x.shape)) if dim is None else sorted(axis_of(x.shape, d) for d in dim)
    if len(set(axes)) < len(axes):
        raise ShapeError(f"was given the same dim twice: {dim}.")
    return tuple(axes)


@composite(*SAMPLES)
def total(x: Node, *, dim: Sequence[int] | None = None, keepdim: bool = False) -> Node:
    return reduce_sum(x, axes=_axes(x, dim), keepdims=bool(keepdim))


@composite(*SAMPLES)
def mean(x: Node, *, dim: Sequence[int] | None = None, keepdim: bool = False) -> Node:
    count = length(shape=tuple(x.shape[axis] for axis in _axes(x, dim)))
    return div(total(x, dim=dim, keepdim=keepdim), count)


@composite(*SAMPLES)
def amax(x: Node, *, dim: Sequence[int] | None = None, keepdim: bool = False) -> Node:
    return reduce_max(x, axes=_axes(x, dim), keepdims=bool(keepdim))


def sum_to(x: Node, shape: Shape) -> Node:
    """The reverse of broadcasting `shape` to `x`."""
    aligned = (1,) * (len(x.shape) - len(shape)) + shape
    axes = tuple(axis for axis, side in enumerate(x.shape) if side != aligned[axis])
    return view(reduce_sum(x, axes=axes, keepdims=False) if axes else x, shape=shape)
