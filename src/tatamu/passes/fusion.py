"""Deciding which nodes share a kernel, so that their values never travel through memory.

There are two ways to share. A node is *inlined* when it is computed inside the one node that
reads it. A node *joins* a group when it reads the group's results only at the position that the
group is working on: so bias and ReLU join a convolution, and the optimiser joins a gradient.
"""

from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass, field
from typing import Protocol

from tatamu.graph import Graph, Node, size_of
from tatamu.ops import Kind

DEEPEST_INLINING = 32  # bounds the size of a kernel, and the recursion that generates it
CHEAP = ("sub", "greater")  # on one stored input, quicker to compute again than to load


class Machine(Protocol):
    """What fusion must ask of a back end."""

    @property
    def fixed(self) -> Container[Node]:
        """Nodes that it computes once, ahead of all others."""

    def kind(self, node: Node) -> Kind: ...

    def leads(self, node: Node) -> bool:
        """Whether the node needs loops of its own, and so must come first in a group."""

    def stands_alone(self, node: Node) -> bool:
        """Whether nothing may join it."""

    def same_loops(self, a: Node, b: Node) -> bool:
        """Whether one loop nest suits both nodes."""

    def must_be_stored(self, node: Node, reader: Node) -> bool:
        """Whether `reader` needs it in memory."""


@dataclass(eq=False)
class Group:
    """One kernel's work. Its members have one shape, and are computed position by position."""

    members: list[Node] = field(default_factory=list)
    reads: list[Node] = field(default_factory=list)
    writes: list[Node] = field(default_factory=list)


def fuse(graph: Graph, machine: Machine) -> list[Group]:
    """Groups in running order. An update may overwrite its weight, as no later group reads it.

    For that, the graph's last nodes must be its updates, each a `copy` of the new value.
    """
    inlined = _inlined(graph, machine)
    replaced = {value: weight for weight, value in graph.updates.items()}
    groups: list[Group] = []
    made_in: dict[Node, int] = {}
    last_read_in: dict[Node, int] = {}
    summed_in: dict[Node, int] = {}
    read_elsewhere: set[tuple[Node, int]] = set()  # by that group, away from its own position

    for node in graph.nodes:
        if node in inlined or machine.kind(node) is Kind.STORED:
            continue
        reads = list(_reads(node, inlined, machine.kind))
        assert not any(graph.updates.get(source) in made_in for source, _ in reads)
        awaited = (
            source for source, _ in reads if source not in machine.fixed or node in machine.fixed
        )
        place = max((made_in.get(source, -1) for source in awaited), default=-1)
        if machine.kind(node) is Kind.REDUCTION:  # two sums over the same values share a pass
            large = {source for source, _ in reads if source.shape == node.inputs[0].shape}
            place = max([place, *(summed_in.get(source, -1) for source in large)])
        weight = replaced.get(node)
        joins = (
            place >= 0
            and not machine.leads(node)
            and not (
                machine.kind(groups[place].members[0]) is Kind.PRODUCT
                and _has_window(node, inlined, machine.kind)
            )
            and not machine.stands_alone(groups[place].members[0])
            and machine.same_loops(groups[place].members[0], node)
            and all(here for source, here in reads if made_in.get(source) == place)
            and (weight is None or last_read_in.get(weight, -1) <= place)
            and (weight, place) not in read_elsewhere
        )
        if not joins:
            place = len(groups)
            groups.append(Group())
        group = groups[place]
        for source, here in reads:
            last_read_in[source] = max(place, last_read_in.get(source, -1))
            if not here:
                read_elsewhere.add((source, place))
            if source not in group.members and source not in group.reads:
                group.reads.append(source)
            if machine.kind(node) is Kind.REDUCTION and source.shape == node.inputs[0].shape:
                summed_in[source] = place
        group.members.append(node)
        made_in[node] = place

    needed = {*graph.outputs, *replaced, *(source for group in groups for source in group.reads)}
    for group in groups:
        group.writes = [node for node in group.members if node in needed]
    return groups


def _inlined(graph: Graph, machine: Machine) -> set[Node]:
    kind = machine.kind
    # New weights are complete before the first is written, since one may need another's old value.
    results = {*graph.outputs, *(n for new in graph.updates.values() for n in (new, *new.inputs))}
    free: set[Node] = set()  # so cheap that every reader may compute them for itself
    depths: dict[Node, int] = {}
    for node in graph.nodes:
        readers = graph.readers[node]
        depth = 1 + max((depths.get(source, 0) for source in node.inputs), default=0)
        if (
            node in results
            or kind(node) is Kind.STORED
            or machine.leads(node)
            or depth > DEEPEST_INLINING
            or any(machine.must_be_stored(node, reader) for reader in readers)
        ):
            continue
        is_scalar = size_of(node.shape) == 1 and kind(node) is Kind.ELEMENTWISE
        large = [source for source in node.inputs if source.shape == node.shape]
        if (
            kind(node) in (Kind.GENERATED, Kind.VIEW)
            or is_normalised_activation(node)
            or (is_scalar and all(s in free or kind(s) is Kind.STORED for s in node.inputs))
            or (
                node.op in CHEAP and len(readers) > 1 and len(large) == 1 and large[0] not in depths
            )
        ):
            free.add(node)
            depths[node] = depth
        elif len(readers) == 1 and (
            kind(readers[0]) is Kind.REDUCTION
            or (kind(readers[0]) is Kind.ELEMENTWISE and machine.same_loops(node, readers[0]))
        ):
            depths[node] = depth
    return set(depths)


def is_normalised_activation(node: Node) -> bool:
    """Training keeps BatchNorm's input anyway, so readers make this from it and save memory."""
    return node.op == "relu" and node.inputs[0].op == "normalise"


def _has_window(node: Node, inlined: set[Node], kind: Callable[[Node], Kind]) -> bool:
    """A window's addresses are cheap only in loops of its own."""
    sources = (source for source in node.inputs if source in inlined)
    return kind(node) is Kind.WINDOW or any(_has_window(x, inlined, kind) for x in sources)


def _reads(
    node: Node, inlined: set[Node], kind: Callable[[Node], Kind]
) -> Iterator[tuple[Node, bool]]:
    """What `node` reads through its inlined inputs, and whether only at its own position."""
    for source in dict.fromkeys(node.inputs):
        here = kind(node) is Kind.ELEMENTWISE and source.shape == node.shape
        if source in inlined:
            yield from ((far, here and there) for far, there in _reads(source, inlined, kind))
        else:
            yield source, here
