"""Direct convolution and its two gradients, on the microkernel. A dense layer is the 1x1 case.

In all three, a tile's columns are channels of the result. With the lanes along the channels, a
column is a vector of channels and a row is one number, broadcast. With the lanes along the batch,
a column is one channel and a row is a vector of images.
"""

import functools
import math
import operator
from collections.abc import Iterator, Sequence
from typing import Any

from tatamu.backends.cpu.dsl import (
    Condition,
    Float,
    Index,
    Pointer,
    ceil_div,
    maximum,
    minimum,
    unravel,
)
from tatamu.backends.cpu.kernels.kernel import Kernel, Setting
from tatamu.backends.cpu.kernels.point import Scope
from tatamu.backends.cpu.kernels.rules import across_lanes
from tatamu.backends.cpu.kernels.tile import Tile, best_tile
from tatamu.graph import Sliding, at_batch
from tatamu.passes.fusion import Group

TILES_PER_ITEM = 8  # they use the same weights, which are then in the cache


class Tiled(Kernel):
    """The part that the three share: what lies along the lanes, and cutting channels into tiles."""

    def __init__(self, group: Group, setting: Setting) -> None:
        super().__init__(group, setting)
        self.windows: tuple[Sliding, Sliding] = self.first.attrs["windows"]
        self.groups: int = self.first.attrs["groups"]
        self.along_batch: bool = self.first.attrs["along_batch"]

    def choose_tile(self, rows: int, channels: int) -> None:
        self.group_columns = ceil_div(
            channels // self.groups, 1 if self.along_batch else self.lanes
        )
        self.rows, self.columns = best_tile(self.setting.target, rows, self.group_columns)
        self.column_tiles = ceil_div(self.group_columns, self.columns)

    def images(self, batch: Index) -> Index:
        count = at_batch(self.first.inputs[0].shape, batch)[0]
        return ceil_div(count, self.lanes) if self.along_batch else count

    def image(self, scope: Scope, number: Index) -> Index:
        return scope.k.block(number) if self.along_batch else number

    def read_images(self, address: Pointer) -> Float:
        return address.load() if self.along_batch else address.broadcast()

    def channels(self, scope: Scope, group: Index, tile: Index) -> list[Index]:
        """Those of a tile's columns. The last tile moves back to stay within its group."""
        start = minimum(tile * self.columns, self.group_columns - self.columns)
        columns = [group * self.group_columns + start + j for j in range(self.columns)]
        return columns if self.along_batch else [scope.k.block(column) for column in columns]

    def new_columns(self, scope: Scope, tile: Index) -> Iterator[int]:
        """Leaves out, at run time, those that the last tile shares with the one before it."""
        for j in range(self.columns):
            is_shared = j < -self.group_columns % self.columns
            with scope.k.when(tile < self.column_tiles - 1 if is_shared else True):
                yield j

    def finish(self, scope: Scope, place: Sequence[Index], value: Float) -> None:
        """Whatever was fused after the product runs here, while its value is still at hand."""
        point = scope.point(self.first.shape, place)
        point.known[self.first] = value
        scope.store(point)


class Convolution(Tiled):
    """A tile's rows are pixels of the result, each with its own address to read from.

    Where a tap falls in the padding, that address points at zeros. So one tile serves edges and
    middle alike, and may run on from one row or image into the next.
    """

    def __init__(self, group: Group, setting: Setting) -> None:
        super().__init__(group, setting)
        self.source, self.weights = self.first.inputs
        self.depth = self.source.shape[1] // self.groups
        self.sides = (*self.first.shape[2:], 1, 1)[:2]
        self.lattice = [ceil_div(*pair) for pair in zip(self.sides, self.phases, strict=True)]
        pixels: Any = self.pixels(setting.typical_batch)
        self.choose_tile(pixels, self.first.shape[1])

    @property
    def phases(self) -> Sequence[int]:
        """Pixels share a tile only if they lie a multiple of this apart."""
        return (1, 1)

    def steps(self, window: Sliding) -> int:
        return window.taps

    def step(self, window: Sliding, index: Index, step: Index) -> tuple[Index, Index, Condition]:
        """Along one axis: where to read, with which tap, and whether there is anything there."""
        return window.position(index, step), step, window.is_inside(index, step)

    def weight_places(self, scope: Scope, group: Index, tile: Index) -> list[tuple[Index, Index]]:
        """For each column, the filter and channel of its first weight."""
        return [(channel, 0) for channel in self.channels(scope, group, tile)]

    depth_axis = 1  # of the weights

    def pixels(self, batch: Index) -> Index:
        return self.images(batch) * math.prod(self.lattice)

    def grid(self, batch: Index) -> Sequence[Index]:
        chunks = ceil_div(self.pixels(batch), self.rows * TILES_PER_ITEM)
        return [chunks, *self.phases, self.groups, self.column_tiles]

    def cycles(self, batch: int) -> float:
        steps = self.depth * math.prod(map(self.steps, self.windows))
        tiles: Any = ceil_div(self.pixels(batch), self.rows) * math.prod(self.grid(batch)[1:])
        return tiles * (steps + 8) * self.rows * self.columns / 2

    def write_item(self, scope: Scope, *item: Index) -> None:
        chunk, row_phase, column_phase, group, column_tile = item
        k, count = scope.k, self.pixels(scope.batch)
        channels = self.channels(scope, group, column_tile)

        def locate(pixel: Index) -> tuple[Index, Index, Index]:
            n, row, column = unravel(pixel, [0, *self.lattice])
            row, column = row * self.phases[0] + row_phase, column * self.phases[1] + column_phase
            return self.image(scope, n), row, column

        start = chunk * (self.rows * TILES_PER_ITEM)
        for first in k.range(start, minimum(start + self.rows * TILES_PER_ITEM, count), self.rows):
            pixels = [locate(minimum(first + i, count - 1)) for i in range(self.rows)]
            tile = self._multiply(scope, pixels, group, column_tile)
            for i, sums in tile.finished_rows(minimum(count - first, self.rows)):
                n, row, column = locate(first + i)
                exact = math.prod(self.lattice) * math.prod(self.phases) == math.prod(self.sides)
                with k.when(exact or (row < self.sides[0]) & (column < self.sides[1])):
                    for j in self.new_columns(scope, column_tile):
                        self.finish(scope, (n, channels[j], row, column), sums[j])

    def _multiply(
        self, scope: Scope, pixels: Sequence[tuple[Index, Index, Index]], group: Index, tile: Index
    ) -> Tile:
        k, source, weights = scope.k, scope.reads[self.source], scope.reads[self.weights]
        read_weight = Pointer.broadcast if self.along_batch else Pointer.load
        down, along = self.windows
        sums = Tile(k, self.rows, self.columns)
        for row_step in k.range(self.steps(down)):
            for column_step in k.range(self.steps(along)):
                cells, present = [], []
                for n, row, column in pixels:
                    y, row_tap, has_row = self.step(down, row, row_step)
                    x, column_tap, has_column = self.step(along, column, column_step)
                    present.append(has_row & has_column)
                    cells.append(source.at(n, group * self.depth, y, x))
                if present[0] is not True:
                    zeros = k.zeros(self.depth * source.step(1))
                    cells = [cell.only_if(p, zeros) for cell, p in zip(cells, present, strict=True)]
                filters = [
                    weights.at(*place, row_tap, column_tap)
                    for place in self.weight_places(scope, group, tile)
                ]
                with k.when(functools.reduce(operator.or_, present)):
                    for c in k.range(self.depth):
                        sums.add_product(
                            [cell + c * source.step(1) for cell in cells],
                            self.read_images,
                            [first + c * weights.step(self.depth_axis) for first in filters],
                            read_weight,
                        )
        return sums


class InputGradient(Convolution):
    """The same loops, reading the gradient of the windows that lie over each pixel.

    With a stride, only pixels that lie whole strides apart meet the same taps.
    """

    depth_axis = 0

    @property
    def phases(self) -> Sequence[int]:
        return [min(window.stride, window.size) for window in self.windows]

    def steps(self, window: Sliding) -> int:
        return window.overlap

    def step(self, window: Sliding, index: Index, step: Index) -> tuple[Index, Index, Condition]:
        return window.covering(index, step)

    def weight_places(self, scope: Scope, group: Index, tile: Index) -> list[tuple[Index, Index]]:
        return [(group * self.depth, channel) for channel in self.channels(scope, 0, tile)]


class WeightGradient(Tiled):
    """A tile's rows are weights of one filter, and its steps run over pixels and images.

    Small filters have too few tiles to share out, so their images' rows are cut into `slices`,
    whose sums lie along a leading axis and are added later.
    """

    def __init__(self, group: Group, setting: Setting) -> None:
        super().__init__(group, setting)
        self.x, self.dy = self.first.inputs
        self.slices: int = self.first.attrs["slices"]
        self.filter = [*(window.taps for window in self.windows), self.x.shape[1] // self.groups]
        # A tile skips the padding, so then all of its rows must belong to one tap.
        overhangs = any(window.overhangs for window in self.windows)
        self.run = self.filter[-1] if overhangs else math.prod(self.filter)
        self.choose_tile(self.run, self.dy.shape[1])

    def grid(self, batch: Index) -> Sequence[Index]:
        runs = math.prod(self.filter) // self.run
        return [self.slices, self.groups, self.column_tiles, runs, ceil_div(self.run, self.rows)]

    def cycles(self, batch: int) -> float:
        steps: Any = self.images(batch) * math.prod(window.count for window in self.windows)
        return self.items(batch) * (steps / self.slices + 8) * self.rows * self.columns / 2

    def write_item(self, scope: Scope, *item: Index) -> None:
        slice_, group, column_tile, run, row_tile = item
        k, x, dy = scope.k, scope.reads[self.x], scope.reads[self.dy]
        down, along = self.windows
        channels, first = self.channels(scope, group, column_tile), row_tile * self.rows

        def locate(row: Index) -> Sequence[Index]:
            return unravel(run * self.run + minimum(first + row, self.run - 1), self.filter)

        weights = [locate(i) for i in range(self.rows)]
        row_tap, column_tap, _ = weights[0]
        tile, lines = Tile(k, self.rows, self.columns), self.images(scope.batch) * down.count
        for line in k.range(lines * slice_ // self.slices, lines * (slice_ + 1) // self.slices):
            number, row = unravel(line, [0, down.count])
            n = self.image(scope, number)
            with k.when(down.is_inside(row, row_tap)):
                for column in k.range(*_windows_inside(along, column_tap)):
                    cells = [
                        x.at(
                            n,
                            group * self.filter[-1] + c,
                            down.position(row, i),
                            along.position(column, j),
                        )
                        for i, j, c in weights
                    ]
                    gradients = [dy.at(n, channel, row, column) for channel in channels]
                    tile.add_product(cells, self.read_images, gradients, Pointer.load)

        for row, sums in tile.finished_rows(minimum(self.run - first, self.rows)):
            i, j, c = locate(row)
            for column in self.new_columns(scope, column_tile):
                place = (slice_,) * (self.slices > 1) + (channels[column], c, i, j)
                total = across_lanes(sums[column]) if self.along_batch else sums[column]
                self.finish(scope, place, total)


def _windows_inside(window: Sliding, tap: Index) -> tuple[Index, Index]:
    """The range of windows whose `tap` lies in the image."""
    if not window.overhangs:
        return 0, window.count
    first = window.position(0, tap)
    start, stop = (ceil_div(maximum(edge - first, 0), window.stride) for edge in (0, window.size))
    return start, minimum(stop, window.count)
