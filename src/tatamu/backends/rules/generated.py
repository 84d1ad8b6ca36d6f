"""Operators whose values follow from the place alone."""

import math

from tatamu.backends.rules.point import Number, Point
from tatamu.graph import Array, Node, Shape, size_of
from tatamu.graph.places import ravel
from tatamu.ops.dropout import scramble


def constant(point: Point, *, value: Array) -> Number:
    return point.constant(float(value))


def positions(point: Point, *, shape: Shape) -> Number:
    return point.as_float(point.place[0])


def length(point: Point, *, shape: Shape) -> Number:
    return point.as_float(math.prod(point.sides(shape)))


def noise(point: Point, key: Node, first_row: Node, *, shape: Shape, stream: int) -> Number:
    start = scramble(scramble(point.moved()[key].to_int()) + stream)
    skipped = point.moved()[first_row].to_int() * size_of(shape[1:])
    number = skipped + ravel(point.place, point.sides(shape))
    return (scramble(scramble(number) ^ start) // 2**8).to_float()
