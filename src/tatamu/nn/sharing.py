"""One step on several ranks. Each has a part of the batch, and they add up their gradients.

A rank scales its loss by its share of the batch, so that the sums are the whole batch's mean.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tatamu.cluster import Cluster
from tatamu.errors import DataError
from tatamu.graph import Array, Graph, Node, size_of
from tatamu.nn.module import Module
from tatamu.ops.elementwise import mul, pause

BUCKET = 2**19  # numbers: enough to hide a message's latency, and few enough to set off early
BUCKET_NAME = "#bucket "


@dataclass(frozen=True)
class Part:
    """A rank's place in the whole batch."""

    first_row: int
    share: float

    @classmethod
    def of(cls, count: int, cluster: Cluster) -> "Part":
        counts = cluster.gather_counts(count)
        if not sum(counts):
            raise DataError("Cannot train on an empty batch.")
        return cls(sum(counts[: cluster.rank]), count / sum(counts))


def stand_in(arrays: Sequence[Array]) -> list[Array]:
    """For a rank without images. It goes through the step like the others, and adds nothing."""
    return [np.zeros((2, *x.shape[1:])) if x.shape[:1] == (0,) else x for x in arrays]


def start_alike(module: Module, cluster: Cluster) -> None:
    """Layers without a seed have drawn other weights on each rank."""
    weights = dict(module.named_weights())
    cluster.agree("networks", lambda: {name: [w.shape, w.frozen] for name, w in weights.items()})
    for weight in weights.values() if cluster.size > 1 else ():
        weight.data = cluster.from_first(None if cluster.rank else weight.data)


class Buckets:
    """Puts values into buckets as they arise. A full one is summed while the step goes on."""

    def __init__(self) -> None:
        self._number = self._filled = 0

    def summed(self, value: Node) -> Node:
        if self._filled >= BUCKET:
            self._number, self._filled = self._number + 1, 0
        self._filled += size_of(value.shape)
        return pause(value, name=f"{BUCKET_NAME}{self._number}", in_order=False)

    def averaged(self, updates: Mapping[Node, Node], share: Node) -> dict[Node, Node]:
        """Running statistics stay the same on all ranks. Counters are the same already."""
        from_images = _following(Graph((), tuple(updates.values())).nodes)
        return {
            buffer: self.summed(mul(value, share)) if value in from_images else value
            for buffer, value in updates.items()
        }


def _following(nodes: Iterable[Node]) -> set[Node]:
    found: set[Node] = set()
    for node in nodes:
        if node.op == "input" or not found.isdisjoint(node.inputs):
            found.add(node)
    return found


def start_sum(bucket: Array, part: Part, cluster: Cluster) -> Callable[[], object]:
    if not part.share:
        bucket[:] = 0  # multiplying by 0 would keep a NaN
    return cluster.start_sum(bucket)
