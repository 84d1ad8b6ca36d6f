"""The rules that this back end adds to the common ones, or does in its own way."""

import functools
import math

from tatamu.backends import rules
from tatamu.backends.cpu.dsl import (
    Bool,
    Condition,
    Float,
    Index,
    Variable,
    choose,
    maximum,
    minimum,
    varies,
    word_of,
)
from tatamu.backends.cpu.kernels.point import Point
from tatamu.backends.cpu.kernels.reductions import reduce
from tatamu.backends.cpu.kernels.sums import fold
from tatamu.backends.cpu.layout import Layout, View
from tatamu.backends.cpu.targets import Element
from tatamu.backends.rules.movement import part_of_join
from tatamu.backends.rules.windows import narrow_conv_weight_grad, under
from tatamu.graph import Node, Shape, Sliding, Windows
from tatamu.ops.slicing import starts_of


def view(point: Point, x: Node, *, shape: Shape) -> Float:
    stored = point.scope.reads.get(x)
    if stored and stored.layout == Layout.plain(x.shape):  # the same memory, read in another shape
        reshaped = View(stored.start, point.sides(shape), Layout.plain(shape))
        return reshaped.read(point.place, point.mask)
    return rules.RULES["view"](point, x, shape=shape)


def max_pool(point: Point, x: Node, *, windows: Windows) -> Float:
    is_solid = all(isinstance(window, Sliding) and window.dilation == 1 for window in windows)

    def term(*taps: Index) -> Float:
        if not is_solid or any(map(varies, point.place[2:])):
            return under(point, x, point.place, windows, taps, padding=-math.inf)
        # Seeing a cell twice does not change a maximum, so the edge stands in for the padding.
        parts = zip(windows, point.place[2:], taps, strict=True)
        nearest = (maximum(minimum(w.position(i, tap), w.size - 1), 0) for w, i, tap in parts)
        return point.moved(*point.place[:2], *nearest)[x]

    # The CPU's own maximum drops NaN. A sum of squares is NaN only if a cell is, and comes free.
    k, counts = point.scope.k, [window.taps for window in windows]
    squares = fold(k, "reduce_sum", counts, lambda *taps: (value := term(*taps)) * value)
    return choose(squares.is_nan(), squares, fold(k, "max_of_numbers", counts, term))


def join(point: Point, *parts: Node, axis: int) -> Float:
    """Most vectors lie within one part, and branch around the others."""
    k, index, result = point.scope.k, point.place[axis], Variable(point.constant(0))
    for part, starts in zip(parts, starts_of(parts, axis), strict=True):
        inside = (index >= starts[axis]) & (index < starts[axis] + part.shape[axis])
        with k.when(inside.any_lane() if isinstance(inside, Bool) and varies(inside) else inside):
            result.value = part_of_join(point, part, starts, axis, elsewhere=result.value)
    return result.value


def words(point: Point, w: Node, *, element: Element, axis: int) -> Float:
    def part(number: int) -> Float:
        place, inside = list(point.place), list[Condition]([True] * len(w.shape))
        place[axis] = place[axis] * element.per_word + number
        inside[axis] = place[axis] < w.shape[axis]
        return choose(inside[axis], point.moved_if(place, inside)[w], 0)

    return word_of([part(number) for number in range(element.per_word)], element)


RULES: dict[str, rules.Rule] = rules.RULES | {
    "view": view,
    "join": join,
    "max_pool": max_pool,
    "words": words,
    "reduce_sum": functools.partial(reduce, "reduce_sum"),
    "reduce_max": functools.partial(reduce, "reduce_max"),
    "narrow_conv_weight_grad": narrow_conv_weight_grad,
}
