"""Computing a node at one place, straight from whatever is in memory.

This is all there is to fusion. A rule asks its inputs for their values at the places that it
needs. An input in memory is loaded; any other is computed on the spot, by its own rule.
"""

from collections.abc import Callable, Sequence
from typing import Any, Self, TypeAlias

from tatamu.graph import Node, Shape
from tatamu.graph.places import Place, Truth, ravel

Number: TypeAlias = Any  # a float in a kernel: one for each of the places that it works on at once
Rule: TypeAlias = Callable[..., Number]


class Point:
    """As many places as a kernel works on at once: a vector on a CPU, a tile on a GPU."""

    place: tuple[Place, ...]
    known: dict[Node, Number]

    def __getitem__(self, node: Node) -> Number:
        if node not in self.known:
            self.known[node] = self.compute(node)
        return self.known[node]

    def broadcasting(self, node: Node, shape: Shape) -> Number:
        """`node` here, after it has been broadcast to `shape`."""
        if node.shape == shape:
            return self[node]
        aligned = zip(self.place[len(shape) - len(node.shape) :], node.shape, strict=True)
        return self.moved(*(0 if side == 1 else index for index, side in aligned))[node]

    def ravel(self, place: Sequence[Place], sides: Sequence[Place]) -> Place:
        return ravel(place, sides)

    def compute(self, node: Node) -> Number:
        raise NotImplementedError

    def moved(self, *place: Place) -> Self:
        raise NotImplementedError

    def moved_if(self, place: Sequence[Place], inside: Sequence[Truth]) -> Self:
        """For a place whose indices are in range only where `inside` says so.

        Elsewhere the point's values are junk, but it is still safe to compute them.
        """
        raise NotImplementedError

    def sides(self, shape: Shape) -> tuple[Place, ...]:
        """With the batch size filled in."""
        raise NotImplementedError

    def constant(self, value: float) -> Number:
        raise NotImplementedError

    def as_float(self, index: Place) -> Number:
        raise NotImplementedError

    def choose(self, condition: Truth, yes: Number, no: Number | float) -> Number:
        raise NotImplementedError

    def carry(
        self,
        counts: Sequence[Place],
        starts: Sequence[float],
        step: Callable[..., Sequence[Number]],
    ) -> Sequence[Number]:
        """Loops within loops, in which `step(*values, i, j, ...)` gives the next values."""
        raise NotImplementedError

    def total(self, counts: Sequence[Place], term: Callable[..., Number]) -> Number:
        """The sum of `term(i, j, ...)` for i below counts[0], j below counts[1], ..."""
        return self.carry(counts, [0], lambda so_far, *at: [so_far + term(*at)])[0]
