"""The gradient of direct convolution's filters, in bfloat16.

Its sums run over pixels, so a word must hold two pixels, and no stored array has them side by side.
Each stage of pixels is therefore paired up in the workspace first.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

from tatamu.backends.cpu.dsl import (
    Float,
    Index,
    Pointer,
    ceil_div,
    choose,
    maximum,
    minimum,
    unravel,
    word_of,
)
from tatamu.backends.cpu.kernels.direct import Direct
from tatamu.backends.cpu.kernels.kernel import Setting
from tatamu.backends.cpu.kernels.planes import Planes
from tatamu.backends.cpu.kernels.point import Point, Scope
from tatamu.backends.cpu.kernels.tile import Stream, Tile, panels
from tatamu.backends.cpu.kernels.weight_gradient import BLOCK_SIDE
from tatamu.graph import Node
from tatamu.graph.places import even_share
from tatamu.passes.fusion import Group

PAIRS = 96  # in a stage: a panel of them stays in the first cache


class PairedWeightGradient(Direct):
    """An item is a block of channels and of filters, for one tap and one slice of the pixels."""

    def __init__(self, group: Group, setting: Setting) -> None:
        self.x, self.dy = group.members[0].inputs
        super().__init__(group, setting, self.dy.shape[1])
        self.slices, self.width = self.first.attrs["slices"], self.columns * self.lanes
        self.vectors = ceil_div(self.x.shape[1], self.lanes)
        self.item_vectors = even_share(self.vectors, BLOCK_SIDE // self.lanes)
        self.item_panels = even_share(self.panels, BLOCK_SIDE // self.width)
        rows = self.item_vectors * self.lanes + self.rows  # the last tile may overhang
        self.inputs = Planes(0, 1, PAIRS, rows)
        self.gradients = Planes(self.inputs.end, 1, PAIRS, self.width)
        self.sums = Planes(self.gradients.end, self.item_panels, rows, self.width)
        self.workspace = self.sums.end

    def pixels(self, batch: Index) -> Index:
        return self.images(batch) * math.prod(window.count for window in self.windows)

    def grid(self, batch: Index) -> Sequence[Index]:
        blocks = ceil_div(self.panels, self.item_panels), ceil_div(self.vectors, self.item_vectors)
        return [self.slices, *blocks, *(window.taps for window in self.windows)]

    def cycles(self, batch: int) -> float:
        return self.multiply_adds(batch) / self.lanes / 4 + math.prod(self.first.shape) / 2

    def write_item(self, scope: Scope, *item: Index) -> None:
        slice_, panel_block, vector_block, *taps = item
        k, first_panel = scope.k, panel_block * self.item_panels
        first_channel = vector_block * self.item_vectors * self.lanes
        count = minimum(self.x.shape[1] - first_channel, self.item_vectors * self.lanes)
        start, stop = (self.pixels(scope.batch) * (slice_ + i) // self.slices for i in (0, 1))
        stages = maximum(ceil_div(stop - start, 2 * PAIRS), 1)  # an empty slice gives zeros

        for stage in k.range(stages):
            first, end = (start + (stop - start) * (stage + i) // stages for i in (0, 1))
            vectors = vector_block * self.item_vectors, ceil_div(count, self.lanes)
            self._pair(
                scope,
                self.x,
                taps,
                (first, end),
                vectors,
                self.inputs.at(scope, 0),
                self.inputs.stride,
            )
            for p in k.range(minimum(self.panels - first_panel, self.item_panels)):
                for width in panels(k, first_panel + p, self.group_columns, self.columns):
                    vectors, panel = (
                        ((first_panel + p) * self.columns, width),
                        self.gradients.at(scope, 0),
                    )
                    self._pair(
                        scope, self.dy, None, (first, end), vectors, panel, self.gradients.stride
                    )
                    for row in k.range(0, count, self.rows):
                        tile, parked = (
                            Tile(k, self.rows, width, self.element),
                            self.sums.at(scope, p, row),
                        )
                        with k.when(stage > 0):
                            tile.load(parked, self.sums.stride)
                        ahead = self._upcoming(
                            scope, end, row // self.rows, first_channel, vectors[0]
                        )
                        tile.add_matrix_product(
                            ceil_div(end - first, 2),
                            self.inputs.at(scope, 0, 0, row),
                            (1, self.inputs.stride),
                            panel,
                            self.gradients.stride,
                            ahead,
                        )
                        tile.store(parked, self.sums.stride)

        for p in k.range(minimum(self.panels - first_panel, self.item_panels)):
            first_vector = (first_panel + p) * self.columns
            for row, v in k.product(
                count, minimum(self.group_columns - first_vector, self.columns)
            ):
                weight = k.block(first_vector + v), first_channel + row, *taps
                total = self.sums.at(scope, p, row, v * self.lanes).load()
                self.finish(scope, (slice_,) * (self.slices > 1) + weight, total)

    def _pair(
        self,
        scope: Scope,
        node: Node,
        taps: Sequence[Index] | None,
        pixels: tuple[Index, Index],
        vectors: tuple[Index, Index],
        room: Pointer,
        stride: int,
    ) -> None:
        """With `taps`, what each pixel's window has there."""
        k, (first, end) = scope.k, pixels

        def reader(pixel: Index) -> Callable[[Index], Float]:
            n, *place = unravel(minimum(pixel, end - 1), [0, *(w.count for w in self.windows)])
            inside: list[Any] = [True, True]
            if taps is not None:
                parts = list(zip(self.windows, place, taps, strict=True))
                inside = [window.is_inside(index, tap) for window, index, tap in parts]
                place = [window.position(index, tap) for window, index, tap in parts]

            def read(v: Index) -> Float:
                point = scope.point(node.shape, (n, k.block(vectors[0] + v)))
                cell: Point = point.moved_if([*point.place, *place], [True, True, *inside])
                return choose((pixel < end) & inside[0] & inside[1], cell[node], 0)

            return read

        for pair in k.range(ceil_div(end - first, 2)):
            readers = [reader(first + 2 * pair + i) for i in (0, 1)]
            for v in k.range(vectors[1]):
                word = word_of([read(v) for read in readers], self.element)
                (room + pair * stride + v * self.lanes).store(word)

    def _upcoming(
        self, scope: Scope, pixel: Index, tile: Index, channel: Index, vector: Index
    ) -> list[Stream]:
        """Each tile fetches one line of half of the next stage's pixels: of x, and of dy."""
        streams = []
        for node, first, lines in (
            (self.x, channel, self.item_vectors),
            (self.dy, vector * self.lanes, self.columns),
        ):
            view = scope.reads.get(node)
            if view and node.shape[2:] == self.dy.shape[2:]:
                gap = view.step(len(node.shape) - 1 if node.shape[2:] else 0)
                start = view.start + (
                    (pixel + tile % 2) * gap + first + tile // 2 % lines * self.lanes
                )
                streams.append(Stream(start, 2 * gap, lines=1))
        return streams
