"""Operators that only move elements: each turns a place in its result into one in its input."""

import itertools
import operator
from collections.abc import Iterator

from tatamu.backends.cpu.dsl import (
    Condition,
    Float,
    Index,
    Ramp,
    all_of,
    choose,
    unravel,
    varies,
)
from tatamu.backends.cpu.kernels.point import Point
from tatamu.backends.cpu.layout import Layout, View
from tatamu.graph import Node, Shape


def permute(point: Point, x: Node, *, dims: Shape) -> Float:
    return point.moved(*(point.place[dims.index(axis)] for axis in range(len(dims))))[x]


def stretch(point: Point, x: Node, *, shape: Shape) -> Float:
    return point.broadcasting(x, shape)


def view(point: Point, x: Node, *, shape: Shape) -> Float:
    """Takes the axes in runs of equal size, so that an axis left alone keeps its index as it is."""
    stored = point.scope.reads.get(x)
    if stored and stored.layout == Layout.plain(x.shape):  # the same memory, read in another shape
        return View(stored.start, point.scope.sides(shape), Layout.plain(shape)).read(
            point.place, point.mask
        )
    place: list[Index] = [0] * len(x.shape)
    sides, old_sides = point.scope.sides(shape), point.scope.sides(x.shape)
    for axes, old_axes in zip(_runs(shape, x.shape), _runs(x.shape, shape), strict=True):
        number: Index = 0
        for axis in axes:
            number = _append(number, sides[axis], point.place[axis])
        for axis, index in zip(
            old_axes, unravel(number, [old_sides[a] for a in old_axes]), strict=True
        ):
            place[axis] = index
    return point.moved(*place)[x]


def _append(number: Index, side: Index, index: Index) -> Index:
    """number * side + index. Axes that are joined at whole blocks keep them."""
    if isinstance(index, Ramp) and index.block is not None and not varies(number):
        lanes = index.k.lanes
        if isinstance(side, int) and side % lanes == 0:
            block = number * (side // lanes) + index.block
            return Ramp(index.k, block * lanes, block=block)
    return number * side + index


def _runs(shape: Shape, other: Shape) -> Iterator[list[int]]:
    ends, run = set(itertools.accumulate(other, operator.mul)), []
    for axis, size in enumerate(itertools.accumulate(shape, operator.mul)):
        if shape[axis] != 1:
            run.append(axis)
            if size in ends:
                yield run
                run = []


def extract(point: Point, x: Node, *, starts: Shape, steps: Shape, shape: Shape) -> Float:
    moves = zip(point.place, starts, steps, strict=True)
    return point.moved(*(index * step + start for index, start, step in moves))[x]


def embed(
    point: Point, x: Node, *, starts: Shape, steps: Shape, shape: Shape, fill: float
) -> Float:
    place: list[Index] = []
    inside: list[Condition] = []
    for axis, (index, start, step) in enumerate(zip(point.place, starts, steps, strict=True)):
        distance = index - start if step > 0 else start - index
        place.append(distance // abs(step))
        inside.append(
            x.shape[axis] == shape[axis]
            or (distance >= 0) & (distance % abs(step) == 0) & (place[-1] < x.shape[axis])
        )
    return choose(all_of(inside), point.moved_if(place, inside)[x], fill)
