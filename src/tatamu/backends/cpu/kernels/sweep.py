"""The kernel for all but matrix products: visit each place of the result, in memory order."""

import math
from collections.abc import Sequence
from typing import Any

from tatamu.backends.cpu.dsl import Index, ceil_div, minimum, transposed
from tatamu.backends.cpu.kernels.functions import ELEMENTWISE
from tatamu.backends.cpu.kernels.kernel import Kernel, Setting
from tatamu.backends.cpu.kernels.point import Scope
from tatamu.backends.cpu.layout import Layout
from tatamu.graph import BATCH, Node, Shape, at_batch
from tatamu.passes.fusion import Group

ITEM_CYCLES = 1000  # enough that finding an item's place costs nothing beside it
PAGE = 2**10  # floats
SHORTEST_TRANSPOSED = 4  # for fewer vectors, gathering them is as quick


class Sweep(Kernel):
    """Outer axes make up the grid, one axis is cut into pieces, and inner ones are loops."""

    def __init__(self, group: Group, setting: Setting) -> None:
        super().__init__(group, setting)
        layout = setting.layouts[self.first]
        self.order, self.shape = layout.order, self._with_long_rows()
        # A panel's vectors are adjacent, so they make the innermost loop.
        self.panel = layout.width // self.lanes or 1
        takes_the_lanes = self.first.attrs.get("across") is not None
        self.vector_axis = None if takes_the_lanes else layout.vector_axis(self.first.shape)
        read_axes = {x: setting.layouts[x].vector_axis(x.shape) for x in group.reads}
        self.crosswise = next((x for x, a in read_axes.items() if self._transposes(x, a)), None)
        self.cross_axis = read_axes[self.crosswise] if self.crosswise else None
        # Between NCHW and channels last, one row of all channels stays in the first cache.
        reads_rows = any(len(x.shape) == 4 and axis == 3 for x, axis in read_axes.items())
        to_channels = self.order == (0, 2, 3, 1) and self.vector_axis == 1 and reads_rows
        if to_channels or (self.order == (0, 1, 2, 3) and self.cross_axis == 1):
            self.order = (0, 2, 1, 3)

        extents: Any = self._extents(setting.typical_batch)
        cycles = self.cycles(setting.typical_batch) / math.prod(extents)
        self.cut = len(extents) - 1
        while self.cut > 0 and cycles * extents[self.cut] < ITEM_CYCLES:
            cycles *= extents[self.cut]
            self.cut -= 1
        self.piece = math.ceil(ITEM_CYCLES / cycles)

    def _with_long_rows(self) -> Shape:
        """The result's shape, with as many of the last axes as may pass for one row joined.

        That leaves fewer vectors half empty, or lying across two cache lines.
        """
        shape, layouts = self.first.shape, self.setting.layouts
        stored = self.group.reads + self.group.writes
        if shape[-1:] == (1,) or any(layouts[x] != Layout.plain(x.shape) for x in stored):
            return shape
        for count in range(len(shape), 1, -1):
            row = shape[-count:]
            if BATCH not in row and all(self._keeps(x, row) for x in stored + self.computed):
                return (*shape[:-count], *[1] * (count - 1), math.prod(row))
        return shape

    def _keeps(self, node: Node, row: Shape) -> bool:
        """Whether the node moves nothing along these last axes, and has all of them or none."""
        ends = node.shape[-len(row) :]
        if ends != row and set(ends) - {1}:
            return False
        if node.op in ELEMENTWISE or node.op in ("constant", "length") or node in self.group.reads:
            return True
        if node.op != "join" and not node.attrs.get("keepdims"):
            return False
        axes = node.attrs["axes"] if "axes" in node.attrs else [node.attrs["axis"]]
        return max(axes, default=0) < len(node.shape) - len(row)

    def _transposes(self, x: Node, axis: int | None) -> bool:
        """Whether x is read in place, but its vectors lie along another axis than the result's."""
        if x.shape != self.first.shape or None in (axis, self.vector_axis):
            return False
        is_in_place = all(node.op in ELEMENTWISE or not node.inputs for node in self.computed)
        sides: Any = at_batch(x.shape, self.setting.typical_batch)
        return is_in_place and axis != self.vector_axis and sides[axis] >= SHORTEST_TRANSPOSED

    def _extents(self, batch: Index) -> list[Index]:
        sides = at_batch(self.shape, batch)
        widths = {self.vector_axis: self.lanes * self.panel, self.cross_axis: self.lanes}
        return [ceil_div(sides[axis], widths.get(axis, 1)) for axis in self.order] or [1]

    def grid(self, batch: Index) -> Sequence[Index]:
        extents = self._extents(batch)
        return [*extents[: self.cut], ceil_div(extents[self.cut], self.piece)]

    def write_item(self, scope: Scope, *item: Index) -> None:
        k, extents = scope.k, self._extents(scope.batch)

        self._fetch_ahead(scope)
        start = item[-1] * self.piece
        for index in k.range(start, minimum(start + self.piece, extents[self.cut])):
            for inner in k.product(*extents[self.cut + 1 :]):
                indices = dict(zip(self.order, (*item[:-1], index, *inner), strict=False))
                self._visit(scope, [indices[axis] for axis in sorted(indices)])

    def _fetch_ahead(self, scope: Scope) -> None:
        """A CPU foresees too little of large arrays in short rows, or in many at once."""
        for node, view in (*scope.reads.items(), *scope.writes.items()):
            floats = math.prod(at_batch(node.shape, self.setting.typical_batch))
            if view.layout.blocked is None and floats > 2 * self.setting.target.cache:
                view.ahead = PAGE
        if self.first.op == "reduce_sum":  # along a line, it strides through it again and again
            (x,), axes = self.first.inputs, self.first.attrs["axes"]
            stretch = math.prod(x.shape[a] for a in {1, *axes} if a < len(x.shape))
            for node, view in scope.reads.items():
                if node.shape == x.shape and view.layout.blocked == 1 and 0 not in axes:
                    view.ahead = stretch

    def _visit(self, scope: Scope, place: list[Index]) -> None:
        shape, axis = self.shape, self.vector_axis
        if axis is None:
            scope.store(scope.point(shape, place))
            return
        first, vectors = place[axis] * self.panel, ceil_div(scope.sides(shape)[axis], self.lanes)
        for v in scope.k.range(minimum(vectors - first, self.panel) if self.panel > 1 else 1):
            if self.crosswise and self.cross_axis is not None:
                square = _with(place, axis, first + v)
                self._visit_square(scope, square, self.crosswise, axis, self.cross_axis)
            else:
                scope.store(scope.point(shape, _with(place, axis, scope.k.block(first + v))))

    def _visit_square(
        self, scope: Scope, place: list[Index], x: Node, axis: int, cross: int
    ) -> None:
        """Loads whole vectors of x and transposes them, which takes a sixth of gathering's steps.

        `place` counts in vectors along both axes.
        """
        k, lanes, sides = scope.k, self.lanes, scope.sides(x.shape)
        crosswise, columns = _with(place, cross, k.block(place[cross])), k.scratch(lanes * lanes)
        lines = (minimum(place[axis] * lanes + i, sides[axis] - 1) for i in range(lanes))
        rows = [scope.point(x.shape, _with(crosswise, axis, line))[x] for line in lines]
        for i, column in enumerate(transposed(rows)):
            (columns + i * lanes).store(column)
        lengthwise, start = _with(place, axis, k.block(place[axis])), place[cross] * lanes
        for j in k.range(minimum(sides[cross] - start, lanes)):
            point = scope.point(x.shape, _with(lengthwise, cross, start + j))
            point.known[x] = (columns + j * lanes).load()
            scope.store(point)

    def cycles(self, batch: int) -> float:
        extents: Any = self._extents(batch)
        inner = sum(_cycles(node, batch) for node in self.computed) / self.lanes
        vectors = math.prod(extents) * self.panel * (self.lanes if self.crosswise else 1)
        return max(inner, vectors * (len(self.computed) + 2 * len(self.buffers)))


def _with(place: Sequence[Index], axis: int, index: Index) -> list[Index]:
    return [*place[:axis], index, *place[axis + 1 :]]


def _cycles(node: Node, batch: int) -> int:
    """One for each element that is read."""
    reads = max(math.prod(at_batch(x.shape, batch)) for x in (node, *node.inputs))
    if node.op.startswith("narrow_conv"):
        reads *= math.prod(window.taps for window in node.attrs["windows"])
    return reads
