"""Deciding which nodes share a kernel, so that their values never travel through memory.

There are two ways to share. A node is *inlined* when it is computed inside the one node that
reads it. A node *joins* a group when it reads the group's results only at the position that the
group is working on: so bias and ReLU join a convolution, and the optimiser joins a gradient.
"""

from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Protocol

from tatamu.graph import BATCH, Graph, Node, size_of
from tatamu.ops import Kind
from tatamu.ops.elementwise import copy

# These bound the size of a kernel, and the recursion that generates it.
DEEPEST_INLINING, LONGEST_CHAIN = 32, 96
CHEAP = ("sub", "greater", "equal")  # on one stored input, quicker to compute again than to load


class Machine(Protocol):
    """What fusion must ask of a back end."""

    @property
    def fixed(self) -> Container[Node]:
        """Nodes that it computes once, ahead of all others."""

    def kind(self, node: Node) -> Kind: ...

    def leads(self, node: Node) -> bool:
        """Whether the node needs loops of its own kind, and so cannot be inlined."""

    def may_follow(self, first: Node, node: Node) -> bool:
        """Whether the kernel of `first` has room for a node that its loops suit."""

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


def with_own_results(graph: Graph) -> Graph:
    """Results get nodes of their own, to be written straight into the output or the weight."""
    updates = graph.updates.items()
    outputs = tuple(map(copy, graph.outputs))
    return Graph(graph.inputs, outputs, {weight: copy(value) for weight, value in updates})


def fixed_nodes(graph: Graph, changing: Iterable[Node] = ()) -> set[Node]:
    """The nodes that are the same in every run, as long as nobody writes a weight."""
    changing = {*changing, *graph.inputs, *graph.outputs, *graph.updates, *graph.updates.values()}
    for node in graph.nodes:
        is_open = BATCH in node.attrs.get("shape", ())
        if is_open or node.op == "pause" or not changing.isdisjoint(node.inputs):
            changing.add(node)
    return set(graph.nodes) - changing


def fuse(graph: Graph, machine: Machine) -> list[Group]:
    """Groups in running order. An update may overwrite its weight, as no later group reads it.

    For that, the graph must come from `with_own_results`.
    """
    schedule = _Schedule(graph, machine)
    for node in graph.nodes:
        if node not in schedule.inlined and machine.kind(node) is not Kind.STORED:
            schedule.add(node)
    needed = {*graph.outputs, *graph.updates.values()}.union(*(g.reads for g in schedule.groups))
    for group in schedule.groups:
        group.writes = [node for node in group.members if node in needed]
    return schedule.groups


class _Schedule:
    """Takes nodes in running order. Each joins the last group that it waits for, or starts one."""

    def __init__(self, graph: Graph, machine: Machine) -> None:
        self.machine, self.inlined = machine, _inlined(graph, machine)
        self.updates = graph.updates
        self.replaced = {value: weight for weight, value in graph.updates.items()}
        self.groups: list[Group] = []
        self.chains: dict[Node, int] = {}  # the most operators on a way to it, within its group
        # For each node, numbers of groups.
        self.made_in: dict[Node, int] = {}
        self.last_read_in: dict[Node, int] = {}
        self.summed_in: dict[Node, int] = {}
        self.read_elsewhere: set[tuple[Node, int]] = set()  # by that group, away from its position

    def add(self, node: Node) -> None:
        reads = list(self._reads(node))
        assert not any(self.updates.get(source) in self.made_in for source, _ in reads)
        is_sum, fixed = self.machine.kind(node) is Kind.REDUCTION, self.machine.fixed
        summed = [x for x, _ in reads if is_sum and x.shape == node.inputs[0].shape]
        awaited = [self.made_in.get(x, -1) for x, _ in reads if x not in fixed or node in fixed]
        # Two sums over the same values share one pass through them.
        place = max([-1, *awaited, *(self.summed_in.get(x, -1) for x in summed)])
        own = 1 + max((self.inlined.get(source, 0) for source in node.inputs), default=0)
        earlier = (self.chains[x] for x, _ in reads if self.made_in.get(x) == place)
        self.chains[node] = own + max(earlier, default=0)
        if place < 0 or self.chains[node] > LONGEST_CHAIN or not self._may_join(node, reads, place):
            place, self.chains[node] = len(self.groups), own
            self.groups.append(Group())

        group = self.groups[place]
        for source, here in reads:
            self.last_read_in[source] = max(place, self.last_read_in.get(source, -1))
            if not here:
                self.read_elsewhere.add((source, place))
            if source not in group.members and source not in group.reads:
                group.reads.append(source)
        self.summed_in |= dict.fromkeys(summed, place)
        self.made_in[node] = place
        group.members.append(node)

    def _may_join(self, node: Node, reads: list[tuple[Node, bool]], place: int) -> bool:
        machine, first = self.machine, self.groups[place].members[0]
        if not machine.same_loops(first, node) or not machine.may_follow(first, node):
            return False
        if machine.kind(first) is Kind.PRODUCT and self._has_window(node):
            return False  # a window's addresses are cheap only in loops of its own
        if (weight := self.replaced.get(node)) and (
            self.last_read_in.get(weight, -1) > place or (weight, place) in self.read_elsewhere
        ):
            return False  # the old value is still needed
        return all(here for source, here in reads if self.made_in.get(source) == place)

    def _reads(self, node: Node) -> Iterator[tuple[Node, bool]]:
        """What `node` reads through its inlined inputs, and whether only at its own position."""
        for source in dict.fromkeys(node.inputs):
            here = self.machine.kind(node) is Kind.ELEMENTWISE and source.shape == node.shape
            if source in self.inlined:
                yield from ((far, here and there) for far, there in self._reads(source))
            else:
                yield source, here

    def _has_window(self, node: Node) -> bool:
        sources = (source for source in node.inputs if source in self.inlined)
        return self.machine.kind(node) is Kind.WINDOW or any(map(self._has_window, sources))


def _inlined(graph: Graph, machine: Machine) -> dict[Node, int]:
    """With the depth of each."""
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
        is_light = len(large) <= 1 and all(
            x not in depths or (x in free and x.op in CHEAP) for x in large
        )
        if (
            kind(node) in (Kind.GENERATED, Kind.VIEW)
            or is_normalised_activation(node)
            or (is_scalar and all(s in free or kind(s) is Kind.STORED for s in node.inputs))
            or (node.op in CHEAP and len(readers) > 1 and is_light)
        ):
            free.add(node)
            depths[node] = depth
        elif len(readers) == 1 and (
            kind(readers[0]) is Kind.REDUCTION
            or (kind(readers[0]) is Kind.ELEMENTWISE and machine.same_loops(node, readers[0]))
        ):
            depths[node] = depth
    return depths


def is_normalised_activation(node: Node) -> bool:
    """Training keeps BatchNorm's input anyway, so readers make this from it and save memory."""
    return node.op == "relu" and node.inputs[0].op == "normalise"
