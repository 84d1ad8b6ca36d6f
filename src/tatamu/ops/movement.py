"""Operators that move elements about without computing anything."""

import math
from collections.abc import Sequence

import numpy as np

from tatamu.errors import ShapeError, whole_number
from tatamu.graph import BATCH, Array, Node, Shape, show
from tatamu.ops.record import Kind, Primitive, Sample, composite


def axis_of(shape: Shape, dim: int) -> int:
    """`dim`, counted from the front."""
    if not isinstance(dim, int) or not -len(shape) <= dim < len(shape):
        raise ShapeError(f"was asked for dim {dim!r}, which the shape {show(shape)} does not have.")
    return dim % len(shape)


def _slices(starts: Shape, steps: Shape, shape: Shape) -> tuple[slice, ...]:
    stops = (start + step * count for start, step, count in zip(starts, steps, shape, strict=True))
    return tuple(
        slice(start, stop if stop >= 0 else None, step)
        for start, stop, step in zip(starts, stops, steps, strict=True)
    )


def _embed(x: Array, *, starts: Shape, steps: Shape, shape: Shape, fill: float) -> Array:
    result = np.full(shape, fill, x.dtype)
    result[_slices(starts, steps, x.shape)] = x
    return result


def _permuted(x: Shape, *, dims: Shape) -> Shape:
    if sorted(whole_number("a dim", dim, least=0) for dim in dims) != list(range(len(x))):
        raise ShapeError(f"needs each axis of {show(x)} once, not {dims}.")
    return tuple(x[dim] for dim in dims)


# An attribute called `shape` is the result's. It has its batch filled in before `reference` runs.
view: Primitive = Primitive(
    "view",  # the same elements in the same order
    Kind.VIEW,
    shape=lambda x, *, shape: shape,
    reference=lambda x, *, shape: x.reshape(shape),
    gradient=lambda dy, y, x, *, shape: [view(dy, shape=x.shape)],
)
stretch = Primitive(
    "stretch",  # repeats sides of length 1
    Kind.VIEW,
    shape=lambda x, *, shape: shape,
    reference=lambda x, *, shape: np.broadcast_to(x, shape),
    gradient=lambda dy, y, x, *, shape: [dy],
)
extract: Primitive = Primitive(
    "extract",  # x[start::step] along each axis
    Kind.VIEW,
    shape=lambda x, *, starts, steps, shape: shape,
    reference=lambda x, *, starts, steps, shape: x[_slices(starts, steps, shape)],
    gradient=lambda dy, y, x, *, starts, steps, shape: [
        embed(dy, starts=starts, steps=steps, shape=x.shape, fill=0.0)
    ],
)
embed: Primitive = Primitive(
    "embed",  # the reverse: x at [start::step] of a larger array
    Kind.VIEW,
    shape=lambda x, *, starts, steps, shape, fill: shape,
    reference=_embed,
    gradient=lambda dy, y, x, *, starts, steps, shape, fill: [
        extract(dy, starts=starts, steps=steps, shape=x.shape)
    ],
)
permute: Primitive = Primitive(
    "permute",
    Kind.VIEW,
    shape=_permuted,
    reference=lambda x, *, dims: x.transpose(dims),
    gradient=lambda dy, y, x, *, dims: [permute(dy, dims=tuple(np.argsort(dims).tolist()))],
    samples=[Sample((2, 19, 3, 5), dims=(0, 2, 3, 1)), Sample((17, 3), dims=(1, 0))],
)
positions = Primitive(
    "positions",  # 0, 1, 2, ...
    Kind.GENERATED,
    shape=lambda *, shape: shape,
    reference=lambda *, shape: np.arange(shape[0]),
)
length = Primitive(
    "length",  # the number of elements in a shape, which may be known only at run time
    Kind.GENERATED,
    shape=lambda *, shape: (),
    reference=lambda *, shape: np.array(math.prod(shape)),
)


@composite(
    Sample((2, 3, 4, 5), shape=(0, -1)),
    Sample((6, 35), shape=(-1, 5, 1, 7)),
    Sample((3, 20), shape=(4, 15)),
)
def reshape(x: Node, *, shape: Sequence[int]) -> Node:
    """One side may be -1, "the rest". A side of 0 is the input's side in that place."""
    wanted = [whole_number("a side", side, least=-1) for side in shape]
    sides = [x.shape[i] if s == 0 and i < len(x.shape) else s for i, s in enumerate(wanted)]
    if wanted.count(-1) == 1 and 0 not in sides:
        rest = wanted.index(-1)
        sides[rest] = math.prod(x.shape) // math.prod(sides[:rest] + sides[rest + 1 :])
    same_batch = sum(side < 0 for side in sides) == sides.count(BATCH) == x.shape.count(BATCH)
    if wanted.count(-1) > 1 or math.prod(sides) != math.prod(x.shape) or not same_batch:
        raise ShapeError(f"cannot lay out {show(x.shape)} as {tuple(shape)}: the sizes differ.")
    return view(x, shape=tuple(sides))


@composite(
    Sample((2, 19, 3, 5), start_dim=1, end_dim=-1), Sample((2, 3, 4, 5), start_dim=1, end_dim=2)
)
def flatten(x: Node, *, start_dim: int, end_dim: int) -> Node:
    first, last = axis_of(x.shape, start_dim), axis_of(x.shape, end_dim)
    merged = math.prod(x.shape[first : last + 1])
    if first > last or merged < BATCH:
        raise ShapeError(f"cannot merge dims {start_dim} to {end_dim} of {show(x.shape)}.")
    return view(x, shape=(*x.shape[:first], merged, *x.shape[last + 1 :]))


@composite(Sample((2, 1, 19, 1), dim=(1, -1)), Sample((3, 1), dim=(0,)))
def squeeze(x: Node, *, dim: Sequence[int]) -> Node:
    """Drops those of the given axes that have length 1."""
    axes = [axis_of(x.shape, each) for each in dim]
    if any(x.shape[axis] == BATCH for axis in axes):
        raise ShapeError("needs to know whether the batch size is 1.")
    return view(x, shape=tuple(n for axis, n in enumerate(x.shape) if n != 1 or axis not in axes))


@composite(Sample((2, 19), dim=1), Sample((3,), dim=-1))
def unsqueeze(x: Node, *, dim: int) -> Node:
    axis = axis_of((*x.shape, 1), dim)
    return view(x, shape=(*x.shape[:axis], 1, *x.shape[axis:]))


def element(vector: Node, index: int) -> Node:
    return view(extract(vector, starts=(index,), steps=(1,), shape=(1,)), shape=())
