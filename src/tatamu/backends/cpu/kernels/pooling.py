"""Operators with a window, computed for one element of the result.

Gradients gather too: an input's element visits the windows that lie over it. So no two threads
ever add into one place, and sums come out the same on any number of threads.
"""

import math
from collections.abc import Sequence

from tatamu.backends.cpu.dsl import (
    Condition,
    Float,
    Index,
    Variable,
    all_of,
    choose,
    maximum,
    minimum,
    varies,
)
from tatamu.backends.cpu.kernels.point import Point
from tatamu.backends.cpu.kernels.reductions import fold, steps
from tatamu.graph import Node, Sliding, Windows


def _under(
    point: Point, place: Sequence[Index], windows: Windows, taps: Sequence[Index]
) -> tuple[Point, Condition]:
    """The input cell under one tap of the window at `place`, and whether it is in the image."""
    n, channel, *window_place = place
    parts = list(zip(windows, window_place, taps, strict=True))
    inside = [window.is_inside(index, tap) for window, index, tap in parts]
    cell = [window.position(index, tap) for window, index, tap in parts]
    return point.moved_if([n, channel, *cell], [True, True, *inside]), all_of(inside)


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
    """It goes from the last tap to the first, so that the first of equal maxima wins."""
    k, (down, along) = point.scope.k, windows
    largest, winner = Variable(k.constant(-math.inf)), Variable(k.constant(0))
    for back, further_back in steps(k, [down.taps, along.taps]):
        row, column = down.taps - 1 - back, along.taps - 1 - further_back
        cell, inside = _under(point, point.place, windows, (row, column))
        wins = ((cell[x] >= largest.value) | cell[x].is_nan()) & inside
        largest.value = choose(wins, cell[x], largest.value)
        winner.value = choose(wins, k.integer(row * along.taps + column).to_float(), winner.value)
    return winner.value


def pool_grad(point: Point, dy: Node, winners: Node | None = None, *, windows: Windows) -> Float:
    k = point.scope.k

    def term(*nth: Index) -> Float:
        window, (row, column), covers = _over(point, point.place[1], windows, nth)
        gets_share = all_of(covers)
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
        return choose(all_of(covers), cell[patches], 0)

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
        return choose(all_of(covers), window[dy] * weight, 0)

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
