"""Sums and maxima, computed for one element of the result."""

from tatamu.backends.cpu.dsl import (
    Float,
    Index,
    ceil_div,
    choose,
)
from tatamu.backends.cpu.kernels.point import Point
from tatamu.backends.cpu.kernels.sums import FOLDS, across_lanes, fold
from tatamu.graph import Node, Shape


def reduce(
    op: str, point: Point, x: Node, *, axes: Shape, keepdims: bool, across: int | None = None
) -> Float:
    """With `across`, the lanes lie along that reduced axis, and the point is a single element."""
    scope, (neutral, combine) = point.scope, FOLDS[op]
    k, sides = scope.k, scope.sides(x.shape)
    kept = [axis for axis in range(len(x.shape)) if keepdims or axis not in axes]
    counts = [ceil_div(sides[a], k.lanes) if a == across else sides[a] for a in axes]

    def term(*indices: Index) -> Float:
        chosen = dict(zip(kept, point.place, strict=True)) | dict(zip(axes, indices, strict=True))
        place = [k.block(chosen[a]) if a == across else chosen[a] for a in range(len(x.shape))]
        if across is None:
            return point.moved(*place)[x]
        source = scope.point(x.shape, place)
        return choose(source.mask, source[x], neutral)

    result = fold(k, op, counts, term)
    return result if across is None else across_lanes(result, combine)
