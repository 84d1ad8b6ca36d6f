"""What all kernels share: many programs run side by side, and each makes one tile of the result."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from tatamu.backends.cuda.dsl import ELEMENT_BYTES, Function, Source
from tatamu.backends.cuda.tiles import Point, View
from tatamu.graph import Node, Shape, at_batch
from tatamu.graph.places import Place, Truth
from tatamu.passes.fusion import Group


@dataclass(frozen=True)
class Target:
    capability: int  # 90 for an H100
    processors: int
    shared_memory: int  # the most bytes for one program


@dataclass(frozen=True)
class Storage:
    """How a graph's values lie in memory."""

    plain: Collection[Node]  # those that the caller sees
    homes: Mapping[Node, Node]  # a new value is written over its weight

    def order(self, node: Node) -> Shape:
        """Images and filters have their channels last. So do slices of them, which have 5 axes."""
        *axes, rank = range(len(node.shape) + 1)
        if rank in (4, 5) and node not in self.plain:
            axes.append(axes.pop(-3))
        return tuple(axes)

    def element(self, node: Node) -> str:
        return "bf16" if node.op == "to_bfloat16" else "fp32"

    def size(self, node: Node, batch: int) -> int:
        """In bytes."""
        return math.prod(at_batch(node.shape, batch)) * ELEMENT_BYTES[self.element(node)]


class Kernel:
    rank, warps, stages = 2, 4, 1

    def __init__(self, group: Group, storage: Storage, target: Target, batch: int) -> None:
        """`batch` is the size to be at its best for. It serves any."""
        self.group, self.first, self.storage = group, group.members[0], storage
        self._homes = {node: storage.homes.get(node, node) for node in group.reads + group.writes}
        self.buffers = list(dict.fromkeys(self._homes.values()))

    def grid(self, batch: Place) -> list[Place]:
        """There is a program for each place in an array with these sides."""
        raise NotImplementedError

    def compute(self, k: Source, reads: Mapping[Node, View]) -> tuple[Point, Truth]:
        """This program's tile, with any values that need loops of their own, and its mask."""
        raise NotImplementedError

    def function(self) -> Function:
        k, storage = Source(self.rank), self.storage
        buffers = {node: k.buffer(storage.element(node)) for node in self.buffers}
        views = {
            node: View(buffers[home], node.shape, storage.order(node))
            for node, home in self._homes.items()
        }
        point, mask = self.compute(k, {node: views[node] for node in self.group.reads})
        values = {node: point[node] for node in self.group.writes}
        if any(node in storage.homes for node in values):
            k.barrier()  # another thread may not have read the old weight yet
        for node, value in values.items():
            views[node].store_tile(k, point.place, value, mask, point.tile)
        return k.finish(type(self).__name__.lower(), self.warps, self.stages)
