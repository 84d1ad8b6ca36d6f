"""How an array lies in memory, and how a kernel reaches its elements.

A vector holds neighbours along one axis. Along the channels it suits most layers. Along the batch
it suits those with too few channels to fill a vector, such as LeNet's 1 and 6. Kernels speak in
NCHW places whatever the layout, and a `View` turns those into addresses.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tatamu.backends.cpu.dsl import (
    Condition,
    Float,
    Index,
    Int,
    Pointer,
    Ramp,
    ceil_div,
    choose,
    varies,
)
from tatamu.backends.cpu.targets import Element
from tatamu.graph import Array, Shape


@dataclass(frozen=True)
class Layout:
    """Axes in `order`, outermost first.

    The `blocked` axis, if any, is cut into blocks of `width`, and the place within a block goes
    innermost of all. A block is one vector or, for filters, a panel of several. The last vector
    is filled up with zeros, which every kernel keeps zero.
    """

    order: tuple[int, ...]
    blocked: int | None = None
    width: int = 1
    element: Element = field(default=Element.FLOAT32, compare=False)  # any suits the same loops

    @classmethod
    def plain(cls, shape: Shape) -> Layout:
        """NumPy's own."""
        return cls(tuple(range(len(shape))))

    def vector_axis(self, shape: Shape) -> int | None:
        """The axis along which neighbours are adjacent in memory."""
        if self.blocked is not None:
            return self.blocked
        return next((axis for axis in reversed(self.order) if shape[axis] != 1), None)

    def extents(self, shape: Sequence[Index]) -> list[Index]:
        """The shape, with the blocked axis counted in blocks."""
        return [ceil_div(n, self.width) if a == self.blocked else n for a, n in enumerate(shape)]

    def strides(self, shape: Sequence[Index]) -> list[Index]:
        extents = self.extents(shape)
        strides: list[Index] = [0] * len(shape)
        stride: Index = self.width
        for axis in reversed(self.order):
            strides[axis] = stride
            stride = stride * extents[axis]
        return strides

    def size(self, shape: Shape) -> int:
        """In floats."""
        extents: Any = self.extents(shape)
        return ceil_div(math.prod(extents) * self.width, self.element.per_word)

    def pack(self, array: Array, memory: Array) -> None:
        if self.blocked is not None and (missing := -array.shape[self.blocked] % self.width):
            array = np.pad(array, [(0, missing * (a == self.blocked)) for a in range(array.ndim)])
        blocks = self._as_blocks(memory, array.shape)
        blocks[...] = array.reshape(blocks.shape)

    def unpack(self, memory: Array, shape: Shape) -> Array:
        extents: Any = self.extents(shape)
        filled = [n * self.width if a == self.blocked else n for a, n in enumerate(extents)]
        array = np.array(self._as_blocks(memory, shape), order="C").reshape(filled)
        return np.asarray(array[tuple(map(slice, shape))], order="C")

    def _as_blocks(self, memory: Array, shape: Shape) -> Array:
        """`memory` in logical order, with the blocked axis as two: block, place within it."""
        extents: Any = self.extents(shape)
        physical = memory.reshape(*(extents[axis] for axis in self.order), self.width)
        logical = physical.transpose(*np.argsort(self.order), len(shape))
        return logical if self.blocked is None else np.moveaxis(logical, -1, self.blocked + 1)


class View:
    """An array, as a kernel sees it. A place has an index for each axis."""

    def __init__(self, start: Pointer, shape: Sequence[Index], layout: Layout) -> None:
        self.start, self.shape, self.layout = start, shape, layout
        self.strides = layout.strides(shape)
        self.ahead: int = 0  # if set, each vector that is touched fetches the one this far on

    def at(self, *place: Index) -> Pointer:
        """The address of an element; for a `Ramp`, of its first lane's.

        Further indices are ignored, so a matrix passes for images of one pixel.
        """
        return self.start + self._offset(place[: len(self.shape)], first_lane=True)

    def step(self, axis: int) -> int:
        """From an element to its neighbour, within a block if the axis has them."""
        stride = self.strides[axis]
        assert isinstance(stride, int)
        return 1 if axis == self.layout.blocked else stride

    def read(self, place: Sequence[Index], mask: Condition) -> Float:
        """In the fastest way that the layout allows. Only lanes in `mask` need be in range."""
        moving = [(axis, index) for axis, index in enumerate(place) if varies(index)]
        if not moving:
            return self.at(*place).broadcast()
        axis, index = moving[0]
        if len(moving) == 1 and isinstance(index, Ramp):
            if axis == self.layout.blocked and index.block is not None:
                self._fetch_ahead(place)
                return self.at(*place).load()
            if self._is_contiguous(axis) and index.step == 1:
                self._fetch_ahead(place)
                return self.at(*place).load(mask)
            if self._is_contiguous(axis):
                return self._read_in_steps(place, axis, index)
        offsets = self._offset(place, first_lane=False)
        assert isinstance(offsets, Int)
        return self.start.gather(offsets, mask)

    def _read_in_steps(self, place: Sequence[Index], axis: int, index: Ramp) -> Float:
        """Backwards, or every other one: loads all that the ramp spans, and picks from it."""
        lanes, step = index.k.lanes, index.step
        first = min(0, step * (lanes - 1))
        spans = (Ramp(index.k, index.start + (first + i * lanes)) for i in range(abs(step)))
        loaded = [
            self.at(*place[:axis], span, *place[axis + 1 :]).load(
                (span >= 0) & (span < self.shape[axis])
            )
            for span in spans
        ]
        return loaded[0].shuffled(loaded[-1], lambda lane: lane * step - first)

    def write(self, place: Sequence[Index], mask: Condition, value: Float) -> None:
        """`place` is one block along the vector axis, or one element of an unblocked array."""
        if not any(map(varies, place)):
            self.at(*place).store_first_lane(value)
        elif self.layout.blocked is None:
            self._fetch_ahead(place)
            self.at(*place).store(value, mask)
        else:
            self.at(*place).store(choose(mask, value, 0))

    def _fetch_ahead(self, place: Sequence[Index]) -> None:
        if self.ahead:
            (self.at(*place) + self.ahead).prefetch()

    def _is_contiguous(self, axis: int) -> bool:
        stride = self.strides[axis]
        gap = self.layout.width if axis == self.layout.blocked else 1
        return isinstance(stride, int) and stride == gap

    def _offset(self, place: Sequence[Index], first_lane: bool) -> Index:
        offset: Index = 0
        for axis, (index, stride) in enumerate(zip(place, self.strides, strict=True)):
            block = None
            if first_lane and isinstance(index, Ramp):
                block, index = index.block, index.start
            if axis != self.layout.blocked:
                offset += index * stride
            elif self._is_contiguous(axis):
                offset += index
            elif block is not None:
                vectors = self.layout.width // self.start.k.lanes
                offset += block // vectors * stride + block % vectors * self.start.k.lanes
            else:
                offset += index // self.layout.width * stride + index % self.layout.width
        return offset
