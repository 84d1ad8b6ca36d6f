"""The kernel for all but matrix products: visit each place of the result, in memory order."""

import math
from collections.abc import Sequence
from typing import Any

from tatamu.backends.cpu.dsl import Index, ceil_div, minimum
from tatamu.backends.cpu.kernels.kernel import Kernel, Setting
from tatamu.backends.cpu.kernels.point import Scope
from tatamu.graph import Node, at_batch
from tatamu.passes.fusion import Group

ITEM_CYCLES = 1000  # enough that finding an item's place costs nothing beside it


class Sweep(Kernel):
    """Outer axes make up the grid, one axis is cut into pieces, and inner ones are loops."""

    def __init__(self, group: Group, setting: Setting) -> None:
        super().__init__(group, setting)
        layout = setting.layouts[self.first]
        self.order = layout.order
        # A panel's vectors are adjacent, so they make the innermost loop.
        self.panel = layout.width // self.lanes or 1
        takes_the_lanes = self.first.attrs.get("across") is not None
        self.vector_axis = None if takes_the_lanes else layout.vector_axis(self.first.shape)
        # Gathering channels from NCHW rows, the offsets stay the same all along a row.
        rows = (
            x
            for x in group.reads
            if len(x.shape) == 4 and setting.layouts[x].vector_axis(x.shape) == 3
        )
        if self.order == (0, 2, 3, 1) and self.vector_axis == 1 and any(rows):
            self.order = (0, 2, 1, 3)

        extents: Any = self._extents(setting.typical_batch)
        cycles = self.cycles(setting.typical_batch) / math.prod(extents)
        self.cut = len(extents) - 1
        while self.cut > 0 and cycles * extents[self.cut] < ITEM_CYCLES:
            cycles *= extents[self.cut]
            self.cut -= 1
        self.piece = math.ceil(ITEM_CYCLES / cycles)

    def _extents(self, batch: Index) -> list[Index]:
        sides = at_batch(self.first.shape, batch)
        width = self.lanes * self.panel
        steps = [ceil_div(sides[a], width if a == self.vector_axis else 1) for a in self.order]
        return steps or [1]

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
        """A sum along a line strides through it again and again, which a CPU does not foresee."""
        if self.first.op == "reduce_sum":
            (x,), axes = self.first.inputs, self.first.attrs["axes"]
            stretch = math.prod(x.shape[a] for a in {1, *axes} if a < len(x.shape))
            for node, view in scope.reads.items():
                if node.shape == x.shape and view.layout.blocked == 1 and 0 not in axes:
                    view.ahead = stretch

    def _visit(self, scope: Scope, place: list[Index]) -> None:
        shape, axis = self.first.shape, self.vector_axis
        if axis is None:
            scope.store(scope.point(shape, place))
            return
        first, vectors = place[axis] * self.panel, ceil_div(scope.sides(shape)[axis], self.lanes)
        for v in scope.k.range(minimum(vectors - first, self.panel) if self.panel > 1 else 1):
            scope.store(
                scope.point(shape, [*place[:axis], scope.k.block(first + v), *place[axis + 1 :]])
            )

    def cycles(self, batch: int) -> float:
        extents: Any = self._extents(batch)
        inner = sum(_cycles(node, batch) for node in self.computed) / self.lanes
        return max(
            inner, math.prod(extents) * self.panel * (len(self.computed) + len(self.buffers))
        )


def _cycles(node: Node, batch: int) -> int:
    """One for each element that is read."""
    reads = max(math.prod(at_batch(x.shape, batch)) for x in (node, *node.inputs))
    if node.op.startswith("narrow_conv"):
        reads *= math.prod(window.taps for window in node.attrs["windows"])
    return reads
