"""What all kernels share: their work comes in independent items, and they are called alike."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from tatamu.backends.cpu.dsl import Builder, Float, Index, Int, Pointer, Word, unravel
from tatamu.backends.cpu.kernels.point import Scope
from tatamu.backends.cpu.kernels.rules import RULES
from tatamu.backends.cpu.layout import Layout, View
from tatamu.backends.cpu.targets import Element, Target
from tatamu.graph import Node, at_batch
from tatamu.passes.fusion import Group


@dataclass(frozen=True)
class Setting:
    """What the kernels of one program are compiled for."""

    target: Target
    typical_batch: int
    layouts: Mapping[Node, Layout]
    homes: Mapping[Node, tuple[Node, int]]  # for one in another's buffer: whose, and which channel


class Kernel:
    PARAMETERS = (Word, Word, Int, Int, Int, Int)
    workspace = 0  # floats

    def __init__(self, group: Group, setting: Setting) -> None:
        self.group, self.setting = group, setting
        self.first = group.members[0]
        self.lanes = setting.target.lanes
        self.element: Element = self.first.attrs.get("dot", Element.FLOAT32)  # of its products
        self._homes = {n: setting.homes.get(n, (n, 0)) for n in group.reads + group.writes}
        self.buffers = list(dict.fromkeys(home for home, _ in self._homes.values()))

    @property
    def algorithm(self) -> str:
        return ""

    @property
    def type_label(self) -> str:
        return "" if self.element is Element.FLOAT32 else f" in {self.element.label}"

    def grid(self, batch: Index) -> Sequence[Index]:
        """There is an item for each place in an array with these sides."""
        raise NotImplementedError

    def write_item(self, scope: Scope, *item: Index) -> None:
        raise NotImplementedError

    def write_items(self, scope: Scope, start: Index, stop: Index) -> None:
        grid = self.grid(scope.batch)
        for item in scope.k.range(start, stop):
            self.write_item(scope, *unravel(item, grid))

    def finish(self, scope: Scope, place: Sequence[Index], value: Float) -> None:
        """Whatever was fused after a product runs here, while its value is still at hand."""
        point = scope.point(self.first.shape, place)
        point.known[self.first] = value
        scope.store(point)

    def most_parts(self, batch: int, threads: int) -> int:
        return self.items(batch)

    def cycles(self, batch: int) -> float:
        """Roughly, for all items: it decides only how finely threads share them."""
        raise NotImplementedError

    def multiply_adds(self, batch: int) -> int:
        """Those of its matrix products, as really done."""
        return 0

    def items(self, batch: int) -> int:
        grid: Any = self.grid(batch)
        return math.prod(grid)

    def write(
        self,
        k: Builder,
        addresses: Word,
        slots: Word,
        batch: Int,
        thread: Int,
        start: Int,
        stop: Int,
    ) -> None:
        """Does the items from `start` to `stop`. Buffer i is at `addresses[slots[i]]`.

        One more slot is that of the first thread's workspace.
        """

        def body(k: Builder, batch: Int, start: Int, stop: Int, *buffers: Pointer) -> None:
            def view(node: Node) -> View:
                home, first_channel = self._homes[node]
                layout = self.setting.layouts[home]
                start = buffers[self.buffers.index(home)].to(layout.element) + first_channel
                return View(start, at_batch(home.shape, batch), layout)

            reads, writes = (
                {n: view(n) for n in ns} for ns in (self.group.reads, self.group.writes)
            )
            scope = Scope(k, batch, buffers[-1], reads, writes, RULES)
            self.write_items(scope, start, stop)

        *own, first_workspace = (
            addresses + (slots + i).read() for i in range(len(self.buffers) + 1)
        )
        found = (Pointer(k, entry.follow().ir) for entry in (*own, first_workspace + thread))
        k.inline(body, batch, start, stop, *found)

    @cached_property
    def computed(self) -> list[Node]:
        """The members, and all that is inlined into them. Inputs come before their readers."""
        seen, order = set(self.group.reads), []

        def visit(node: Node) -> None:
            if node not in seen:
                seen.add(node)
                for source in node.inputs:
                    visit(source)
                order.append(node)

        for member in self.group.members:
            visit(member)
        return order

    def description(self) -> str:
        """Everything that the code depends on. Kernels with the same description share it."""
        numbers = {node: i for i, node in enumerate(self.group.reads + self.computed)}
        lines = [f"{type(self).__name__} near batch {self.setting.typical_batch}"]
        for node in self.computed:
            attrs = {
                name: float(value) if name == "value" else value
                for name, value in node.attrs.items()
                if name != "name"
            }
            lines.append(f"{node.op} {[numbers[x] for x in node.inputs]} {node.shape} {attrs}")
        for node, (home, first_channel) in self._homes.items():
            buffer = self.buffers.index(home), home.shape, self.setting.layouts[home]
            lines.append(f"{numbers[node]} {node.shape} at {first_channel} of {buffer}")
        lines.append(f"loops over {self.setting.layouts[self.first]}")
        return "\n".join(lines)
