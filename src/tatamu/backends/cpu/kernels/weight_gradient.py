"""The gradient of direct convolution's filters."""

import math
from collections.abc import Sequence
from typing import Any

from tatamu.backends.cpu.dsl import (
    Index,
    Pointer,
    ceil_div,
    maximum,
    minimum,
    unravel,
)
from tatamu.backends.cpu.kernels.direct import Direct
from tatamu.backends.cpu.kernels.kernel import Setting
from tatamu.backends.cpu.kernels.point import Scope
from tatamu.backends.cpu.kernels.sums import across_lanes
from tatamu.backends.cpu.kernels.tile import Tile, panels
from tatamu.graph import Sliding
from tatamu.graph.places import even_share
from tatamu.passes.fusion import Group

BLOCK_SIDE = 256  # of an item of the weight gradient: its sums fill a quarter of a megabyte


class WeightGradient(Direct):
    """A tile's rows are weights of one filter, and its steps run over pixels and images.

    An item is a block of rows for a few panels. It takes the pixels in stages, each of which stays
    in the cache while all of the item's tiles use it. Small filters make too few items to share
    out, so their pixels are cut into `slices`, whose sums lie along a leading axis.
    """

    def __init__(self, group: Group, setting: Setting) -> None:
        self.x, self.dy = group.members[0].inputs
        super().__init__(group, setting, self.dy.shape[1])
        self.slices: int = self.first.attrs["slices"]
        self.filter = [*(window.taps for window in self.windows), self.x.shape[1] // self.groups]
        # A tile skips the padding, so then all of its rows must belong to one tap.
        overhangs = any(window.overhangs for window in self.windows)
        self.run = self.filter[-1] if overhangs else math.prod(self.filter)
        self.run_tiles = ceil_div(self.run, self.rows)

        cache, self.width = setting.target.cache, self.columns * self.lanes
        self.row_tiles = math.prod(self.filter) // self.run * self.run_tiles
        self.item_tiles = even_share(self.row_tiles, BLOCK_SIDE // self.rows)
        self.item_panels = even_share(self.panels, BLOCK_SIDE // self.width)
        self.workspace = self.sums_end = self.item_tiles * self.rows * self.item_panels * self.width
        rows = min(self.item_tiles * self.rows, self.filter[-1]) * (
            self.lanes if self.along_batch else 1
        )
        pixels = self.windows[1].count
        self.stage_lines = max(1, cache // 8 // (pixels * (rows + self.item_panels * self.width)))
        # The pixels of a wide layer lie pages apart, and crowd into a few sets of the first cache.
        # So where several tiles will read a panel, it is first copied to one place.
        self.packs = not self.along_batch and self.item_tiles >= 4 and self.panels > 1
        if self.packs:
            self.stage_lines = max(1, cache // 32 // (pixels * self.width))
            self.workspace += self.stage_lines * pixels * self.width

    def grid(self, batch: Index) -> Sequence[Index]:
        blocks = ceil_div(self.panels, self.item_panels), ceil_div(self.row_tiles, self.item_tiles)
        return [self.slices, self.groups, *blocks]

    def cycles(self, batch: int) -> float:
        steps: Any = self.images(batch) * math.prod(window.count for window in self.windows)
        return (
            (steps + 16 * self.slices)
            * math.prod(self.filter)
            * self.groups
            * self.group_columns
            / 2
        )

    def write_item(self, scope: Scope, *item: Index) -> None:
        slice_, group, panel_block, tile_block = item
        k, lines = scope.k, self.images(scope.batch) * self.windows[0].count
        start, stop = (lines * (slice_ + i) // self.slices for i in (0, 1))
        first_panel, first_tile = panel_block * self.item_panels, tile_block * self.item_tiles
        stages = maximum(ceil_div(stop - start, self.stage_lines), 1)  # an empty slice gives zeros

        for stage, p in k.product(stages, minimum(self.panels - first_panel, self.item_panels)):
            first_line = start + stage * self.stage_lines
            some_lines = first_line, minimum(first_line + self.stage_lines, stop)
            for width in panels(k, first_panel + p, self.group_columns, self.columns):
                channels = self.channels(scope, group, first_panel + p, width)
                if self.packs:
                    self._pack(scope, channels, some_lines)
                for t in k.range(minimum(self.row_tiles - first_tile, self.item_tiles)):
                    run, number = unravel(first_tile + t, [0, self.run_tiles])
                    first, tile = number * self.rows, Tile(k, self.rows, width)
                    parked = scope.workspace + (p * self.item_tiles + t) * (self.rows * self.width)
                    with k.when(stage > 0):
                        tile.load(parked, self.width)
                    weights = [self._weight(run, first + i) for i in range(self.rows)]
                    self._multiply(scope, tile, weights, channels, group, some_lines, t)
                    with k.when(stage < stages - 1):
                        tile.store(parked, self.width)
                    with k.when(stage == stages - 1):
                        for row, sums in tile.finished_rows(minimum(self.run - first, self.rows)):
                            weight = self._weight(run, first + row)
                            for channel, total in zip(channels, sums, strict=True):
                                place = self._place(slice_, channel, weight)
                                self.finish(
                                    scope, place, across_lanes(total) if self.along_batch else total
                                )

    def _pack(self, scope: Scope, channels: Sequence[Index], lines: tuple[Index, Index]) -> None:
        k, (down, along) = scope.k, self.windows
        for line in k.range(*lines):
            image, row = unravel(line, [0, down.count])
            for column in k.range(along.count):
                for j, channel in enumerate(channels):
                    value = scope.reads[self.dy].at(image, channel, row, column).load()
                    self._packed(scope, line - lines[0], column, j).store(value)

    def _packed(self, scope: Scope, line: Index, column: Index, vector: int) -> Pointer:
        pixel = line * self.windows[1].count + column
        return scope.workspace + (self.sums_end + pixel * self.width + vector * self.lanes)

    def _place(self, slice_: Index, filter_: Index, weight: Sequence[Index]) -> Sequence[Index]:
        i, j, channel = weight
        return (slice_,) * (self.slices > 1) + (filter_, channel, i, j)

    def _weight(self, run: Index, number: Index) -> Sequence[Index]:
        """Its tap and channel."""
        return unravel(run * self.run + minimum(number, self.run - 1), self.filter)

    def _multiply(
        self,
        scope: Scope,
        tile: Tile,
        weights: Sequence[Sequence[Index]],
        channels: Sequence[Index],
        group: Index,
        lines: tuple[Index, Index],
        number: Index,
    ) -> None:
        k, x, dy = scope.k, scope.reads[self.x], scope.reads[self.dy]
        (down, along), (row_tap, column_tap, _) = self.windows, weights[0]
        first_channel = group * self.filter[-1]
        for line in k.range(*lines):
            image, row = unravel(line, [0, down.count])
            n = self.image(scope, image)
            with k.when(down.is_inside(row, row_tap)):
                for column in k.range(*_windows_inside(along, column_tap)):
                    cells = [
                        x.at(n, first_channel + c, down.position(row, i), along.position(column, j))
                        for i, j, c in weights
                    ]
                    gradients = [dy.at(n, channel, row, column) for channel in channels]
                    packed = [
                        self._packed(scope, line - lines[0], column, j) for j in range(tile.columns)
                    ]
                    columns = packed if self.packs else gradients
                    tile.add_product(cells, self.read_images, columns, Pointer.load)
                    if not self.along_batch and len(self.x.shape) == 4:  # the same, a stage on
                        (cells[0] + self.stage_lines * down.stride * x.step(2)).prefetch()
                        vector = number % tile.columns * self.lanes
                        (gradients[0] + self.stage_lines * dy.step(2) + vector).prefetch()


def _windows_inside(window: Sliding, tap: Index) -> tuple[Index, Index]:
    """The range of windows whose `tap` lies in the image."""
    if not window.overhangs:
        return 0, window.count
    first = window.position(0, tap)
    start, stop = (ceil_div(maximum(edge - first, 0), window.stride) for edge in (0, window.size))
    return start, minimum(stop, window.count)
