"""Receptive fields: the pixels of the image that each unit of a map depends on."""

from dataclasses import dataclass, replace
from typing import TypeAlias

from tatamu.explain.anatomy import primitives, windows_of
from tatamu.graph import Graph, Node, Sliding


@dataclass(frozen=True)
class Field:
    """Along one axis: the first unit sees `size` input pixels from `start`, and the next sees them
    `jump` further on. In a mirrored map the jump is negative."""

    size: float = 1
    jump: float = 1
    start: float = 0

    def through(self, span: float, stride: float, before: int) -> "Field":
        """The field of windows over `span` of these units, which start `before` the first."""
        growth = (span - 1) * self.jump
        start = self.start - before * self.jump + min(growth, 0)
        return Field(self.size + abs(growth), self.jump * stride, start)


Fields: TypeAlias = tuple[Field, ...]  # down and along


def receptive_fields(graph: Graph) -> dict[Node, Fields]:
    """For the images, and for the maps that come from them by way of maps alone."""
    fields: dict[Node, Fields] = {x: (Field(), Field()) for x in graph.inputs if len(x.shape) == 4}
    for node in graph.nodes:
        if len(node.shape) == 4 and (sources := {x: fields[x] for x in node.inputs if x in fields}):
            fields[node] = tuple(_field(node, sources, axis) for axis in (0, 1))
    return fields


def _field(node: Node, sources: dict[Node, Fields], axis: int) -> Field:
    """Where branches meet, the one that sees the most counts."""
    widest = max(sources, key=lambda x: sources[x][axis].size)
    field = sources[widest][axis]
    if widest.shape[2 + axis] == 1 < node.shape[2 + axis]:  # broadcast, so all units see the same
        field = replace(field, jump=0)
    return field.through(*_window(node, axis))


def _window(node: Node, axis: int) -> tuple[float, float, int]:
    """The span, stride and leading padding with which the node reads its input."""
    dim = 2 + axis
    if windows := windows_of(node):
        if isinstance(window := windows[axis], Sliding):
            return window.span, window.stride, window.before
        return window.taps, window.size / window.count, 0
    if node.op == "pad":
        return 1, 1, node.attrs["pads"][dim][0]
    if node.op == "narrow":
        kept = primitives(node)[-1].attrs
        return 1, kept["steps"][dim], -kept["starts"][dim]
    if node.op in ("mean", "amax", "total") and node.shape[dim] == 1:
        return node.inputs[0].shape[dim], 1, 0
    return 1, 1, 0
