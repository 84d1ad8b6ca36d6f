"""Convolution, dense layers and their gradients, as one matrix product.

The im2col matrix is never made: each program gathers the tiles of it that it needs. A `Form` says
where an operator's rows, columns and depth are. Dense layers are convolutions of one pixel.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from tatamu.backends.cuda.dsl import COLUMNS, ELEMENT_BYTES, ROWS, Source
from tatamu.backends.cuda.kernel import Kernel, Storage, Target
from tatamu.backends.cuda.tiles import Point, Span, View, power_of_two
from tatamu.backends.cuda.values import Value
from tatamu.graph import Node, Shape, Sliding, at_batch
from tatamu.graph.places import Place, Truth, all_of, ceil_div, product, unravel
from tatamu.passes.fusion import Group

Places: TypeAlias = Sequence[Place]
Where: TypeAlias = tuple[Places, Truth]  # in an operand, and whether it takes part

ONE_PIXEL = (Sliding(1, 1), Sliding(1, 1))


class Form:
    """result[rows, columns] = the sum over the depth of left[rows, depth] * right[depth, columns].

    There is such a product for each place in `outer`, whose first side is the groups.
    """

    outer: Shape
    rows: Shape
    columns: Shape
    depth: Shape

    def __init__(self, node: Node) -> None:
        self.windows: Sequence[Sliding] = node.attrs.get("windows", ONE_PIXEL)
        self.groups: int = node.attrs.get("groups", 1)
        self.operands = node.inputs
        first, second = (x.shape for x in node.inputs)
        is_weight_grad = node.op.endswith("weight_grad")
        self.channels = first[1] // self.groups if is_weight_grad else second[1]  # in a group
        self.filters = (second[1] if is_weight_grad else second[0]) // self.groups
        self.pixels = (first[0], *(window.count for window in self.windows))
        self.patch = (*(window.taps for window in self.windows), self.channels)
        self.lay_out()

    def lay_out(self) -> None:
        raise NotImplementedError

    def left(self, outer: Places, rows: Places, depth: Places) -> Where:
        raise NotImplementedError

    def right(self, outer: Places, depth: Places, columns: Places) -> Where:
        raise NotImplementedError

    def result(self, outer: Places, rows: Places, columns: Places) -> Places:
        raise NotImplementedError

    def in_input(self, outer: Places, pixel: Places, patch: Places) -> Where:
        cell = map(Sliding.position, self.windows, pixel[1:], patch)
        return (pixel[0], outer[0] * self.channels + patch[2], *cell), True

    def in_output(self, outer: Places, pixel: Places, filter_: Places) -> Places:
        return pixel[0], outer[0] * self.filters + filter_[0], *pixel[1:]

    def in_filters(self, outer: Places, filter_: Places, patch: Places) -> Places:
        return outer[0] * self.filters + filter_[0], patch[2], *patch[:2]


class Forward(Form):
    def lay_out(self) -> None:
        self.outer, self.rows = (self.groups,), self.pixels
        self.columns, self.depth = (self.filters,), self.patch

    left, result = Form.in_input, Form.in_output  # type: ignore[assignment]

    def right(self, outer: Places, depth: Places, columns: Places) -> Where:
        return self.in_filters(outer, columns, depth), True


class WeightGradient(Form):
    def lay_out(self) -> None:
        self.outer, self.rows = (self.groups,), (self.filters,)
        self.columns, self.depth, self.operands = self.patch, self.pixels, self.operands[::-1]

    right, result = Form.in_input, Form.in_filters  # type: ignore[assignment]

    def left(self, outer: Places, rows: Places, depth: Places) -> Where:
        return self.in_output(outer, depth, rows), True


class InputGradient(Form):
    """Pixels a stride apart meet the same taps, so each such phase is a product of its own."""

    def lay_out(self) -> None:
        windows = self.windows
        self.outer = (self.groups, *(w.stride for w in windows))
        self.rows = (self.pixels[0], *(ceil_div(w.size, w.stride) for w in windows))
        self.columns = (self.channels,)
        self.depth = (*(w.taps if w.stride == 1 else w.overlap for w in windows), self.filters)

    def _covering(self, outer: Places, depth: Places) -> tuple[Places, Places, Truth]:
        """For the phase's first pixel: the window, its tap there, and whether it has one."""
        places, taps, has_tap = [], [], []
        for window, phase, index in zip(self.windows, outer[1:], depth, strict=False):
            nth = index * window.dilation if window.stride == 1 else index  # skips the gaps
            place, tap, _ = window.covering(phase, nth)
            places.append(place)
            taps.append(tap)
            has_tap.append((tap < window.taps) & (window.position(place, tap) == phase))
        return places, taps, all_of(has_tap)

    def left(self, outer: Places, rows: Places, depth: Places) -> Where:
        places, _, has_tap = self._covering(outer, depth)
        pixel = rows[0], rows[1] + places[0], rows[2] + places[1]
        return self.in_output(outer, pixel, depth[2:]), has_tap

    def right(self, outer: Places, depth: Places, columns: Places) -> Where:
        _, taps, has_tap = self._covering(outer, depth)
        return self.in_filters(outer, depth[2:], (*taps, *columns)), has_tap

    def result(self, outer: Places, rows: Places, columns: Places) -> Places:
        cell = (i * w.stride + p for i, w, p in zip(rows[1:], self.windows, outer[1:], strict=True))
        return rows[0], outer[0] * self.channels + columns[0], *cell


FORMS = {"": Forward, "input_grad": InputGradient, "weight_grad": WeightGradient}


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
            return Span(sides, min(longest, max(16, power_of_two(product(at_batch(sides, batch))))))

        for tall, wide in [(128, 128)] * is_narrow + [(128, 64), (64, 64)]:
            spans = span(form.rows, tall), span(form.columns, wide)
            depth = span(form.depth, 64 if is_narrow else 16)
            tiling = cls(form, *spans, depth, "bf16" if is_narrow else "fp32")
            if product(tiling.grid(batch)) >= target.processors:
                break
        return tiling

    def grid(self, batch: Place) -> list[Place]:
        """Neighbouring programs read the same rows, and find them in the cache."""
        return [self.rows.count(batch), *self.form.outer, self.columns.count(batch)]


def slices_of_product(node: Node, target: Target, batch: int) -> int:
    """With few tiles and a long depth, as in a weight's gradient, each slice sums a part of it."""
    tiling = Tiling.of(node, target, batch)
    return min(2 * target.processors // product(tiling.grid(batch)), tiling.depth.count(batch) // 8)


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
        row, *outer, column, own_slice = unravel(k.program(product(grid)), grid)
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
