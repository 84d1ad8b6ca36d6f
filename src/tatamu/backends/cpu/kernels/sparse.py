"""A large dense layer on one image. Its time is that of reading its weights from memory.

After a ReLU, half of its inputs or more are zero, and their weights need not be read at all.
"""

from collections.abc import Sequence

from tatamu.backends.cpu.dsl import Index, Pointer, Variable, Word, ceil_div, choose, minimum
from tatamu.backends.cpu.kernels.kernel import Kernel, Setting
from tatamu.backends.cpu.kernels.point import Scope
from tatamu.backends.cpu.kernels.tile import Tile
from tatamu.passes.fusion import Group

ROWS_AT_ONCE = 8  # enough streams to keep memory busy


class SparseDense(Kernel):
    """The weights lie input by input, and an item is a stretch of the outputs."""

    def __init__(self, group: Group, setting: Setting) -> None:
        super().__init__(group, setting)
        self.x, self.weights = self.first.inputs
        self.width = setting.layouts[self.weights].width
        self.workspace = self.width + 2 * self.x.shape[1]

    @property
    def algorithm(self) -> str:
        return "skipping zeros"

    def grid(self, batch: Index) -> Sequence[Index]:
        return [ceil_div(self.first.shape[1], self.width)]

    def cycles(self, batch: int) -> float:
        return self.x.shape[1] * self.first.shape[1] / 4

    def write_item(self, scope: Scope, *item: Index) -> None:
        k, x, weights = scope.k, scope.reads[self.x], scope.reads[self.weights]
        sums, listed = scope.workspace, Word(k, (scope.workspace + self.width).ir)
        count, first = Variable(k.integer(0)), item[0] * (self.width // self.lanes)
        for i in k.range(self.x.shape[1]):
            (listed + count.value).write(i)
            count.value += choose((x.at(0, i).broadcast() == 0).first_lane(), 0, 1)

        for offset in k.range(0, self.width, self.lanes):
            (sums + offset).store(k.constant(0))

        def listed_from(start: Index) -> list[Index]:
            return [
                (listed + minimum(start + i, count.value - 1)).read() for i in range(ROWS_AT_ONCE)
            ]

        zero = k.zeros(1)
        for start in k.range(0, count.value, ROWS_AT_ONCE):
            inputs, upcoming = listed_from(start), listed_from(start + ROWS_AT_ONCE)
            factors = [
                x.at(0, n).only_if(start + i < count.value, zero) for i, n in enumerate(inputs)
            ]
            for offset in k.range(0, self.width, self.lanes):
                for n in upcoming:
                    (weights.at(k.block(first), n) + offset).prefetch()
                tile = Tile(k, 1, 1)
                tile.load(sums + offset, 0)
                for factor, n in zip(factors, inputs, strict=True):
                    row = weights.at(k.block(first), n) + offset
                    tile.add_product([factor], Pointer.broadcast, [row], Pointer.load)
                tile.store(sums + offset, 0)

        vectors = minimum(
            ceil_div(self.first.shape[1], self.lanes) - first, self.width // self.lanes
        )
        for v in k.range(vectors):
            self.finish(scope, (0, k.block(first + v)), (sums + v * self.lanes).load())
