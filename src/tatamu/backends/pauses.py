"""Running a program in stretches, so that its caller can change values on the way."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from tatamu.graph import Array, Node
from tatamu.passes.fusion import Group

# Called once the `pause` nodes of one name are complete, with that name and one flat array of their
# values, which it may change in place. If it gives a function, it may go on changing them in the
# background: the back end calls that function before it reads them. Unless the nodes are
# `in_order`, the values may lie in any order and among zeros, but in the same way on every machine.
OnPause: TypeAlias = Callable[[str, Array], Callable[[], object] | None]


@dataclass
class Stretch:
    awaited: Sequence[str] = ()  # the pauses whose values it is the first to read
    groups: list[Group] = field(default_factory=list)
    completed: str | None = None  # the pause that it ends with


def pauses(nodes: Iterable[Node]) -> dict[str, list[Node]]:
    found: dict[str, list[Node]] = {}
    for node in nodes:
        if node.op == "pause":
            found.setdefault(node.attrs["name"], []).append(node)
    return found


def cut_at_pauses(groups: Sequence[Group]) -> Iterator[Stretch]:
    unread, stretch = pauses(group.members[0] for group in groups), Stretch()
    completing = {nodes[-1]: name for name, nodes in unread.items()}
    for group in groups:
        if awaited := [name for name in pauses(group.reads) if unread.pop(name, None)]:
            yield stretch
            stretch = Stretch(awaited)
        stretch.groups.append(group)
        if group.members[0] in completing:
            stretch.completed = completing[group.members[0]]
            yield stretch
            stretch = Stretch()
    yield stretch


def side_by_side(sizes: Sequence[int], unit: int) -> tuple[list[int], int]:
    """Where each starts, at a multiple of `unit`, and where the last ends."""
    starts = [0, *itertools.accumulate(size + -size % unit for size in sizes[:-1])]
    return starts, starts[-1] + sizes[-1]
