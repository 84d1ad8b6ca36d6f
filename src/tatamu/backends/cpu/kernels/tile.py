"""The microkernel: the one loop in which all matrix products spend their time.

A CPU can multiply and add much faster than it can load. So a tile of sums stays in registers, and
each step adds an outer product to it: rows + columns loads feed rows * columns multiply-adds.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence

from tatamu.backends.cpu.dsl import Builder, Float, Index, Pointer, Variable, ceil_div
from tatamu.backends.cpu.targets import Target

LONGEST_SIDE = 8  # each row may need an address register of its own
SUMS_IN_FLIGHT = 8  # two multiply-add units, each with four cycles of latency

Read = Callable[[Pointer], Float]  # a whole vector, or one number in every lane


class Tile:
    def __init__(self, k: Builder, rows: int, columns: int) -> None:
        self.k, self.rows, self.columns = k, rows, columns
        self.sums = [[Variable(k.constant(0)) for _ in range(columns)] for _ in range(rows)]

    def add_product(
        self, rows: Sequence[Pointer], read_row: Read, columns: Sequence[Pointer], read_column: Read
    ) -> None:
        """sums[i][j] += rows[i] * columns[j]. The shorter side is held; the longer streams by."""
        lines: Iterable[Sequence[Variable[Float]]] = self.sums
        if self.rows < self.columns:
            rows, read_row, columns, read_column = columns, read_column, rows, read_row
            lines = zip(*self.sums, strict=True)
        held = [read_column(address) for address in columns]
        for address, line in zip(rows, lines, strict=True):
            factor = read_row(address)
            for total, other in zip(line, held, strict=True):
                total.value = factor.multiply_add(other, total.value)

    def finished_rows(self, count: Index) -> Iterator[tuple[Index, list[Float]]]:
        """A compiled loop over the first `count` rows, so that what follows is written once."""
        k = self.k
        parked = k.scratch(self.rows * self.columns * k.lanes)
        for number, total in enumerate(itertools.chain(*self.sums)):
            (parked + number * k.lanes).store(total.value)
        for i in k.range(count):
            line = parked + i * (self.columns * k.lanes)
            yield i, [(line + j * k.lanes).load() for j in range(self.columns)]


def best_tile(target: Target, rows: int, columns: int) -> tuple[int, int]:
    """The sides of the tile that covers `rows` by `columns` in the fewest cycles."""

    def fits(tile: tuple[int, int]) -> bool:
        return tile[0] * tile[1] + min(tile) + 1 <= target.registers

    def cost(tile: tuple[int, int]) -> float:
        sums, loads = tile[0] * tile[1], tile[0] + tile[1]
        step = max(sums, loads, SUMS_IN_FLIGHT) + loads / 4
        return step * ceil_div(rows, tile[0]) * ceil_div(columns, tile[1])

    sides = (range(1, min(side, LONGEST_SIDE) + 1) for side in (rows, columns))
    return min(filter(fits, ((r, c) for r, c in itertools.product(*sides))), key=cost)
