"""Operators with a window, computed for one element of the result.

Gradients gather too: an input's element visits the windows that lie over it. So no two threads
ever add into one place, and sums come out the same on any number of threads.
"""

import math
from collections.abc import Sequence

from tatamu.backends.rules.point import Number, Point
from tatamu.graph import Node, Windows
from tatamu.graph.places import Place, Truth, all_of


def under(
    point: Point,
    x: Node,
    place: Sequence[Place],
    windows: Windows,
    taps: Sequence[Place],
    padding: float = 0,
) -> Number:
    """The cell of `x` under one tap of the window at `place`."""
    cell, inside = _cell(point, place, windows, taps)
    return point.choose(inside, cell[x], padding)


def _cell(
    point: Point, place: Sequence[Place], windows: Windows, taps: Sequence[Place]
) -> tuple[Point, Truth]:
    n, channel, *window_place = place
    parts = list(zip(windows, window_place, taps, strict=True))
    inside = [window.is_inside(index, tap) for window, index, tap in parts]
    cell = [window.position(index, tap) for window, index, tap in parts]
    return point.moved_if([n, channel, *cell], [True, True, *inside]), all_of(inside)


def _over(
    point: Point, channel: Place, windows: Windows, nth: Sequence[Place]
) -> tuple[Point, Sequence[Place], Sequence[Truth]]:
    """The `nth` window that may lie over the point, its tap there, and whether it does."""
    parts = zip(windows, point.place[2:], nth, strict=True)
    place, taps, covers = zip(*(window.covering(i, n) for window, i, n in parts), strict=True)
    return point.moved_if([point.place[0], channel, *place], [True, True, *covers]), taps, covers


def sum_pool(point: Point, x: Node, *, windows: Windows) -> Number:
    counts = [window.taps for window in windows]
    return point.total(counts, lambda *taps: under(point, x, point.place, windows, taps))


def max_pool_winners(point: Point, x: Node, *, windows: Windows) -> Number:
    return largest_and_winner(point, x, windows)[1]


def largest_and_winner(point: Point, x: Node, windows: Windows) -> Sequence[Number]:
    """It goes from the last tap to the first, so that the first of equal maxima wins."""
    down, along = windows

    def step(largest: Number, winner: Number, back: Place, further_back: Place) -> list[Number]:
        row, column = down.taps - 1 - back, along.taps - 1 - further_back
        cell, inside = _cell(point, point.place, windows, (row, column))
        wins = ((cell[x] >= largest) | cell[x].is_nan()) & inside
        tap = point.as_float(row * along.taps + column)
        return [point.choose(wins, cell[x], largest), point.choose(wins, tap, winner)]

    return point.carry([down.taps, along.taps], [-math.inf, 0], step)


def pool_grad(point: Point, dy: Node, winners: Node | None = None, *, windows: Windows) -> Number:
    def term(*nth: Place) -> Number:
        window, (row, column), covers = _over(point, point.place[1], windows, nth)
        gets_share = all_of(covers)
        if winners is not None:
            tap = point.as_float(row * windows[1].taps + column)
            gets_share = gets_share & (window[winners] == tap)
        return point.choose(gets_share, window[dy], 0)

    return point.total([window.overlap for window in windows], term)


def unfold(point: Point, x: Node, *, windows: Windows) -> Number:
    return under(point, x, point.place[:4], windows, point.place[4:])


def add_patches(point: Point, patches: Node, *, windows: Windows) -> Number:
    def term(*nth: Place) -> Number:
        window, taps, covers = _over(point, point.place[1], windows, nth)
        cell = window.moved_if([*window.place, *taps], [True] * 4 + [*covers])
        return point.choose(all_of(covers), cell[patches], 0)

    return point.total([window.overlap for window in windows], term)


# Convolution in groups too narrow to tile. Depthwise, it is pooling with weights.


def narrow_conv(point: Point, x: Node, w: Node, *, windows: Windows, groups: int) -> Number:
    n, out, *window_place = point.place
    first = out // (w.shape[0] // groups) * w.shape[1]

    def term(channel: Place, *taps: Place) -> Number:
        cell = under(point, x, [n, first + channel, *window_place], windows, taps)
        return cell * point.moved(out, channel, *taps)[w]

    return point.total(w.shape[1:], term)


def narrow_conv_input_grad(
    point: Point, dy: Node, w: Node, *, windows: Windows, groups: int
) -> Number:
    channel, filters = point.place[1], w.shape[0] // groups

    def term(filter_: Place, *nth: Place) -> Number:
        out = channel // w.shape[1] * filters + filter_
        window, taps, covers = _over(point, out, windows, nth)
        weight = point.moved_if([out, channel % w.shape[1], *taps], [True, True, *covers])[w]
        return point.choose(all_of(covers), window[dy] * weight, 0)

    return point.total([filters, *(s.overlap for s in windows)], term)


def narrow_conv_weight_grad(
    point: Point, x: Node, dy: Node, *, windows: Windows, groups: int
) -> Number:
    out, channel, *taps = point.place
    channel = out // (dy.shape[1] // groups) * (x.shape[1] // groups) + channel
    images, _, height, width = point.sides(dy.shape)

    def term(n: Place, row: Place, column: Place) -> Number:
        cell = under(point, x, [n, channel, row, column], windows, taps)
        return cell * point.moved(n, out, row, column)[dy]

    return point.total([images, height, width], term)
