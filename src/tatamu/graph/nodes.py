"""A computation as a graph of immutable nodes."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from tatamu.graph.shapes import Shape, show


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    """One operator applied to earlier nodes. Its value is one array of floats."""

    op: str
    inputs: tuple[Node, ...]
    shape: Shape
    attrs: Mapping[str, Any] = field(default_factory=dict)
    path: str = ""  # the module that made it, such as "layer1.0.conv2"
    # Inputs exist before their readers, so the order of creation is a valid order to run in.
    serial: int = field(default_factory=itertools.count().__next__, init=False)

    def __repr__(self) -> str:
        return f"<{self.op} {show(self.shape)}>"


@dataclass(frozen=True, eq=False)
class Graph:
    """Whatever `outputs` and `updates` need. Dead code is simply never reached.

    `updates` maps a weight's node to the value that the weight has after a run.
    """

    inputs: tuple[Node, ...]
    outputs: tuple[Node, ...]
    updates: Mapping[Node, Node] = field(default_factory=dict)

    def __deepcopy__(self, memo: dict[int, Any]) -> Graph:
        return self  # it never changes, and copying it would recurse as deep as the network

    @cached_property
    def nodes(self) -> list[Node]:
        """Every node, in running order."""
        found: set[Node] = set()
        waiting = [*self.inputs, *self.outputs, *self.updates, *self.updates.values()]
        while waiting:
            if (node := waiting.pop()) not in found:
                found.add(node)
                waiting.extend(node.inputs)
        return sorted(found, key=lambda node: node.serial)

    @cached_property
    def readers(self) -> dict[Node, list[Node]]:
        readers: dict[Node, list[Node]] = {node: [] for node in self.nodes}
        for node in self.nodes:
            for source in dict.fromkeys(node.inputs):
                readers[source].append(node)
        return readers

    @cached_property
    def weights(self) -> dict[str, Node]:
        return {n.attrs["name"]: n for n in self.nodes if n.op in ("parameter", "buffer")}

    def content(self) -> Hashable:
        """Equal for two graphs that compute the same in the same way."""
        numbers = {node: number for number, node in enumerate(self.nodes)}

        def of(node: Node) -> Hashable:
            attrs = node.attrs["value"].tobytes() if node.op == "constant" else repr(node.attrs)
            return node.op, node.shape, attrs, *map(numbers.get, node.inputs)

        ends = self.inputs, self.outputs, self.updates, self.updates.values()
        return *map(of, self.nodes), *(tuple(map(numbers.get, nodes)) for nodes in ends)

    def rewrite(self, rule: Callable[[Node], Node | None]) -> Graph:
        """A graph with `rule(node)` in each node's place, or the node itself where that is None.

        The rule sees nodes in running order, with their inputs already rewritten.
        """
        new: dict[Node, Node] = {}
        for old in self.nodes:
            node = Node(
                old.op, tuple(map(new.__getitem__, old.inputs)), old.shape, old.attrs, old.path
            )
            new[old] = rule(node) or node
            _pass_on_path(node, new[old])
        return Graph(
            tuple(new[node] for node in self.inputs),
            tuple(new[node] for node in self.outputs),
            {new[weight]: new[value] for weight, value in self.updates.items()},
        )


def _pass_on_path(node: Node, replacement: Node) -> None:
    """What a rule has just made, and nobody else has seen yet, belongs to the same module."""
    if node.path and replacement.serial > node.serial and not replacement.path:
        object.__setattr__(replacement, "path", node.path)
        for source in replacement.inputs:
            _pass_on_path(node, source)
