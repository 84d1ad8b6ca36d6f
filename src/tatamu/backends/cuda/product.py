"""Convolution, dense layers and their gradients, as one matrix product.

The im2col matrix is never made: each program gathers the tiles of it that it needs.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from tatamu.backends.cuda.dsl import COLUMNS, ELEMENT_BYTES, ROWS, Source
from tatamu.backends.cuda.forms import FORMS, Form
from tatamu.backends.cuda.kernel import Kernel, Storage, Target
from tatamu.backends.cuda.tiles import Point, Span, View, power_of_two
from tatamu.backends.cuda.values import Value
from tatamu.graph import Node, Shape, at_batch
from tatamu.graph.places import Place, Truth, ceil_div, unravel
from tatamu.passes.fusion import Group


@dataclass(frozen=True)
class Tiling:
    form: Form
    rows: Span
    columns: Span
    depth: Span
    element: str

    @classmethod
    def of(cls, node: Node, target: Target, batch: int) -> "Tiling":
        """Tiles as large as the registers allow, unless that would leave processors idle."""
        form, is_narrow = FORMS[node.op.partition("_")[2]](node), node.inputs[0].op == "to_bfloat16"

        def span(sides: Shape, longest: int) -> Span:
            return Span(
                sides, min(longest, max(16, power_of_two(math.prod(at_batch(sides, batch)))))
            )

        for tall, wide in [(128, 128)] * is_narrow + [(128, 64), (64, 64)]:
            spans = span(form.rows, tall), span(form.columns, wide)
            depth = span(form.depth, 64 if is_narrow else 16)
            tiling = cls(form, *spans, depth, "bf16" if is_narrow else "fp32")
            if math.prod(tiling.grid(batch)) >= target.processors:
                break
        return tiling

    def grid(self, batch: Place) -> list[Place]:
        """Neighbouring programs read the same rows, and find them in the cache."""
        return [self.rows.count(batch), *self.form.outer, self.columns.count(batch)]


def slices_of_product(node: Node, target: Target, batch: int) -> int:
    """With few tiles and a long depth, as in a weight's gradient, each slice sums a part of it."""
    tiling = Tiling.of(node, target, batch)
    return min(
        2 * target.processors // math.prod(tiling.grid(batch)), tiling.depth.count(batch) // 8
    )


class Product(Kernel):
    def __init__(self, group: Group, storage: Storage, target: Target, batch: int) -> None:
        super().__init__(group, storage, target, batch)
        self._tiling = tiling = Tiling.of(self.first, target, batch)
        self._slices: int = self.first.attrs.get("slices", 1)
        self._tile = tall, wide = tiling.rows.block, tiling.columns.block
        self.warps = 8 if tall * wide >= 128 * 128 else 4
        # Each stage holds the next pair of operand tiles, on their way from memory.
        stage = (tall + wide) * tiling.depth.block * ELEMENT_BYTES[tiling.element]
        self.stages = min(3, target.shared_memory // stage - 1)

    def grid(self, batch: Place) -> list[Place]:
        return [*self._tiling.grid(batch), self._slices]

    def compute(self, k: Source, reads: Mapping[Node, View]) -> tuple[Point, Truth]:
        tiling, grid, (tall, wide) = self._tiling, self.grid(k.batch), self._tile
        form, deep = tiling.form, tiling.depth.block
        row, *outer, column, own_slice = unravel(k.program(math.prod(grid)), grid)
        rows, has_row = tiling.rows.at(k, row, ROWS)
        columns, has_column = tiling.columns.at(k, column, COLUMNS)
        left, right = (reads[operand] for operand in form.operands)
        steps = ceil_div(tiling.depth.count(k.batch), self._slices)

        def step(sums: Value, number: Value) -> list[Value]:
            depth, exists = tiling.depth.at(k, own_slice * steps + number, COLUMNS)
            place, counts = form.left(outer, rows, depth)
            a = left.load_tile(k, place, counts & has_row & exists, (tall, deep))
            depth, exists = tiling.depth.at(k, own_slice * steps + number, ROWS)
            place, counts = form.right(outer, depth, columns)
            b = right.load_tile(k, place, counts & has_column & exists, (deep, wide))
            # Unless told "ieee", Triton would round float32 to TF32.
            return [k.call('tl.dot({}, {}, {}, input_precision="ieee")', a, b, sums)]

        (sums,) = k.loop(steps, [k.constant(0, self._tile)], step)
        place = (*[own_slice] * (self._slices > 1), *form.result(outer, rows, columns))
        point = Point(k, reads, self._tile, place[: len(self.first.shape)], {self.first: sums})
        return point, has_row & has_column
