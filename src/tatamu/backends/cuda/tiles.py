"""Cutting arrays into tiles, and computing a node on one tile."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from tatamu.backends import rules
from tatamu.backends.cuda.dsl import Buffer, Source
from tatamu.backends.cuda.values import Value
from tatamu.backends.rules import movement, windows
from tatamu.backends.rules.functions import Functions
from tatamu.graph import Node, Shape, Windows, at_batch
from tatamu.graph.places import Place, Truth, all_of, ceil_div, ravel, unravel
from tatamu.ops.slicing import starts_of

UNROLLED = 9  # loops of up to this many steps in all are written out


def power_of_two(at_least: int) -> int:
    return 1 << (at_least - 1).bit_length()


@dataclass(frozen=True)
class Span:
    """Some axes of an array, taken in blocks along one axis of a tile."""

    sides: Shape
    block: int

    def count(self, batch: Place) -> Place:
        return ceil_div(math.prod(at_batch(self.sides, batch)), self.block)

    def at(self, k: Source, number: Place, axis: int) -> tuple[tuple[Place, ...], Truth]:
        """The places in one block, and which of them exist."""
        sides, lanes = at_batch(self.sides, k.batch), k.lanes(self.block, axis)
        if self.sides and self.sides[-1] > 0 and not self.sides[-1] % self.block:
            # All but the last index are then single numbers, which saves dividing in every lane.
            *place, part = unravel(number, [*sides[:-1], sides[-1] // self.block])
            return (*place, part * self.block + lanes), number < self.count(k.batch)
        numbers = number * self.block + lanes
        return unravel(numbers, sides), numbers < math.prod(sides)


@dataclass(frozen=True)
class View:
    """An array, as a kernel sees it."""

    buffer: Buffer
    shape: Shape
    order: Shape  # its axes in memory, the outermost first

    def find(self, k: Source, place: Sequence[Place]) -> tuple[Place, Truth]:
        """The offset, and whether it is inside. Every access asks, so none can go astray."""
        sides = at_batch(self.shape, k.batch)
        inside = all_of((i >= 0) & (i < side) for i, side in zip(place, sides, strict=True))
        return ravel([place[a] for a in self.order], [sides[a] for a in self.order]), inside

    def load_tile(self, k: Source, place: Sequence[Place], mask: Truth, tile: Shape) -> Value:
        offset, inside = self.find(k, place[: len(self.shape)])
        return k.load(self.buffer, k.everywhere(offset, tile), inside & mask)

    def store_tile(
        self, k: Source, place: Sequence[Place], value: Value, mask: Truth, tile: Shape
    ) -> None:
        offset, inside = self.find(k, place)
        k.store(self.buffer, k.everywhere(offset, tile), value, inside & mask)


@dataclass(frozen=True)
class Point(rules.Point):
    k: Source
    reads: Mapping[Node, View]
    tile: Shape
    place: tuple[Place, ...]
    known: dict[Node, Value] = field(default_factory=dict)

    def compute(self, node: Node) -> Value:
        if view := self.reads.get(node):
            offset, inside = view.find(self.k, self.place)
            if inside is False:
                return self.constant(0)
            value = self.k.load(view.buffer, offset, inside)
            return value if view.buffer.element == "fp32" else value.to_float()
        if function := functions_of(self.k).by_name().get(node.op):
            return function(*(self.broadcasting(x, node.shape) for x in node.inputs))
        return RULES[node.op](self, *node.inputs, **node.attrs)

    def moved(self, *place: Place) -> Point:
        return replace(self, place=place, known={})

    def moved_if(self, place: Sequence[Place], inside: Sequence[Truth]) -> Point:
        return self.moved(*place)

    def sides(self, shape: Shape) -> tuple[Place, ...]:
        return at_batch(shape, self.k.batch)

    def constant(self, value: float) -> Value:
        return self.k.constant(value)

    def as_float(self, index: Place) -> Value:
        return index.to_float() if isinstance(index, Value) else self.constant(index)

    def choose(self, condition: Truth, yes: Value, no: Value | float) -> Value:
        return self.k.choose(condition, yes, no)

    def carry(
        self, counts: Sequence[int], starts: Sequence[float], step: Callable[..., Sequence[Value]]
    ) -> Sequence[Value]:
        if math.prod(counts) > UNROLLED:
            tiles = [self.k.constant(start, self.tile) for start in starts]
            return self.k.loop(
                math.prod(counts), tiles, lambda *now: step(*now[:-1], *unravel(now[-1], counts))
            )
        values: Sequence[Value] = [*map(self.constant, starts)]
        for at in itertools.product(*map(range, counts)):
            values = step(*values, *at)
        return values


def functions_of(k: Source) -> Functions:
    exp, log, erf = (
        functools.partial(k.call, f"tl.{name}({{}})") for name in ("exp", "log", "erf")
    )
    return Functions(k.choose, Value.to_float, exp, log, erf)


def _join(point: Point, *parts: Node, axis: int) -> Value:
    value = point.constant(0)
    for part, starts in zip(parts, starts_of(parts, axis), strict=True):
        value = movement.part_of_join(point, part, starts, axis, elsewhere=value)
    return value


def _max_pool(point: Point, x: Node, **attrs: Windows) -> Value:
    return windows.largest_and_winner(point, x, attrs["windows"])[0]


RULES: dict[str, rules.Rule] = rules.RULES | {"join": _join, "max_pool": _max_pool}
