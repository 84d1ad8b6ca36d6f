"""Computing a node at one place, straight from whatever is in memory.

This is all there is to fusion. A rule asks its inputs for their values at the places that it
needs. An input in memory is loaded; any other is computed on the spot, by its own rule.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from tatamu.backends.cpu.dsl import (
    Builder,
    Condition,
    Float,
    Index,
    Int,
    Pointer,
    Ramp,
    choose,
    varies,
)
from tatamu.backends.cpu.kernels.functions import ELEMENTWISE
from tatamu.backends.cpu.layout import View
from tatamu.graph import Node, Shape, at_batch

Rule: TypeAlias = Callable[..., Float]


@dataclass(frozen=True)
class Scope:
    """What stays the same throughout a kernel."""

    k: Builder
    batch: Int
    workspace: Pointer  # this thread's own
    reads: Mapping[Node, View]
    writes: Mapping[Node, View]
    rules: Mapping[str, Rule]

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
class Point:
    """One element for each lane. Every index is in range, except in lanes that `mask` drops."""

    scope: Scope
    place: tuple[Index, ...]
    mask: Condition
    known: dict[Node, Float] = field(default_factory=dict)

    def __getitem__(self, node: Node) -> Float:
        if node not in self.known:
            self.known[node] = self._compute(node)
        return self.known[node]

    def _compute(self, node: Node) -> Float:
        if node in self.scope.reads:
            return self.scope.reads[node].read(self.place, self.mask)
        if node.op in ELEMENTWISE:
            return ELEMENTWISE[node.op](*(self.broadcasting(x, node.shape) for x in node.inputs))
        return self.scope.rules[node.op](self, *node.inputs, **node.attrs)

    def broadcasting(self, node: Node, shape: Shape) -> Float:
        """`node` here, after it has been broadcast to `shape`."""
        if node.shape == shape:
            return self[node]
        aligned = zip(self.place[len(shape) - len(node.shape) :], node.shape, strict=True)
        return self.moved(*(0 if side == 1 else index for index, side in aligned))[node]

    def moved(self, *place: Index) -> Point:
        return Point(self.scope, place, self.mask)

    def moved_if(self, place: Sequence[Index], inside: Sequence[Condition]) -> Point:
        """For a place whose indices are in range only where `inside` says so.

        Elsewhere the point's values are junk, but it is still safe to compute them.
        """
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
