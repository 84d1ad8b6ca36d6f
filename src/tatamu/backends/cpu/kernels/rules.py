"""How to compute one element of each operator that is neither elementwise nor a matrix product."""

import functools
import operator

from tatamu.backends.cpu.dsl import (
    Condition,
    Float,
    Index,
    choose,
    word_of,
)
from tatamu.backends.cpu.kernels import pooling, views
from tatamu.backends.cpu.kernels.point import Point, Rule
from tatamu.backends.cpu.kernels.reductions import reduce
from tatamu.backends.cpu.targets import Element
from tatamu.graph import Array, Node, Shape, size_of
from tatamu.ops.dropout import scramble


def constant(point: Point, *, value: Array) -> Float:
    return point.scope.k.constant(float(value))


def positions(point: Point, *, shape: Shape) -> Float:
    return point.scope.k.integer(point.place[0]).to_float()


def length(point: Point, *, shape: Shape) -> Float:
    count = functools.reduce(operator.mul, point.scope.sides(shape), 1)
    return point.scope.k.integer(count).to_float()


def noise(point: Point, key: Node, first_row: Node, *, shape: Shape, stream: int) -> Float:
    number: Index = 0
    for index, side in zip(point.place, point.scope.sides(shape), strict=True):
        number = number * side + index
    start = scramble(scramble(point.moved()[key].to_int()) + stream)
    number = point.moved()[first_row].to_int() * size_of(shape[1:]) + number
    return (scramble(scramble(number) ^ start) // 2**8).to_float()


def words(point: Point, w: Node, *, element: Element, axis: int) -> Float:
    def part(number: int) -> Float:
        place, inside = list(point.place), list[Condition]([True] * len(w.shape))
        place[axis] = place[axis] * element.per_word + number
        inside[axis] = place[axis] < w.shape[axis]
        return choose(inside[axis], point.moved_if(place, inside)[w], 0)

    return word_of([part(number) for number in range(element.per_word)], element)


RULES: dict[str, Rule] = {
    "constant": constant,
    "positions": positions,
    "length": length,
    "noise": noise,
    "words": words,
    "permute": views.permute,
    "unfold": pooling.unfold,
    "fold": pooling.add_patches,
    "stretch": views.stretch,
    "view": views.view,
    "extract": views.extract,
    "embed": views.embed,
    "reduce_sum": functools.partial(reduce, "reduce_sum"),
    "reduce_max": functools.partial(reduce, "reduce_max"),
    "sum_pool": pooling.sum_pool,
    "max_pool": pooling.max_pool,
    "max_pool_winners": pooling.max_pool_winners,
    "sum_pool_grad": pooling.pool_grad,
    "max_pool_grad": pooling.pool_grad,
    "narrow_conv": pooling.narrow_conv,
    "narrow_conv_input_grad": pooling.narrow_conv_input_grad,
    "narrow_conv_weight_grad": pooling.narrow_conv_weight_grad,
}
