"""The microkernel: the one loop in which all matrix products spend their time.

A CPU can multiply and add much faster than it can load. So a tile of sums stays in registers, and
each step adds an outer product to it: rows + columns loads feed rows * columns multiply-adds.
"""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from tatamu.backends.cpu.dsl import Builder, Float, Index, Pointer, Variable, add_dot, ceil_div
from tatamu.backends.cpu.memory import LINE
from tatamu.backends.cpu.targets import Element

Read = Callable[[Pointer], Float]  # a whole vector, or one number in every lane


@dataclass(frozen=True)
class Stream:
    """Memory to fetch while the microkernel runs, a little at each step: a burst stalls it."""

    start: Pointer
    rate: int  # elements a step
    lines: int | None = None  # how many of each step's to fetch, if not all

    def fetch(self, step: Index) -> None:
        for line in range(0, self.rate, LINE * self.start.element.per_word)[: self.lines]:
            (self.start + step * self.rate + line).prefetch()


def weights_ahead(upcoming: Pointer, steps: int, width: int, tile: Index, tiles: int) -> Stream:
    """While `tiles` tiles use one block of weights, each fetches its share of the next block.

    Otherwise the first tile would wait for memory, and the rest would leave it idle.
    """
    rate = ceil_div(width, tiles)
    return Stream(upcoming + tile * (steps * rate), rate)


class Tile:
    """With a narrow `element`, what is read are words, and each product is a short dot product."""

    def __init__(
        self, k: Builder, rows: int, columns: int, element: Element = Element.FLOAT32
    ) -> None:
        self.k, self.rows, self.columns, self.element = k, rows, columns, element
        self.sums = [[Variable(k.constant(0)) for _ in range(columns)] for _ in range(rows)]

    def add_product(
        self, rows: Sequence[Pointer], read_row: Read, columns: Sequence[Pointer], read_column: Read
    ) -> None:
        """sums[i][j] += rows[i] * columns[j]. The shorter side is held; the longer streams by."""
        row = functools.cache(lambda i: read_row(rows[i]))
        column = functools.cache(lambda j: read_column(columns[j]))
        for index in range(min(self.rows, self.columns)):
            (row if self.rows < self.columns else column)(index)
        places = itertools.product(range(self.rows), range(self.columns))
        for i, j in sorted(places, key=lambda place: place[self.rows < self.columns]):
            self.sums[i][j].value = add_dot(self.sums[i][j].value, row(i), column(j), self.element)

    def to_floats(self, scaled: Callable[[Float, int, int], Float] = lambda x, i, j: x) -> None:
        """Ends a sum of integers. `scaled(sum, i, j)` may take it further."""
        for i, j in itertools.product(range(self.rows), range(self.columns)):
            self.sums[i][j].value = scaled(self.sums[i][j].value.reinterpret().to_float(), i, j)

    def add_matrix_product(
        self,
        depth: Index,
        a: Pointer,
        a_strides: tuple[int, int],
        b: Pointer,
        b_stride: int,
        streams: Sequence[Stream] = (),
    ) -> None:
        """sums += a @ b, for matrices with these strides between rows and, for a, columns."""
        for step in self.k.range(depth):
            rows = [a + step * a_strides[1] + i * a_strides[0] for i in range(self.rows)]
            columns = [b + step * b_stride + j * self.k.lanes for j in range(self.columns)]
            self.add_product(rows, Pointer.broadcast, columns, Pointer.load)
            for stream in streams:
                stream.fetch(step)

    def _in_memory(self, start: Pointer, stride: int) -> Iterator[tuple[Variable[Float], Pointer]]:
        for i, line in enumerate(self.sums):
            for j, total in enumerate(line):
                yield total, start + (i * stride + j * self.k.lanes)

    def load(self, start: Pointer, stride: int) -> None:
        for total, address in self._in_memory(start, stride):
            total.value = address.load()

    def store(self, start: Pointer, stride: int) -> None:
        for total, address in self._in_memory(start, stride):
            address.store(total.value)

    def finished_rows(self, count: Index) -> Iterator[tuple[Index, list[Float]]]:
        """A compiled loop over the first `count` rows, so that what follows is written once."""
        k, stride = self.k, self.columns * self.k.lanes
        self.store(parked := k.scratch(self.rows * stride), stride)
        for i in k.range(count):
            yield i, [(parked + i * stride + j * k.lanes).load() for j in range(self.columns)]


def panels(k: Builder, number: Index, columns: int, width: int) -> Iterator[int]:
    """`columns` in all are cut into panels of `width`. Gives the width of panel `number`.

    Where the last is narrower, the loop's body is compiled for both widths.
    """
    whole, rest = divmod(columns, width)
    if whole:
        with k.when(not rest or number < whole):
            yield width
    if rest:
        with k.when(not whole or number >= whole):
            yield rest
