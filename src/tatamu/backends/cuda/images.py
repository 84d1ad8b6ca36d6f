"""A data set that stays on the GPU. One kernel picks a batch, augments it and standardises it."""

from collections.abc import Iterable

import numpy as np

from tatamu.backends.cuda.dsl import COLUMNS, ROWS, Function, Source
from tatamu.backends.cuda.gpu import Gpu, Launch
from tatamu.backends.cuda.tiles import Span, View
from tatamu.backends.cuda.values import Value
from tatamu.backends.program import GpuArray
from tatamu.graph import BATCH, Array, Shape, size_of

BLOCK = 512  # elements of the batch for each program
# What is said of each image: its row, whether it is mirrored, and for the way down and the way
# along, where the first pixel is read and how far on each next one.
ROW, IS_MIRRORED, TOP, LEFT, STEP_DOWN, STEP_ALONG = FIELDS = range(6)


def fits(gpu: Gpu, count: int, shape: Shape) -> bool:
    """Rows travel as float32, and offsets have 32 bits."""
    return count <= 2**24 and count * size_of(shape) <= min(gpu.free_bytes() // 4, 2**31 - 1)


class ResidentImages:
    def __init__(
        self,
        gpu: Gpu,
        pieces: Iterable[Array],
        shape: Shape,
        middle: Array,
        factor: Array,
    ) -> None:
        """`pieces` of bytes make up `shape`. Channel c becomes (x - middle[c]) * factor[c]."""
        self._gpu, self._shape = gpu, shape
        self._pixels, filled = gpu.allocate(size_of(shape)), 0
        for piece in pieces:
            gpu.upload(self._pixels.ptr + filled, piece)
            filled += piece.size
        self._levels = gpu.allocate(8 * shape[1])
        gpu.upload(self._levels.ptr, np.array([middle, factor], np.float32))
        self._span = Span((BATCH, *shape[1:]), BLOCK)
        self._codes = gpu.load([self._function(blends) for blends in (False, True)], 2)
        self._orders = self._batch = gpu.allocate(0)

    def batch(
        self, rows: Array, is_mirrored: Array, shifts: Array, parts: Array | None
    ) -> GpuArray:
        """It holds until the next call. `parts` are as for `cropping.part_of`."""
        gpu, count, sides = self._gpu, len(rows), np.array(self._shape[2:])
        if parts is None:
            starts, steps = shifts, np.ones((count, 2))
        else:
            steps = parts[:, [3, 2]] - parts[:, [1, 0]]
            starts = parts[:, [1, 0]] * sides + (steps - 1) / 2  # from a pixel's edge to its centre
        orders = np.column_stack([rows, is_mirrored, starts, steps]).astype(np.float32)
        if orders.nbytes > self._orders.size:
            self._orders = gpu.allocate(orders.nbytes)
            self._batch = gpu.allocate(4 * count * size_of(self._shape[1:]))
        gpu.upload(self._orders.ptr, orders)
        buffers = [x.ptr for x in (self._pixels, self._levels, self._orders, self._batch)]
        code = self._codes[parts is not None]
        gpu.run([Launch(code, self._span.count(count), buffers, count)] if count else [])
        return GpuArray(self._batch.ptr, (count, *self._shape[1:]), self._batch)

    def _function(self, blends: bool) -> Function:
        k, tile, (_, channels, height, width) = Source(), (1, BLOCK), self._shape
        shapes = self._shape, (2, channels), (BATCH, len(FIELDS)), self._span.sides
        pixels, levels, orders, batch = (
            View(k.buffer("fp32" if number else "u8"), shape, tuple(range(len(shape))))
            for number, shape in enumerate(shapes)
        )
        place, exists = self._span.at(k, k.program(self._span.count(k.batch)), COLUMNS)
        n, channel, y, x = (k.everywhere(index, tile) + k.lanes(1, ROWS) for index in place)
        order = [orders.load_tile(k, (n, field), True, tile) for field in FIELDS]

        def pixel(down: Value, along: Value) -> Value:
            row, column = _within(down, height, blends), _within(along, width, blends)
            column = k.choose(order[IS_MIRRORED] > 0, width - 1 - column, column)
            source = order[ROW].to_index(), channel, row.to_index(), column.to_index()
            return pixels.load_tile(k, source, True, tile).to_float()

        down = order[TOP] + y.to_float() * order[STEP_DOWN]
        along = order[LEFT] + x.to_float() * order[STEP_ALONG]
        if blends:
            top, left = (k.call("tl.floor({})", each) for each in (down, along))
            lines = [
                _blend(pixel(r, left), pixel(r, left + 1), along - left) for r in (top, top + 1)
            ]
            value = _blend(lines[0], lines[1], down - top)
        else:
            value = pixel(down, along)
        middle, factor = (levels.load_tile(k, (i, channel), True, tile) for i in (0, 1))
        batch.store_tile(k, place, (value - middle) * factor, exists, tile)
        return k.finish("augment")


def _within(position: Value, side: int, repeats_edge: bool) -> Value:
    """Past the edge lies the edge again, or the image's reflection."""
    if repeats_edge or side == 1:
        return position.k.call("tl.clamp({}, 0.0, {})", position, side - 1.0)
    period = 2 * (side - 1)
    return side - 1 - abs((abs(position).to_index() % period).to_float() - (side - 1))


def _blend(a: Value, b: Value, share_of_b: Value) -> Value:
    return a + (b - a) * share_of_b
