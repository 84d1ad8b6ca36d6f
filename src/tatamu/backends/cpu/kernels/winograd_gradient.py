"""The gradient of Winograd convolution's filters."""

from collections.abc import Sequence
from typing import Any

from tatamu.backends.cpu.dsl import (
    Condition,
    Float,
    Index,
    ceil_div,
    maximum,
    minimum,
)
from tatamu.backends.cpu.kernels.kernel import Setting
from tatamu.backends.cpu.kernels.planes import Planes
from tatamu.backends.cpu.kernels.point import Scope
from tatamu.backends.cpu.kernels.tile import Stream, Tile
from tatamu.backends.cpu.kernels.transforms import ROOM, transform_tile
from tatamu.backends.cpu.kernels.winograd import Transformed
from tatamu.graph.places import even_share
from tatamu.passes.fusion import Group


class WinogradWeightGradient(Transformed):
    """The forward pass's product, summed over tiles. An item is a block of channels and filters,
    for one slice of the tiles. The input is transformed again: keeping it costs more.
    """

    def __init__(self, group: Group, setting: Setting) -> None:
        super().__init__(group, setting)
        self.x, self.dy = self.first.inputs
        self.slices, self.most_tiles = self.first.attrs["slices"], self.first.attrs["chunk"]
        self.block: tuple[int, int] = self.first.attrs["block"]  # vectors of channels, of filters
        channels, filters = (vectors * self.lanes for vectors in self.block)
        rows = channels + -channels % self.rows
        self.inputs = Planes(ROOM * max(channels, filters), self.cells, self.most_tiles, rows)
        self.gradients = Planes(self.inputs.end, self.cells, self.most_tiles, filters)
        self.sums = Planes(self.gradients.end, self.cells, rows, filters)
        self.workspace = self.sums.end
        usual: Any = ceil_div(self.tiles(setting.typical_batch), self.slices)
        self.depth = even_share(usual, self.most_tiles)  # the tiles of a usual chunk

    def grid(self, batch: Index) -> Sequence[Index]:
        sides = zip((self.x, self.dy), self.block, strict=True)
        return [self.slices, *(ceil_div(node.shape[1], n * self.lanes) for node, n in sides)]

    def cycles(self, batch: int) -> float:
        tiles: Any = self.tiles(batch)
        return (tiles + 16) * self.cells * self.x.shape[1] * self.dy.shape[1] / self.lanes / 2

    def write_item(self, scope: Scope, *item: Index) -> None:
        k, tiles, (slice_, *blocks) = scope.k, self.tiles(scope.batch), item
        channels, filters = (
            (number * size, minimum(ceil_div(node.shape[1], self.lanes) - number * size, size))
            for node, number, size in zip((self.x, self.dy), blocks, self.block, strict=True)
        )
        first_channel = channels[0] * self.lanes
        channel_count = minimum(self.x.shape[1] - first_channel, self.block[0] * self.lanes)

        start, stop = (tiles * (slice_ + i) // self.slices for i in (0, 1))
        chunks = maximum(ceil_div(stop - start, self.most_tiles), 1)  # an empty slice gives zeros
        for chunk in k.range(chunks):
            first, end = (start + (stop - start) * (chunk + i) // chunks for i in (0, 1))
            self.transform_input(scope, (first, end - first), channels, self.inputs)
            matrices = [m.output.T for m in self.matrices]
            self.transform_images(
                scope, self.dy, matrices, (0, 0), (first, end - first), filters, self.gradients
            )
            self._multiply(scope, end - first, channel_count, filters[1], adds=chunk > 0)

        for channel in k.range(channel_count):

            def read(i: int, j: Index, v: Index) -> Float:
                return self.sums.at(scope, i * self.sides[1] + j, channel, v * self.lanes).load()

            def write(i: Index, j: int, v: Index, value: Float) -> None:
                weight = k.block(filters[0] + v), first_channel + channel, i, j
                self.finish(scope, (slice_,) * (self.slices > 1) + weight, value)

            transform_tile(
                k, [m.filter.T for m in self.matrices], filters[1], read, write, scope.workspace
            )

    def _multiply(
        self, scope: Scope, tiles: Index, channels: Index, vectors: Index, adds: Condition
    ) -> None:
        k, row_tiles = scope.k, ceil_div(channels, self.rows)
        passes = ceil_div(self.block[1], self.columns) * ceil_div(
            self.block[0] * self.lanes, self.rows
        )
        for cell in k.range(self.cells):
            for panel, number in k.product(ceil_div(vectors, self.columns), row_tiles):
                # All cells' planes are more than the second cache holds, so fetch the next one's.
                streams = []
                for planes in (self.inputs, self.gradients, self.sums):
                    share = ceil_div(planes.plane, passes)
                    start = planes.at(scope, cell + 1) + (panel * row_tiles + number) * share
                    streams.append(Stream(start, ceil_div(share, self.depth)))
                tile, row, column = (
                    Tile(k, self.rows, self.columns),
                    number * self.rows,
                    panel * self.width,
                )
                sums = self.sums.at(scope, cell, row, column)
                with k.when(adds):
                    tile.load(sums, self.sums.stride)
                inputs, gradients = (
                    self.inputs.at(scope, cell, 0, row),
                    self.gradients.at(scope, cell, 0, column),
                )
                tile.add_matrix_product(
                    tiles,
                    inputs,
                    (1, self.inputs.stride),
                    gradients,
                    self.gradients.stride,
                    streams,
                )
                tile.store(sums, self.sums.stride)
