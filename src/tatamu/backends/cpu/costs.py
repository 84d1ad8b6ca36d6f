"""A model of what a product costs, from its shape and the target. Nothing here is ever timed.

Costs are in cycles of one core that does two vector multiply-adds in each.
"""

import functools
import itertools
import math
from dataclasses import dataclass

from tatamu.backends.cpu.dsl import ceil_div
from tatamu.backends.cpu.targets import Element, Target
from tatamu.graph import Sliding
from tatamu.graph.places import even_share

FEW_ROWS = 64
SUMS_IN_FLIGHT = 8  # two multiply-add units, each with four cycles of latency
SECOND_CACHE, MEMORY = 7.0, 1.6  # floats that each delivers in a cycle


@functools.lru_cache(4096)
def best_tile(
    target: Target, rows: int, columns: int, tallest: int = 8, exact: bool = False
) -> tuple[int, int]:
    """The microkernel's sides that cover `rows` by `columns` in the fewest cycles.

    A row with an address of its own takes a register, of which x86 has few. `exact` asks for a
    width that divides the columns.
    """

    def fits(tile: tuple[int, int]) -> bool:
        return math.prod(tile) + min(tile) + 1 <= target.registers and not (
            exact and columns % tile[1]
        )

    def cost(tile: tuple[int, int]) -> float:
        # With few rows, threads share out whole panels, and the larger share sets the pace.
        first_share = ceil_div(columns, tile[1]) // 2 * tile[1]
        shares = (
            (first_share, columns - first_share) if rows <= FEW_ROWS and columns > 4 else (columns,)
        )
        slowest = max(_row_of_tiles(target, tile, share) for share in shares)
        return ceil_div(rows, tile[0]) * slowest

    sides = itertools.product(range(1, min(rows, tallest) + 1), range(1, min(columns, 8) + 1))
    return min(filter(fits, sides), key=cost)


@functools.lru_cache(4096)
def _row_of_tiles(target: Target, tile: tuple[int, int], columns: int) -> float:
    """One step of each tile across all columns."""
    vector_fetch = target.lanes / SECOND_CACHE

    def step(width: int) -> float:
        sums, loads = tile[0] * width, tile[0] + width
        return max(sums / 2, loads / 2, SUMS_IN_FLIGHT / 2, width * vector_fetch) + (loads + 2) / 10

    whole, rest = divmod(columns, tile[1])
    return whole * step(tile[1]) + (step(rest) if rest else 0)


def _overlapped(computing: float, loading: float) -> float:
    return max(computing, loading) + 0.3 * min(computing, loading)


@dataclass(frozen=True)
class Shapes:
    """Of one convolution without groups."""

    images: int
    channels: int
    filters: int
    windows: tuple[Sliding, ...]


def direct_cycles(shapes: Shapes, target: Target, element: Element = Element.FLOAT32) -> float:
    pixels = shapes.images * math.prod(window.count for window in shapes.windows)
    words = ceil_div(shapes.channels, element.per_word)
    depth = words * math.prod(window.taps for window in shapes.windows)
    vectors = ceil_div(shapes.filters, target.lanes)
    tile = best_tile(target, pixels, vectors)
    steps = depth * element.per_word / target.speed(element)
    computing = ceil_div(pixels, tile[0]) * _row_of_tiles(target, tile, vectors) * steps
    return _overlapped(computing, depth * shapes.filters / MEMORY)


@dataclass(frozen=True)
class Tiling:
    outputs: tuple[int, int]  # of one tile
    count: int  # of tiles
    cells: int  # of one tile, after its transform
    cycles: float
    element: Element  # of its products


def tiling_of(
    outputs: tuple[int, int], shapes: Shapes, target: Target, filter_passes: float, element: Element
) -> Tiling:
    """For Winograd. Transformed filters pass through memory `filter_passes` times."""
    ins, outs = (ceil_div(n, target.lanes) for n in (shapes.channels, shapes.filters))
    pairs = list(zip(outputs, shapes.windows, strict=True))
    count = shapes.images * math.prod(ceil_div(window.count, n) for n, window in pairs)
    cells = math.prod(n + window.taps - 1 for n, window in pairs)
    tile = best_tile(target, count, outs, tallest=14)
    step = ceil_div(count, tile[0]) * _row_of_tiles(target, tile, outs)
    loading = filter_passes * cells * shapes.channels * shapes.filters / MEMORY
    transforming = count * (cells * (4.0 * ins + 3.0 * outs) + 200)
    steps: float = shapes.channels + 2
    if element is Element.INT16:
        steps = ceil_div(ins, 2) * target.lanes * 2 / target.speed(element) + 5
        transforming += count * cells * (1.5 * ins + 6)
        loading *= 0.5 if filter_passes == 1 else 0.7  # making them takes two passes
    cycles = _overlapped(step * steps * cells, loading) + transforming
    return Tiling(outputs, count, cells, cycles, element)


@functools.lru_cache(256)
def best_tiling(
    shapes: Shapes, target: Target, filter_passes: float, longest_side: int, element: Element
) -> Tiling:
    """Larger tiles multiply less, but overhang the image more and have larger filters."""
    most = (min(w.count, longest_side + 1 - w.taps) if w.taps > 1 else 1 for w in shapes.windows)
    down, along = (range(1, side + 1) for side in most)
    tilings = (
        tiling_of((a, b), shapes, target, filter_passes, element) for a in down for b in along
    )
    return min(tilings, key=lambda tiling: tiling.cycles)


def chunk_of(tiling: Tiling, shapes: Shapes, tile: tuple[int, int], target: Target) -> int:
    """Tiles at a time: few enough for the cache, but worth fetching the filters for."""
    filters = tiling.cells * shapes.channels * shapes.filters
    floats_per_tile = tiling.cells * (shapes.channels + tile[1] * target.lanes)
    fitting = target.cache / 2 / floats_per_tile
    wanted = 64 if filters > 8 * target.cache else 24
    rows = ceil_div(tiling.count, tile[0])
    return even_share(rows, round(min(max(fitting, wanted), 96) / tile[0])) * tile[0]
