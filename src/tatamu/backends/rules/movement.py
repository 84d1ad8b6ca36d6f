"""Operators that only move elements: each turns a place in its result into one in its input."""

import itertools
import operator
from collections.abc import Iterator

from tatamu.backends.rules.point import Number, Point
from tatamu.graph import Node, Shape
from tatamu.graph.places import Place, Truth, all_of, unravel


def permute(point: Point, x: Node, *, dims: Shape) -> Number:
    return point.moved(*(point.place[dims.index(axis)] for axis in range(len(dims))))[x]


def stretch(point: Point, x: Node, *, shape: Shape) -> Number:
    return point.broadcasting(x, shape)


def view(point: Point, x: Node, *, shape: Shape) -> Number:
    """Takes the axes in runs of equal size, so that an axis left alone keeps its index as it is."""
    place: dict[int, Place] = dict.fromkeys(range(len(x.shape)), 0)
    sides, old_sides = point.sides(shape), point.sides(x.shape)
    for axes, old_axes in zip(_runs(shape, x.shape), _runs(x.shape, shape), strict=True):
        number = point.ravel([point.place[a] for a in axes], [sides[a] for a in axes])
        place |= zip(old_axes, unravel(number, [old_sides[a] for a in old_axes]), strict=True)
    return point.moved(*place.values())[x]


def _runs(shape: Shape, other: Shape) -> Iterator[list[int]]:
    ends, run = set(itertools.accumulate(other, operator.mul)), []
    for axis, size in enumerate(itertools.accumulate(shape, operator.mul)):
        if shape[axis] != 1:
            run.append(axis)
            if size in ends:
                yield run
                run = []


def extract(point: Point, x: Node, *, starts: Shape, steps: Shape, shape: Shape) -> Number:
    moves = zip(point.place, starts, steps, strict=True)
    return point.moved(*(index * step + start for index, start, step in moves))[x]


def embed(
    point: Point, x: Node, *, starts: Shape, steps: Shape, shape: Shape, fill: Number | float
) -> Number:
    place: list[Place] = []
    inside: list[Truth] = []
    for axis, (index, start, step) in enumerate(zip(point.place, starts, steps, strict=True)):
        distance = index - start if step > 0 else start - index
        place.append(distance // abs(step))
        inside.append(
            x.shape[axis] == shape[axis]
            or (distance >= 0) & (distance % abs(step) == 0) & (place[-1] < x.shape[axis])
        )
    return point.choose(all_of(inside), point.moved_if(place, inside)[x], fill)


def part_of_join(point: Point, part: Node, starts: Shape, axis: int, elsewhere: Number) -> Number:
    whole = tuple(
        0 if a == axis else side for a, side in enumerate(part.shape)
    )  # 0: not the part's
    return embed(point, part, starts=starts, steps=(1,) * len(starts), shape=whole, fill=elsewhere)
