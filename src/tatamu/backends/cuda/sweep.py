"""The kernel for all but matrix products: elementwise work, windows, and sums over whole axes."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from tatamu.backends.cuda.dsl import COLUMNS, DEPTH, ROWS, Source
from tatamu.backends.cuda.kernel import Kernel, Storage, Target
from tatamu.backends.cuda.tiles import Point, Span, View, functions_of, power_of_two
from tatamu.backends.cuda.values import Value
from tatamu.graph import Node, Shape, at_batch
from tatamu.graph.places import Place, Truth, ceil_div, unravel
from tatamu.passes.fusion import Group

TILE = 1024  # elements: two 16-byte loads for each of 128 threads
LINE = 64  # elements that lie together, and that a warp fetches at once
NEUTRAL = {"reduce_sum": 0.0, "reduce_max": -math.inf}


class Sweep(Kernel):
    """The innermost axis lies along the tile's columns, and all others along its rows."""

    def __init__(self, group: Group, storage: Storage, target: Target, batch: int) -> None:
        super().__init__(group, storage, target, batch)
        self._batch, shape = batch, self.first.shape
        self._axes = [axis for axis in storage.order(self.first) if shape[axis] != 1]
        self._sums = [node for node in group.members if node.op in NEUTRAL]
        room, sides = TILE, tuple(shape[axis] for axis in self._axes)
        if self._sums:
            self.rank, (x,) = 3, self.first.inputs
            innermost = [axis for axis in storage.order(x) if x.shape[axis] != 1][-1:]
            is_along = set(innermost) <= set(self.first.attrs["axes"])
            width = 1 if is_along else self._span(sides[-1:], LINE).block
            self._deepest = self._span(self._summed(self.first)[1], TILE // width).block
            room //= self._deepest
        self._columns = self._span(sides[-1:], min(room, 2 * LINE) if sides[:-1] else room)
        self._rows = self._span(sides[:-1], room // self._columns.block)

    def _span(self, sides: Shape, longest: int) -> Span:
        return Span(sides, min(longest, power_of_two(math.prod(at_batch(sides, self._batch)))))

    def _summed(self, node: Node) -> tuple[Shape, Shape]:
        """The axes that it sums over, as they lie in memory, and their sides."""
        (x,) = node.inputs
        axes = tuple(axis for axis in self.storage.order(x) if axis in node.attrs["axes"])
        return axes, tuple(x.shape[axis] for axis in axes)

    def grid(self, batch: Place) -> list[Place]:
        return [self._rows.count(batch), self._columns.count(batch)]

    def compute(self, k: Source, reads: Mapping[Node, View]) -> tuple[Point, Truth]:
        grid = self.grid(k.batch)
        row, column = unravel(k.program(math.prod(grid)), grid)
        rows, has_row = self._rows.at(k, row, ROWS)
        columns, has_column = self._columns.at(k, column, COLUMNS)
        indices = dict(zip(self._axes, (*rows, *columns), strict=True))
        place = tuple(indices.get(axis, 0) for axis in range(len(self.first.shape)))
        tile = (self._rows.block, *[1] * (self.rank - 2), self._columns.block)
        point = Point(k, reads, tile, place)
        passes: dict[str, list[Node]] = {}
        for node in self._sums:
            passes.setdefault(f"{node.inputs[0].shape} {node.attrs}", []).append(node)
        for nodes in passes.values():
            point.known.update(zip(nodes, self._in_one_pass(point, nodes), strict=True))
        return point, has_row & has_column

    def _in_one_pass(self, point: Point, nodes: Sequence[Node]) -> list[Value]:
        """Each place in a deep tile keeps a running result, and these are combined at the end."""
        k, attrs, rank = point.k, nodes[0].attrs, len(nodes[0].inputs[0].shape)
        axes, sides = self._summed(nodes[0])
        depth, slices = self._span(sides, self._deepest), attrs.get("slices")
        own_slice, *place = point.place if slices else (0, *point.place)
        kept = [axis for axis in range(rank) if attrs["keepdims"] or axis not in axes]
        steps = ceil_div(depth.count(k.batch), slices or 1)
        deep = replace(point, tile=(point.tile[0], depth.block, point.tile[2]))

        def step(*now: Value) -> list[Value]:
            inner, exists = depth.at(k, own_slice * steps + now[-1], DEPTH)
            indices = dict(zip(kept, place, strict=True)) | dict(zip(axes, inner, strict=True))
            source = deep.moved(*(indices[axis] for axis in range(rank)))
            terms = [k.choose(exists, source[x.inputs[0]], NEUTRAL[x.op]) for x in nodes]
            return [
                so_far + term if x.op == "reduce_sum" else functions_of(k).larger(so_far, term)
                for x, so_far, term in zip(nodes, now, terms, strict=False)
            ]

        results = k.loop(steps, [k.constant(NEUTRAL[x.op], deep.tile) for x in nodes], step)
        return [_combined(x.op, result) for x, result in zip(nodes, results, strict=True)]


def _combined(op: str, deep: Value) -> Value:
    def over_depth(function: str, values: Value) -> Value:
        return deep.k.call(f"tl.{function}({{}}, {DEPTH}, keep_dims=True)", values)

    if op == "reduce_sum":
        return over_depth("sum", deep)
    has_nan = over_depth("sum", deep.is_nan().to_float()) > 0  # which tl.max would drop
    return deep.k.choose(has_nan, math.nan, over_depth("max", deep))


def slices_of_sum(node: Node, target: Target, batch: int) -> int:
    """A long sum with few results would keep few processors busy, so it is made in two stages."""
    terms, results = (math.prod(at_batch(x.shape, batch)) for x in (node.inputs[0], node))
    programs = ceil_div(results, LINE)
    return min(ceil_div(4 * target.processors, programs), terms // programs // (8 * TILE))
