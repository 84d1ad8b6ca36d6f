"""Direct convolution, and the gradient of its input."""

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any, TypeAlias

from tatamu.backends.cpu.dsl import (
    Condition,
    Index,
    Pointer,
    Variable,
    ceil_div,
    minimum,
    unravel,
)
from tatamu.backends.cpu.kernels.direct import Direct
from tatamu.backends.cpu.kernels.functions import ELEMENTWISE
from tatamu.backends.cpu.kernels.kernel import Setting
from tatamu.backends.cpu.kernels.point import Scope
from tatamu.backends.cpu.kernels.tile import Stream, Tile, panels, weights_ahead
from tatamu.backends.cpu.layout import Layout
from tatamu.backends.cpu.memory import LINE
from tatamu.backends.cpu.targets import Element
from tatamu.graph import Node, Sliding, size_of
from tatamu.graph.places import even_share
from tatamu.passes.fusion import Group

Pixel: TypeAlias = tuple[Index, Index, Index]  # image, row, column


class Convolution(Direct):
    """A tile's rows are pixels of the result, each with its own address to read from.

    Where a tap falls in the padding, that address points at zeros. So one tile serves edges and
    middle alike, and may run on from one row or image into the next.

    An item is a chunk of pixels and a panel of filters. A long panel is taken in stages, each of
    which stays in the cache while all of the chunk's tiles use it.
    """

    depth_axis = 1  # of the weights

    def __init__(self, group: Group, setting: Setting) -> None:
        super().__init__(group, setting, group.members[0].shape[1])
        self.source, self.weights = self.first.inputs
        self.channels_in = self.source.shape[1] // self.groups
        self.depth = ceil_div(self.channels_in, self.element.per_word)
        self.sides = (*self.first.shape[2:], 1, 1)[:2]
        self.lattice = [ceil_div(*pair) for pair in zip(self.sides, self.phases, strict=True)]

        cache, self.width = setting.target.cache, self.columns * self.lanes
        blocks = ceil_div(self.depth * self.width, cache // 8)
        self.block, layout = ceil_div(self.depth, blocks), setting.layouts[self.weights]
        self.crosses_panels = layout.blocked == self.depth_axis
        if self.crosses_panels:
            self.block, blocks = layout.width, ceil_div(self.depth, layout.width)
        loops = [*map(self.steps, self.windows), blocks]
        fits = (n for n in range(4) if math.prod(loops[n:]) * self.block * self.width <= cache // 8)
        outer = 0 if self.along_batch else next(fits, 3)
        self.stages, self.loops = loops[:outer], loops[outer:]

        weights_stay = size_of(self.weights.shape) <= cache // 4
        most = 8 if weights_stay else max(8, min(40, cache // 3 // (self.depth * self.rows)))
        tiles: Any = ceil_div(self.pixels(setting.typical_batch), self.rows)
        self.tiles = even_share(tiles, most)  # in a chunk
        self.workspace = self.tiles * self.rows * self.width if self.stages else 0

    @property
    def phases(self) -> Sequence[int]:
        """Pixels share a tile only if they lie a multiple of this apart."""
        return (1, 1)

    def steps(self, window: Sliding) -> int:
        return window.taps

    def step(self, window: Sliding, index: Index, step: Index) -> tuple[Index, Index, Condition]:
        """Along one axis: where to read, with which tap, and whether there is anything there."""
        return window.position(index, step), step, window.is_inside(index, step)

    def first_weights(
        self, scope: Scope, group: Index, panel: Index, width: int
    ) -> list[Sequence[Index]]:
        """For each column, the filter and channel of its first weight."""
        return [(channel, 0) for channel in self.channels(scope, group, panel, width)]

    @functools.cached_property
    def _is_one_row(self) -> bool:
        """Whether all pixels of all images may pass for one long row, which saves dividing."""
        if len(self.first.shape) != 4 or any(w != Sliding(w.size, w.size) for w in self.windows):
            return False
        channels_last = Layout((0, 2, 3, 1), 1, self.lanes)

        def allows_it(node: Node) -> bool:
            n, _, height, width = (1, 1, 1, 1, *node.shape)[-4:]
            if (n, height, width) == (1, 1, 1):
                return True  # the same for every pixel
            if node.shape != self.first.shape:
                return False
            if node in self.group.reads or node is self.first:
                return self.setting.layouts[node] == channels_last
            return node.op in ELEMENTWISE and all(map(allows_it, node.inputs))

        is_ready = self.setting.layouts[self.source] == channels_last
        return is_ready and all(map(allows_it, self.group.members))

    def pixels(self, batch: Index) -> Index:
        return self.images(batch) * math.prod(self.lattice)

    def grid(self, batch: Index) -> Sequence[Index]:
        chunks = ceil_div(self.pixels(batch), self.rows * self.tiles)
        return [chunks, *self.phases, self.groups, self.panels]

    def cycles(self, batch: int) -> float:
        steps = self.depth * math.prod(map(self.steps, self.windows))
        pixels: Any = self.pixels(batch) * math.prod(self.phases)
        return max(pixels, 8) * self.groups * self.group_columns * (steps + 8) / 2

    def write_item(self, scope: Scope, *item: Index) -> None:
        chunk, row_phase, column_phase, group, panel = item
        k, start = scope.k, chunk * (self.rows * self.tiles)
        count = minimum(self.pixels(scope.batch) - start, self.rows * self.tiles)
        stages = math.prod(self.stages)
        overshoots = math.prod(self.lattice) * math.prod(self.phases) > math.prod(self.sides)

        def locate(number: Index) -> Pixel:
            if self._is_one_row:
                return 0, 0, start + number
            n, row, column = unravel(start + number, [0, *self.lattice])
            row, column = row * self.phases[0] + row_phase, column * self.phases[1] + column_phase
            return self.image(scope, n), row, column

        for width in panels(k, panel, self.group_columns, self.columns):
            channels = self.channels(scope, group, panel, width)
            filters = self.first_weights(scope, group, panel, width)
            for stage, number in k.product(stages, ceil_div(count, self.rows)):
                first, tile = number * self.rows, Tile(k, self.rows, width, self.element)
                if stages > 1:
                    with k.when(stage > 0):
                        tile.load(scope.workspace + first * self.width, self.width)
                pixels = [locate(minimum(first + i, count - 1)) for i in range(self.rows)]
                self._multiply(scope, tile, pixels, filters, group, stage, number)
                if stages > 1:
                    with k.when(stage < stages - 1):
                        tile.store(scope.workspace + first * self.width, self.width)
                with k.when(stage == stages - 1):
                    if self.element is Element.INT8:
                        tile.to_floats()
                    for i, sums in tile.finished_rows(minimum(count - first, self.rows)):
                        n, row, column = locate(first + i)
                        with k.when(
                            not overshoots or (row < self.sides[0]) & (column < self.sides[1])
                        ):
                            for channel, total in zip(channels, sums, strict=True):
                                self.finish(scope, (n, channel, row, column), total)

    def _multiply(
        self,
        scope: Scope,
        tile: Tile,
        pixels: Sequence[Pixel],
        filters: Sequence[Sequence[Index]],
        group: Index,
        stage: Index,
        number: Index,
    ) -> None:
        k, source, weights = scope.k, scope.reads[self.source], scope.reads[self.weights]
        read_weight = Pointer.broadcast if self.along_batch else Pointer.load
        (down, along), outer = self.windows, unravel(stage, self.stages)

        weights_stream = None
        if not self.along_batch and math.prod(self.phases) == 1 and self.tiles > 1:
            row_tap, column_tap, block = (*outer, 0, 0, 0)[:3]
            here = weights.at(*filters[0], row_tap, column_tap) + block * (self.block * self.width)
            steps = math.prod(self.loops) * self.block
            weights_stream = weights_ahead(
                here + steps * self.width, steps, self.width, number, self.tiles
            )
        step = Variable(k.integer(0))

        for inner in k.product(*self.loops):
            row_step, column_step, block = outer + inner
            cells, present = [], []
            for n, row, column in pixels:
                y, row_tap, has_row = self.step(down, row, row_step)
                x, column_tap, has_column = self.step(along, column, column_step)
                present.append(has_row & has_column)
                cell = source.at(n, group * self.channels_in, y, x)
                cells.append(cell if self.element is Element.FLOAT32 else cell.to(Element.FLOAT32))
            if present[0] is not True:
                zeros = k.zeros(self.depth * source.step(1))
                cells = [cell.only_if(p, zeros) for cell, p in zip(cells, present, strict=True)]
            first = block * self.block
            places = (
                [i + first * (axis == self.depth_axis) for axis, i in enumerate(f)] for f in filters
            )
            firsts = [weights.at(*place, row_tap, column_tap) for place in places]
            if not self.along_batch:
                firsts = [firsts[0] + j * self.lanes for j in range(tile.columns)]
            with k.when(functools.reduce(operator.or_, present)):
                for c in k.range(minimum(self.depth - first, self.block)):
                    tile.add_product(
                        [cell + (first + c) * source.step(1) for cell in cells],
                        self.read_images,
                        [start + c * weights.step(self.depth_axis) for start in firsts],
                        read_weight,
                    )
                    if self.crosses_panels:
                        Stream(firsts[0] + 2 * weights.strides[0], tile.columns).fetch(c)
                    if weights_stream:
                        weights_stream.fetch(step.value)
                    if not self.along_batch and math.prod(map(self.steps, self.windows)) == 1:
                        self._fetch_images(scope, step.value, pixels[0], filters[0], cells[-1])
                    step.value += 1

    def _fetch_images(
        self, scope: Scope, step: Index, pixel: Pixel, filter_: Sequence[Index], last_cell: Pointer
    ) -> None:
        """A 1x1 layer does little for each value that it loads. So fetch the next tile's input,
        and whatever is added to this tile's result."""
        if all(window.size == window.count for window in self.windows):
            Stream(last_cell + self.depth, self.rows).fetch(step)
        (n, y, x), channel = pixel, filter_[1 - self.depth_axis]
        for node, view in scope.reads.items():
            if node.shape == self.first.shape and node is not self.source:
                span = LINE * view.layout.element.per_word
                row, line = unravel(step, [0, self.rows, ceil_div(self.width, span)])[1:]
                (view.at(n, channel, y, x + row * self.phases[1]) + line * span).prefetch()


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

    def first_weights(
        self, scope: Scope, group: Index, panel: Index, width: int
    ) -> list[Sequence[Index]]:
        return [(group * self.depth, channel) for channel in self.channels(scope, 0, panel, width)]
