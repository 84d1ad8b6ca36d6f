"""What direct convolution and its two gradients share. A dense layer is the 1x1 case.

In all three, a tile's columns are channels of the result. With the lanes along the channels, a
column is a vector of channels and a row is one number, broadcast. With the lanes along the batch,
a column is one channel and a row is a vector of images.
"""

import math

from tatamu.backends.cpu.dsl import (
    Float,
    Index,
    Pointer,
    ceil_div,
)
from tatamu.backends.cpu.kernels.kernel import Kernel, Setting
from tatamu.backends.cpu.kernels.point import Scope
from tatamu.graph import Sliding, at_batch
from tatamu.passes.fusion import Group


class Direct(Kernel):
    def __init__(self, group: Group, setting: Setting, channels: int) -> None:
        super().__init__(group, setting)
        self.windows: tuple[Sliding, Sliding] = self.first.attrs["windows"]
        self.groups: int = self.first.attrs["groups"]
        self.along_batch: bool = self.first.attrs["along_batch"]
        self.rows, self.columns = self.first.attrs["tile"]
        self.group_columns = ceil_div(
            channels // self.groups, 1 if self.along_batch else self.lanes
        )
        self.panels = ceil_div(self.group_columns, self.columns)

    @property
    def algorithm(self) -> str:
        return "direct, across the batch" if self.along_batch else f"direct{self.type_label}"

    def multiply_adds(self, batch: int) -> int:
        first, second = self.first.inputs
        other = second if self.first.op.endswith("weight_grad") else self.first
        taps = math.prod(window.count * window.taps for window in self.windows)
        pairs = first.shape[1] * other.shape[1] // self.groups
        return at_batch(first.shape, batch)[0] * taps * pairs

    def images(self, batch: Index) -> Index:
        count = at_batch(self.first.inputs[0].shape, batch)[0]
        return ceil_div(count, self.lanes) if self.along_batch else count

    def image(self, scope: Scope, number: Index) -> Index:
        return scope.k.block(number) if self.along_batch else number

    def read_images(self, address: Pointer) -> Float:
        return address.load() if self.along_batch else address.broadcast()

    def channels(self, scope: Scope, group: Index, panel: Index, width: int) -> list[Index]:
        columns = [group * self.group_columns + panel * self.columns + j for j in range(width)]
        return columns if self.along_batch else [scope.k.block(column) for column in columns]
