"""A vector of places, as the common rules see it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from tatamu.backends import rules as common
from tatamu.backends.cpu.dsl import (
    Builder,
    Condition,
    Float,
    Index,
    Int,
    Pointer,
    Ramp,
    Variable,
    choose,
    varies,
)
from tatamu.backends.cpu.kernels.functions import ELEMENTWISE
from tatamu.backends.cpu.kernels.sums import fold, steps
from tatamu.backends.cpu.layout import View
from tatamu.graph import Node, Shape, at_batch


@dataclass(frozen=True)
class Scope:
    """What stays the same throughout a kernel."""

    k: Builder
    batch: Int
    workspace: Pointer  # this thread's own
    reads: Mapping[Node, View]
    writes: Mapping[Node, View]
    rules: Mapping[str, common.Rule]

    def sides(self, shape: Shape) -> tuple[Index, ...]:
        return at_batch(shape, self.batch)

    def point(self, shape: Shape, place: Sequence[Index]) -> Point:
        """A place in an array. A ramp in it may run past the end; nothing else may."""
        mask: Condition = True
        for index, side in zip(place, self.sides(shape), strict=False):
            if isinstance(index, Ramp) and (isinstance(side, Int) or side % self.k.lanes):
                mask = index < side
        return Point(self, tuple(place[: len(shape)]), mask)

    def store(self, point: Point) -> None:
        """Computes and writes the kernel's results there."""
        # All loads come first, since a new weight is written over the old one.
        values = [point[node] for node in self.writes]
        for view, value in zip(self.writes.values(), values, strict=True):
            view.write(point.place, point.mask, value)


@dataclass(frozen=True)
class Point(common.Point):
    """One element for each lane. Every index is in range, except in lanes that `mask` drops."""

    scope: Scope
    place: tuple[Index, ...]
    mask: Condition
    known: dict[Node, Float] = field(default_factory=dict)

    def compute(self, node: Node) -> Float:
        if node in self.scope.reads:
            return self.scope.reads[node].read(self.place, self.mask)
        if node.op in ELEMENTWISE:
            return ELEMENTWISE[node.op](*(self.broadcasting(x, node.shape) for x in node.inputs))
        return self.scope.rules[node.op](self, *node.inputs, **node.attrs)

    def moved(self, *place: Index) -> Point:
        return Point(self.scope, place, self.mask)

    def moved_if(self, place: Sequence[Index], inside: Sequence[Condition]) -> Point:
        mask, safe = self.mask, []
        for index, in_range in zip(place, inside, strict=True):
            if varies(in_range):
                mask = mask & in_range
                safe.append(
                    Ramp(index.k, index.start, index.step) if isinstance(index, Ramp) else index
                )
            else:
                safe.append(choose(in_range, index, 0))
        return Point(self.scope, tuple(safe), mask)

    def ravel(self, place: Sequence[Index], sides: Sequence[Index]) -> Index:
        """Axes that are joined at whole blocks keep them."""
        number, lanes = super().ravel(place[:-1], sides[:-1]), self.scope.k.lanes
        index, side = place[-1], sides[-1]
        is_whole = isinstance(side, int) and side % lanes == 0 and not varies(number)
        if is_whole and isinstance(index, Ramp) and index.block is not None:
            block = number * (side // lanes) + index.block
            return Ramp(index.k, block * lanes, block=block)
        return number * side + index

    def sides(self, shape: Shape) -> tuple[Index, ...]:
        return self.scope.sides(shape)

    def constant(self, value: float) -> Float:
        return self.scope.k.constant(value)

    def as_float(self, index: Index) -> Float:
        return self.scope.k.integer(index).to_float()

    def choose(self, condition: Condition, yes: Float, no: Float | float) -> Float:
        return choose(condition, yes, no)

    def carry(
        self, counts: Sequence[Index], starts: Sequence[float], step: Callable[..., Sequence[Float]]
    ) -> Sequence[Float]:
        variables = [Variable(self.constant(start)) for start in starts]
        for at in steps(self.scope.k, counts):
            values = step(*(variable.value for variable in variables), *at)
            for variable, value in zip(variables, values, strict=True):
                variable.value = value
        return [variable.value for variable in variables]

    def total(self, counts: Sequence[Index], term: Callable[..., Float]) -> Float:
        return fold(self.scope.k, "reduce_sum", counts, term)
