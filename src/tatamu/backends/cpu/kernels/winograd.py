"""Convolution with a quarter of the multiplications or fewer. `transforms` has the idea.

After their transforms, each cell of a tile is a matrix product of its own: tiles by channels, times
channels by filters. A few tiles at a time go through transform, product and transform back, in a
workspace that stays in the cache. The input's gradient is the same kernel, with flipped filters.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

from tatamu.backends.cpu.dsl import (
    Condition,
    Float,
    Index,
    ceil_div,
    choose,
    maximum,
    minimum,
    unravel,
)
from tatamu.backends.cpu.kernels.kernel import Kernel, Setting
from tatamu.backends.cpu.kernels.planes import Planes
from tatamu.backends.cpu.kernels.point import Scope
from tatamu.backends.cpu.kernels.tile import Stream, Tile, panels, weights_ahead
from tatamu.backends.cpu.kernels.transforms import ROOM, transform_tile, transforms
from tatamu.backends.cpu.memory import LAST_CACHE, LINE
from tatamu.backends.cpu.targets import Element
from tatamu.graph import Array, Node, Sliding, at_batch
from tatamu.passes.fusion import Group


class Transformed(Kernel):
    """What the three kernels share: cutting images into tiles, and transforming those."""

    def __init__(self, group: Group, setting: Setting) -> None:
        super().__init__(group, setting)
        self.windows: tuple[Sliding, Sliding] = self.first.attrs["windows"]
        self.outputs: tuple[int, int] = self.first.attrs["outputs"]  # of one tile
        self.rows, self.columns = self.first.attrs["tile"]
        self.width = self.columns * self.lanes
        pairs = list(zip(self.outputs, self.windows, strict=True))
        self.matrices = [transforms(outputs, window.taps) for outputs, window in pairs]
        self.sides = [outputs + window.taps - 1 for outputs, window in pairs]
        self.cells = math.prod(self.sides)
        self.tiling = [ceil_div(window.count, outputs) for outputs, window in pairs]

    @property
    def algorithm(self) -> str:
        return "Winograd {}x{}".format(*self.sides) + self.type_label

    def tiles(self, batch: Index) -> Index:
        return at_batch(self.first.inputs[0].shape, batch)[0] * math.prod(self.tiling)

    def corner(self, tile: Index) -> tuple[Index, Index, Index]:
        """The image, row and column of the tile's first output."""
        n, row, column = unravel(tile, [0, *self.tiling])
        return n, row * self.outputs[0], column * self.outputs[1]

    def transform_images(
        self,
        scope: Scope,
        images: Node,
        matrices: Sequence[Array],
        margins: Sequence[int],
        tiles: tuple[Index, Index],
        vectors: tuple[Index, Index],
        planes: Planes,
    ) -> None:
        """Some tiles and vectors of channels, each as (first, count), to the rows of `planes`."""
        k, (height, width) = scope.k, images.shape[2:]
        for number in k.range(tiles[1]):
            n, top, left = self.corner(tiles[0] + number)

            def read(i: int, j: Index, v: Index) -> Float:
                y, x = top + (i - margins[0]), left + j - margins[1]
                inside = [True, True, (y >= 0) & (y < height), (x >= 0) & (x < width)]
                channels = scope.point(images.shape, (n, k.block(vectors[0] + v)))
                cell = channels.moved_if([*channels.place, y, x], inside)
                return choose(inside[2] & inside[3], cell[images], 0)

            def write(i: Index, j: int, v: Index, value: Float) -> None:
                planes.at(scope, i * self.sides[1] + j, number, v * self.lanes).store(value)

            transform_tile(k, matrices, vectors[1], read, write, scope.workspace)

    def transform_input(self, scope: Scope, *where: Any) -> None:
        matrices, margins = [m.input for m in self.matrices], [w.before for w in self.windows]
        self.transform_images(scope, self.first.inputs[0], matrices, margins, *where)


class WinogradFilters(Transformed):
    """Writes (panel, cell, channel, filter in the panel): the order in which they are used."""

    CHANNELS_PER_ITEM = 16

    def __init__(self, group: Group, setting: Setting) -> None:
        super().__init__(group, setting)
        self.workspace = ROOM * self.width

    def grid(self, batch: Index) -> Sequence[Index]:
        return [self.first.shape[0], ceil_div(self.first.shape[2], self.CHANNELS_PER_ITEM)]

    def cycles(self, batch: int) -> float:
        return 4 * math.prod(self.first.shape) / self.lanes

    def write_item(self, scope: Scope, *item: Index) -> None:
        (panel, block), channels = item, self.first.inputs[0].shape[1]
        start, out = block * self.CHANNELS_PER_ITEM, scope.writes[self.first]
        # Filters that outgrow the last cache go straight to memory, if a vector fills a line.
        streams = self.lanes == LINE and math.prod(self.first.shape) > LAST_CACHE
        for channel in scope.k.range(start, minimum(start + self.CHANNELS_PER_ITEM, channels)):

            def store(cell: Index, column: Index, value: Float) -> None:
                place = out.at(panel, cell, channel, column)
                (place.stream if streams else place.store)(value)

            self.transform(scope, panel, channel, store)

    def vectors(self, panel: Index) -> Index:
        whole = ceil_div(self.first.inputs[0].shape[0], self.lanes)
        return minimum(whole - panel * self.columns, self.columns)

    def transform(
        self,
        scope: Scope,
        panel: Index,
        channel: Index,
        take: Callable[[Index, Index, Float], None],
    ) -> None:
        """One channel of a panel's filters, to `take(cell, column, value)`."""
        k, (w,) = scope.k, self.first.inputs

        def read(i: int, j: Index, v: Index) -> Float:
            point = scope.point(w.shape, (k.block(panel * self.columns + v), channel, i, j))
            return choose(point.mask, point[w], 0)

        def write(i: Index, j: int, v: Index, value: Float) -> None:
            take(i * self.sides[1] + j, v * self.lanes, value)

        matrices = [m.filter for m in self.matrices]
        transform_tile(k, matrices, self.vectors(panel), read, write, scope.workspace)


class Winograd(Transformed):
    """An item is a chunk of tiles and a panel of filters. Neighbouring items share their input."""

    def __init__(self, group: Group, setting: Setting) -> None:
        super().__init__(group, setting)
        self.x, self.filters = self.first.inputs
        self.panels, _, rows, _ = self.filters.shape
        self.depth = rows - (self.element is Element.INT16)  # whose last row is their units
        self.most_tiles: int = self.first.attrs["chunk"]
        channels = self.x.shape[1] + -self.x.shape[1] % (self.lanes * self.element.per_word)
        self.inputs = Planes(
            ROOM * max(channels, self.width), self.cells, self.most_tiles, channels
        )
        self.products = Planes(self.inputs.end, self.cells, self.most_tiles, self.width)
        self.workspace = self.products.end

    def grid(self, batch: Index) -> Sequence[Index]:
        return [ceil_div(self.tiles(batch), self.most_tiles), self.panels]

    def cycles(self, batch: int) -> float:
        tiles: Any = self.tiles(batch)
        return max(tiles, 8) * math.prod(self.filters.shape) / self.lanes / 2

    def multiply_adds(self, batch: int) -> int:
        tiles: Any = self.tiles(batch)
        return tiles * self.cells * self.x.shape[1] * self.first.shape[1]

    def most_parts(self, batch: int, threads: int) -> int:
        """A chunk that two parts share is transformed twice."""
        chunks: Any = self.grid(batch)[0]
        return threads * max(1, chunks // threads // 2)

    def write_items(self, scope: Scope, start: Index, stop: Index) -> None:
        k, tiles = scope.k, self.tiles(scope.batch)
        # Chunks are of nearly one size, in whole rows of the microkernel.
        chunks, row_count = self.grid(scope.batch)[0], ceil_div(tiles, self.rows)
        for chunk in k.range(start // self.panels, ceil_div(stop, self.panels)):
            first, end = (row_count * (chunk + i) // chunks * self.rows for i in (0, 1))
            some_tiles = first, minimum(end, tiles) - first
            self.transform_input(
                scope, some_tiles, (0, ceil_div(self.x.shape[1], self.lanes)), self.inputs
            )
            done = chunk * self.panels
            first_panel = maximum(start - done, 0)
            for panel in k.range(first_panel, minimum(stop - done, self.panels)):
                self._multiply(scope, panel, some_tiles, is_first=panel == first_panel)
                self._transform_back(scope, panel, some_tiles)

    def _multiply(
        self, scope: Scope, panel: Index, tiles: tuple[Index, Index], is_first: Condition
    ) -> None:
        k, vectors = scope.k, ceil_div(self.first.shape[1], self.lanes)
        count, passes = ceil_div(tiles[1], self.rows), self.most_tiles // self.rows
        for cell in k.range(self.cells):
            self.prepare_cell(scope, cell, tiles[1], is_first)
            filters = scope.reads[self.filters].at(panel, cell, 0, 0)
            upcoming = filters + self.filters.shape[2] * self.width
            for width in panels(k, panel, vectors, self.columns):
                for number in k.range(count):
                    streams = self._fetch_ahead(
                        scope, tiles, (panel * self.cells + cell) * count + number
                    )
                    streams.append(weights_ahead(upcoming, self.depth, self.width, number, passes))
                    tile, row = Tile(k, self.rows, width, self.element), number * self.rows
                    inputs, strides = self.inputs.at(scope, cell, row), (self.inputs.stride, 1)
                    tile.add_matrix_product(
                        self.depth, inputs, strides, filters, self.width, streams
                    )
                    self.finish_sums(scope, tile, panel, cell, row)
                    tile.store(self.products.at(scope, cell, row), self.products.stride)

    def prepare_cell(self, scope: Scope, cell: Index, tiles: Index, is_first: Condition) -> None:
        """Floats are ready to multiply."""

    def finish_sums(self, scope: Scope, tile: Tile, panel: Index, cell: Index, row: Index) -> None:
        """And their sums are ready to store."""

    def _fetch_ahead(self, scope: Scope, tiles: tuple[Index, Index], done: Index) -> list[Stream]:
        """The products leave memory idle. Meanwhile, fetch the images that the next chunk touches.

        `done` counts the microkernel's passes in this chunk, over all panels.
        """
        if self.inputs.end > self.setting.target.cache * 0.6:
            return []  # they would not stay
        reads = (
            view
            for node, view in scope.reads.items()
            if node.shape in (self.x.shape, self.first.shape)
        )
        streams, per_image = [], math.prod(self.tiling)
        for view in (*reads, *scope.writes.values()):
            per_tile = view.step(0) // per_image
            per_pass = per_tile * self.rows // (self.cells * self.panels)
            first = tiles[0] + tiles[1] + self.tiling[1] // 2
            streams.append(
                Stream(
                    view.start + first * per_tile + done * per_pass, ceil_div(per_pass, self.depth)
                )
            )
        return streams

    def _transform_back(self, scope: Scope, panel: Index, tiles: tuple[Index, Index]) -> None:
        k, (_, filters, height, width), first = scope.k, self.first.shape, panel * self.columns
        vectors = minimum(ceil_div(filters, self.lanes) - first, self.columns)
        for number in k.range(tiles[1]):
            n, top, left = self.corner(tiles[0] + number)

            def read(i: int, j: Index, v: Index) -> Float:
                return self.products.at(scope, i * self.sides[1] + j, number, v * self.lanes).load()

            def write(i: Index, j: int, v: Index, value: Float) -> None:
                with k.when(j <= (width - 1) % self.outputs[1] or left + j < width):
                    self.finish(scope, (n, k.block(first + v), top + i, left + j), value)

            matrices, rows = (
                [m.output for m in self.matrices],
                minimum(height - top, self.outputs[0]),
            )
            transform_tile(k, matrices, vectors, read, write, scope.workspace, rows)
