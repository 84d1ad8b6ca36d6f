"""How to compute one element of each operator that is neither elementwise nor tiled.

Gradients gather too: an input's element visits the windows that lie over it. So no two threads
ever add into one place, and sums come out the same on any number of threads.
"""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterator, Sequence

from tatamu.backends.cpu.dsl import (
    Builder,
    Condition,
    Float,
    Index,
    Int,
    Ramp,
    Variable,
    ceil_div,
    choose,
    maximum,
    minimum,
    unravel,
    varies,
)
from tatamu.backends.cpu.kernels.functions import larger
from tatamu.backends.cpu.kernels.point import Point, Rule
from tatamu.backends.cpu.layout import Layout, View
from tatamu.graph import Array, Node, Shape, Sliding, Windows
from tatamu.ops.dropout import scramble

UNROLLED = 9  # loops of up to this many steps in all are written out
LONGEST_RUN = 256  # longer sums are made of partial sums, so that rounding errors stay small

Combine = Callable[[Float, Float], Float]
FOLDS: dict[str, tuple[float, Combine]] = {
    "reduce_sum": (0.0, operator.add),
    "reduce_max": (-math.inf, larger),
    "max_of_numbers": (-math.inf, lambda a, b: choose(b > a, b, a)),
}


def fold(k: Builder, op: str, counts: Sequence[Index], term: Callable[..., Float]) -> Float:
    """The sum or maximum of `term(i, j, ...)` for i below counts[0], j below counts[1], ..."""
    neutral, combine = FOLDS[op]
    if (steps := _few_steps(counts)) is not None:
        return functools.reduce(combine, (term(*step) for step in steps))

    def over(indices: Iterator[Index], value: Callable[[Index], Float]) -> Float:
        result = Variable(k.constant(neutral))
        for index in indices:
            result.value = combine(result.value, value(index))
        return result.value

    def inner(index: Index) -> Float:
        return fold(k, op, counts[1:], functools.partial(term, index))

    if isinstance(count := counts[0], Int) or count <= LONGEST_RUN:
        return over(k.range(count), inner)

    def run(number: Index) -> Float:
        start = number * LONGEST_RUN
        return over(k.range(start, minimum(start + LONGEST_RUN, count)), inner)

    return fold(k, op, [ceil_div(count, LONGEST_RUN)], run)


def _few_steps(counts: Sequence[Index]) -> Iterator[tuple[int, ...]] | None:
    known = [count for count in counts if isinstance(count, int)]
    if len(known) < len(counts) or math.prod(known) > UNROLLED:
        return None
    return itertools.product(*map(range, known))


def _all(conditions: Sequence[Condition]) -> Condition:
    return functools.reduce(operator.and_, conditions, True)


# Values that follow from the place


def constant(point: Point, *, value: Array) -> Float:
    return point.scope.k.constant(float(value))


def positions(point: Point, *, shape: Shape) -> Float:
    return point.scope.k.integer(point.place[0]).to_float()


def length(point: Point, *, shape: Shape) -> Float:
    count = functools.reduce(operator.mul, point.scope.sides(shape), 1)
    return point.scope.k.integer(count).to_float()


def noise(point: Point, key: Node, *, shape: Shape, stream: int) -> Float:
    number: Index = 0
    for index, side in zip(point.place, point.scope.sides(shape), strict=True):
        number = number * side + index
    start = scramble(scramble(point.moved()[key].to_int()) + stream)
    number = point.scope.k.constant(0).to_int() + number  # in 32-bit lanes, even if they are alike
    return (scramble(scramble(number) ^ start) // 2**8).to_float()


# Views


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
    return choose(_all(inside), point.moved_if(place, inside)[x], fill)


# Reductions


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


def across_lanes(vector: Float, combine: Combine = operator.add) -> Float:
    """Every lane combined, in every lane."""
    for power in reversed(range(vector.k.lanes.bit_length() - 1)):
        vector = combine(vector, vector.swap_lanes(2**power))
    return vector


# Windows


def _under(
    point: Point, place: Sequence[Index], windows: Windows, taps: Sequence[Index]
) -> tuple[Point, Condition]:
    """The input cell under one tap of the window at `place`, and whether it is in the image."""
    n, channel, *window_place = place
    parts = list(zip(windows, window_place, taps, strict=True))
    inside = [window.is_inside(index, tap) for window, index, tap in parts]
    cell = [window.position(index, tap) for window, index, tap in parts]
    return point.moved_if([n, channel, *cell], [True, True, *inside]), _all(inside)


def _over(
    point: Point, channel: Index, windows: Windows, nth: Sequence[Index]
) -> tuple[Point, Sequence[Index], Sequence[Condition]]:
    """The `nth` window that may lie over the point, its tap there, and whether it does."""
    parts = zip(windows, point.place[2:], nth, strict=True)
    place, taps, covers = zip(*(window.covering(i, n) for window, i, n in parts), strict=True)
    return point.moved_if([point.place[0], channel, *place], [True, True, *covers]), taps, covers


def sum_pool(point: Point, x: Node, *, windows: Windows) -> Float:
    def term(*taps: Index) -> Float:
        cell, inside = _under(point, point.place, windows, taps)
        return choose(inside, cell[x], 0)

    return fold(point.scope.k, "reduce_sum", [window.taps for window in windows], term)


def max_pool(point: Point, x: Node, *, windows: Windows) -> Float:
    is_solid = all(isinstance(window, Sliding) and window.dilation == 1 for window in windows)

    def term(*taps: Index) -> Float:
        if not is_solid or any(map(varies, point.place[2:])):
            cell, inside = _under(point, point.place, windows, taps)
            return choose(inside, cell[x], -math.inf)
        # Seeing a cell twice does not change a maximum, so the edge stands in for the padding.
        parts = zip(windows, point.place[2:], taps, strict=True)
        nearest = (maximum(minimum(w.position(i, tap), w.size - 1), 0) for w, i, tap in parts)
        return point.moved(*point.place[:2], *nearest)[x]

    # The CPU's own maximum drops NaN. A sum of squares is NaN only if a cell is, and comes free.
    k, counts = point.scope.k, [window.taps for window in windows]
    squares = fold(k, "reduce_sum", counts, lambda *taps: (value := term(*taps)) * value)
    return choose(squares.is_nan(), squares, fold(k, "max_of_numbers", counts, term))


def max_pool_winners(point: Point, x: Node, *, windows: Windows) -> Float:
    """The lowest number of a tap that holds the maximum, as the highest of their negatives."""
    k, largest = point.scope.k, max_pool(point, x, windows=windows)

    def term(row: Index, column: Index) -> Float:
        cell, inside = _under(point, point.place, windows, (row, column))
        wins = ((cell[x] == largest) | cell[x].is_nan()) & inside
        return choose(wins, k.integer(-row * windows[1].taps - column).to_float(), -math.inf)

    return -fold(k, "max_of_numbers", [window.taps for window in windows], term)


def pool_grad(point: Point, dy: Node, winners: Node | None = None, *, windows: Windows) -> Float:
    k = point.scope.k

    def term(*nth: Index) -> Float:
        window, (row, column), covers = _over(point, point.place[1], windows, nth)
        gets_share = _all(covers)
        if winners is not None:
            tap = k.integer(row * windows[1].taps + column).to_float()
            gets_share = gets_share & (window[winners] == tap)
        return choose(gets_share, window[dy], 0)

    return fold(k, "reduce_sum", [window.overlap for window in windows], term)


def unfold(point: Point, x: Node, *, windows: Windows) -> Float:
    cell, inside = _under(point, point.place[:4], windows, point.place[4:])
    return choose(inside, cell[x], 0)


def add_patches(point: Point, patches: Node, *, windows: Windows) -> Float:
    def term(*nth: Index) -> Float:
        window, taps, covers = _over(point, point.place[1], windows, nth)
        cell = window.moved_if([*window.place, *taps], [True] * 4 + [*covers])
        return choose(_all(covers), cell[patches], 0)

    return fold(point.scope.k, "reduce_sum", [window.overlap for window in windows], term)


# Convolution in groups too narrow to tile. Depthwise, it is pooling with weights.


def narrow_conv(point: Point, x: Node, w: Node, *, windows: Windows, groups: int) -> Float:
    n, out, *window_place = point.place
    first = out // (w.shape[0] // groups) * w.shape[1]

    def term(channel: Index, *taps: Index) -> Float:
        cell, inside = _under(point, [n, first + channel, *window_place], windows, taps)
        return choose(inside, cell[x], 0) * point.moved(out, channel, *taps)[w]

    return fold(point.scope.k, "reduce_sum", w.shape[1:], term)


def narrow_conv_input_grad(
    point: Point, dy: Node, w: Node, *, windows: Windows, groups: int
) -> Float:
    channel, filters = point.place[1], w.shape[0] // groups

    def term(filter_: Index, *nth: Index) -> Float:
        out = channel // w.shape[1] * filters + filter_
        window, taps, covers = _over(point, out, windows, nth)
        weight = point.moved_if([out, channel % w.shape[1], *taps], [True, True, *covers])[w]
        return choose(_all(covers), window[dy] * weight, 0)

    return fold(point.scope.k, "reduce_sum", [filters, *(s.overlap for s in windows)], term)


def narrow_conv_weight_grad(
    point: Point, x: Node, dy: Node, *, windows: Windows, groups: int
) -> Float:
    out, channel, *taps = point.place
    channel = out // (dy.shape[1] // groups) * (x.shape[1] // groups) + channel
    images, _, height, width = point.scope.sides(dy.shape)

    def term(n: Index, row: Index, column: Index) -> Float:
        cell, inside = _under(point, [n, channel, row, column], windows, taps)
        return choose(inside, cell[x], 0) * point.moved(n, out, row, column)[dy]

    return fold(point.scope.k, "reduce_sum", [images, height, width], term)


RULES: dict[str, Rule] = {
    "constant": constant,
    "positions": positions,
    "length": length,
    "noise": noise,
    "permute": permute,
    "unfold": unfold,
    "fold": add_patches,
    "stretch": stretch,
    "view": view,
    "extract": extract,
    "embed": embed,
    "reduce_sum": functools.partial(reduce, "reduce_sum"),
    "reduce_max": functools.partial(reduce, "reduce_max"),
    "sum_pool": sum_pool,
    "max_pool": max_pool,
    "max_pool_winners": max_pool_winners,
    "sum_pool_grad": pool_grad,
    "max_pool_grad": pool_grad,
    "narrow_conv": narrow_conv,
    "narrow_conv_input_grad": narrow_conv_input_grad,
    "narrow_conv_weight_grad": narrow_conv_weight_grad,
}
