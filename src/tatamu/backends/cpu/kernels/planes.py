"""Matrices in a thread's workspace."""

from tatamu.backends.cpu.dsl import Index, Pointer, ceil_div
from tatamu.backends.cpu.kernels.point import Scope
from tatamu.backends.cpu.memory import LINE


class Planes:
    """A part of the workspace: for each cell of a tile, a matrix of `rows` by `width`.

    Strides are an odd number of cache lines, so that neither rows nor planes compete for one set.
    """

    def __init__(self, start: int, cells: int, rows: int, width: int) -> None:
        self.stride = _odd_lines(width) if width > 4 * LINE else width
        self.start, self.plane = start, _odd_lines(rows * self.stride)
        self.end = start + cells * self.plane

    def at(self, scope: Scope, cell: Index, row: Index = 0, column: Index = 0) -> Pointer:
        return scope.workspace + (self.start + cell * self.plane + row * self.stride + column)


def _odd_lines(floats: int) -> int:
    return (ceil_div(floats, LINE) | 1) * LINE
