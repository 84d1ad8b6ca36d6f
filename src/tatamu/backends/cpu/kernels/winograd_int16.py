"""Winograd's products in 16-bit integers, which are twice as fast as floats.

bfloat16's 8 bits would not survive the transform back, which subtracts large numbers. So each row
of each product is scaled to a length of just under 2^15, and rounded. That keeps 11 to 13 bits, and
by Cauchy and Schwarz no sum can overflow 32.
"""

from tatamu.backends.cpu.dsl import Condition, Float, Index, Variable, ceil_div, word_of
from tatamu.backends.cpu.kernels.kernel import Setting
from tatamu.backends.cpu.kernels.planes import Planes
from tatamu.backends.cpu.kernels.point import Scope
from tatamu.backends.cpu.kernels.reductions import across_lanes
from tatamu.backends.cpu.kernels.tile import Tile
from tatamu.backends.cpu.kernels.winograd import Winograd
from tatamu.graph import Node
from tatamu.ops.elementwise import absolute, add, greater, mul, sqrt, where
from tatamu.ops.reduction import reduce_max, reduce_sum
from tatamu.passes.fusion import Group

LENGTH = 31_000
TINY = 1e-36  # keeps a row of zeros from being scaled without end


def longest_in_int16(channels: int) -> int:
    """Of a tile. More channels leave each fewer bits. These keep within twice bfloat16's error."""
    return 8 if channels <= 256 else 7 if channels <= 768 else 6 if channels <= 4096 else 4


def units_of(filters: Node, axis: int) -> Node:
    """What 1 stands for. Filters may be twice as long as inputs, if each value fits in 16 bits."""
    squares = reduce_sum(mul(filters, filters), axes=(axis,), keepdims=True)
    peak = reduce_max(absolute(filters), axes=(axis,), keepdims=True)
    half_length = mul(sqrt(add(squares, TINY)), 0.5)
    return mul(where(greater(peak, half_length), peak, half_length), 1 / LENGTH)


def to_length(squares: Float) -> Float:
    """The factor that scales a vector to within 4% of `LENGTH`. NaN, unless `squares` is finite.

    Halving and negating a float's exponent is nearly 1 / sqrt, and much quicker.
    """
    guess = (0x5F3759DF - (squares + TINY).reinterpret() // 2).reinterpret()
    return guess.multiply_add(LENGTH, squares * 0)


class WinogradInt16(Winograd):
    """Its filters come as words, with their units. A word holds a channel from each half."""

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
        filter_units = scope.reads[self.first.inputs[2]].at(panel, cell, 0, 0)

        def scaled(total: Float, i: int, j: int) -> Float:
            unit = self.units.at(scope, cell, 0, row + i).broadcast()
            return total * (filter_units + j * self.lanes).load() * unit

        tile.to_floats(scaled)
