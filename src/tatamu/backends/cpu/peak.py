"""How many multiply-adds a second one core can do: the microkernel, on data in the first cache."""

import ctypes
import timeit

from tatamu.backends.cpu import memory
from tatamu.backends.cpu.costs import best_tile
from tatamu.backends.cpu.dsl import Builder, Pointer
from tatamu.backends.cpu.jit import Function, Library
from tatamu.backends.cpu.kernels.tile import Tile
from tatamu.backends.cpu.targets import Target

DEPTH, REPEATS = 64, 2000


def peak_multiply_adds(target: Target) -> float:
    rows, columns = best_tile(target, 840, 840)  # which every side divides
    width = columns * target.lanes

    def multiply(k: Builder, room: Pointer) -> None:
        tile = Tile(k, rows, columns)
        for _ in k.range(REPEATS):
            tile.add_matrix_product(DEPTH, room, (DEPTH, 1), room, width)
        tile.store(room, width)

    library = Library([Function("peak", [Pointer], multiply)], target)
    call, room = (
        ctypes.CFUNCTYPE(None, ctypes.c_void_p)(library.addresses[0]),
        memory.allocate(DEPTH * 128),
    )
    room[:] = 0
    seconds = min(timeit.repeat(lambda: call(memory.address_of(room)), number=1, repeat=30))
    return REPEATS * DEPTH * rows * width / seconds
