"""Where a window lies along one axis of an image.

Convolution and pooling visit the same places, and so do the NumPy reference and the compiled
kernels: all of them ask here. A window has `taps` cells, and there are `count` windows.
"""

from dataclasses import dataclass
from typing import TypeAlias

from tatamu.graph.places import Place, ceil_div


@dataclass(frozen=True)
class Sliding:
    """Windows of one size at even steps. They start `before` cells outside the image."""

    size: int
    count: int
    taps: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0

    @property
    def span(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    @property
    def overhangs(self) -> bool:
        return self.before > 0 or self.position(self.count - 1, self.taps - 1) >= self.size

    @property
    def overlap(self) -> int:
        """The most windows that can lie over one position."""
        return ceil_div(self.span, self.stride)

    def position(self, window: Place, tap: Place) -> Place:
        return window * self.stride + tap * self.dilation - self.before

    def is_inside(self, window: Place, tap: Place) -> Place:
        position = self.position(window, tap)
        return not self.overhangs or (position >= 0) & (position < self.size)

    def covering(self, position: Place, nth: Place) -> tuple[Place, Place, Place]:
        """The `nth` window that may lie over `position`, its tap there, and whether it does."""
        window = (position + self.before) // self.stride - nth
        offset = (position + self.before) % self.stride + nth * self.stride
        tiles_exactly = self.span == self.stride and self.count * self.span == self.size
        covers = (tiles_exactly and not self.before) or (
            (window >= 0) & (window < self.count) & (offset < self.span)
        )
        return window, offset // self.dilation, covers & (offset % self.dilation == 0)


@dataclass(frozen=True)
class Bins:
    """Adaptive pooling's windows: bin i runs from floor(i size/count) to ceil((i+1) size/count)."""

    size: int
    count: int

    @property
    def taps(self) -> int:
        ends = (ceil_div((i + 1) * self.size, self.count) for i in range(self.count))
        return max(end - self.position(i, 0) for i, end in enumerate(ends))

    @property
    def overlap(self) -> int:
        return ceil_div(self.count, self.size) + 1

    def position(self, window: Place, tap: Place) -> Place:
        return window * self.size // self.count + tap

    def is_inside(self, window: Place, tap: Place) -> Place:
        return self.position(window, tap) * self.count < (window + 1) * self.size

    def covering(self, position: Place, nth: Place) -> tuple[Place, Place, Place]:
        window = position * self.count // self.size + nth
        tap = position - self.position(window, 0)
        return window, tap, (window < self.count) & (tap >= 0)


Window: TypeAlias = Sliding | Bins
Windows: TypeAlias = tuple[Window, Window]  # down the rows, along the columns

ONE_PIXEL = (Sliding(1, 1), Sliding(1, 1))  # the windows of a dense layer, seen as a convolution
