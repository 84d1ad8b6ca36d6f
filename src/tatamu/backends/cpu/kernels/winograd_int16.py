"""Winograd's products in 16-bit integers, which are twice as fast as floats.

bfloat16's 8 bits would not survive the transform back, which subtracts large numbers. So each row
of each product is scaled to a length of just under 2^15, and rounded. That keeps 11 to 13 bits, and
by Cauchy and Schwarz no sum can overflow 32.
"""

from collections.abc import Iterator, Sequence

from tatamu.backends.cpu.dsl import (
    Condition,
    Float,
    Index,
    Pointer,
    Variable,
    ceil_div,
    choose,
    minimum,
    word_of,
)
from tatamu.backends.cpu.kernels.kernel import Setting
from tatamu.backends.cpu.kernels.planes import Planes
from tatamu.backends.cpu.kernels.point import Scope
from tatamu.backends.cpu.kernels.sums import across_lanes
from tatamu.backends.cpu.kernels.tile import Tile
from tatamu.backends.cpu.kernels.winograd import Winograd, WinogradFilters
from tatamu.passes.fusion import Group

LENGTH = 31_000
TINY = 1e-36  # keeps a row of zeros from being scaled without end


def longest_in_int16(channels: int) -> int:
    """Of a tile. More channels leave each fewer bits. These keep within twice bfloat16's error."""
    return 8 if channels <= 256 else 7 if channels <= 768 else 6 if channels <= 4096 else 4


def to_length(squares: Float) -> Float:
    """The factor that scales a vector to within 4% of `LENGTH`. NaN, unless `squares` is finite.

    Halving and negating a float's exponent is nearly 1 / sqrt, and much quicker.
    """
    guess = (0x5F3759DF - (squares + TINY).reinterpret() // 2).reinterpret()
    return guess.multiply_add(LENGTH, squares * 0)


class WinogradFiltersInt16(WinogradFilters):
    """For each cell, rows of words and then a row of units: what 1 stands for.

    An item is a panel. It is transformed twice, first for the lengths, since storing it costs more.
    """

    def __init__(self, group: Group, setting: Setting) -> None:
        super().__init__(group, setting)
        self.totals = Planes(self.workspace, self.cells, 3, self.width)
        self.workspace = self.totals.end

    def grid(self, batch: Index) -> Sequence[Index]:
        return self.first.shape[:1]

    def cycles(self, batch: int) -> float:
        return 4 * super().cycles(batch)

    def write_item(self, scope: Scope, *item: Index) -> None:
        k, (panel,), out = scope.k, item, scope.writes[self.first]
        channels, half = self.first.inputs[0].shape[1], self.first.shape[2] - 1

        def places() -> Iterator[tuple[Index, Index]]:
            return ((c, v * self.lanes) for c, v in k.product(self.cells, self.vectors(panel)))

        def totals(cell: Index, column: Index) -> list[Pointer]:
            """The sum of squares and later the factor; the peak; a word's first half."""
            return [self.totals.at(scope, cell, row, column) for row in range(3)]

        def measure(cell: Index, column: Index, value: Float) -> None:
            squares, peak, _ = totals(cell, column)
            squares.store(value.multiply_add(value, squares.load()))
            peak.store(choose(abs(value) > peak.load(), abs(value), peak.load()))

        for place in places():
            for total in totals(*place):
                total.store(k.constant(0))
        for channel in k.range(channels):
            self.transform(scope, panel, channel, measure)
        for cell, column in places():
            # Filters may be twice as long as inputs, as long as each value fits in 16 bits.
            squares, peak, _ = totals(cell, column)
            length = (squares.load() + TINY).sqrt() * 0.5
            unit = choose(peak.load() > length, peak.load(), length) * (1 / LENGTH)
            out.at(panel, cell, half, column).store(unit)
            squares.store(1 / unit)

        for row in k.range(half):

            def keep(cell: Index, column: Index, value: Float) -> None:
                factor, _, first = totals(cell, column)
                first.store(choose(row < channels, value * factor.load(), 0))

            def pair(cell: Index, column: Index, value: Float) -> None:
                factor, _, first = totals(cell, column)
                halves = first.load(), choose(row + half < channels, value * factor.load(), 0)
                out.at(panel, cell, row, column).store(word_of(halves, self.element))

            self.transform(scope, panel, minimum(row, channels - 1), keep)
            self.transform(scope, panel, minimum(row + half, channels - 1), pair)


class WinogradInt16(Winograd):
    """A word holds a channel from each half."""

    def __init__(self, group: Group, setting: Setting) -> None:
        super().__init__(group, setting)
        self.units = Planes(self.workspace, self.cells, 1, self.most_tiles + self.lanes)
        self.workspace = self.units.end

    def prepare_cell(self, scope: Scope, cell: Index, tiles: Index, is_first: Condition) -> None:
        """Turns each row into words, in place, just before its first use."""
        k, channels = scope.k, self.x.shape[1]
        with k.when(is_first):
            for number in k.range(tiles):
                row, squares = self.inputs.at(scope, cell, number), Variable(k.constant(0))
                if ceil_div(channels, self.lanes) % 2:
                    (row + (2 * self.depth - self.lanes)).store(k.constant(0))
                for offset in k.range(0, self.depth, self.lanes):
                    low, high = (row + offset).load(), (row + offset + self.depth).load()
                    squares.value += low.multiply_add(low, high * high)
                factor = to_length(across_lanes(squares.value))
                self.units.at(scope, cell, 0, number).store_first_lane(factor)
                for offset in k.range(0, self.depth, self.lanes):
                    halves = [(row + offset + half).load() * factor for half in (0, self.depth)]
                    (row + offset).store(word_of(halves, self.element))
            for offset in k.range(0, tiles, self.lanes):
                factors = self.units.at(scope, cell, 0, offset)
                factors.store(1 / factors.load())

    def finish_sums(self, scope: Scope, tile: Tile, panel: Index, cell: Index, row: Index) -> None:
        filter_units = scope.reads[self.filters].at(panel, cell, self.depth, 0)

        def scaled(total: Float, i: int, j: int) -> Float:
            unit = self.units.at(scope, cell, 0, row + i).broadcast()
            return total * (filter_units + j * self.lanes).load() * unit

        tile.to_floats(scaled)
