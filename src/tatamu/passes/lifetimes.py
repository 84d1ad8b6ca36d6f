"""Placing intermediate values in one arena, reusing the room of those no longer needed."""

import bisect
from collections.abc import Mapping, Sequence

from tatamu.graph import Node


def place_in_arena(
    steps: Sequence[Sequence[Node]], sizes: Mapping[Node, int]
) -> tuple[dict[Node, int], int]:
    """An offset for each node in `sizes`, and the arena's size, given each step's nodes.

    Each value takes the first gap that fits. Low addresses are thus used again and again, and
    stay in the cache.
    """
    last_use = {node: number for number, nodes in enumerate(steps) for node in nodes}
    offsets: dict[Node, int] = {}
    alive: list[Node] = []  # by offset
    for number, nodes in enumerate(steps):
        for node in (node for node in nodes if node in sizes and node not in offsets):
            offset = 0
            for other in alive:
                if offset + sizes[node] <= offsets[other]:
                    break
                offset = offsets[other] + sizes[other]
            offsets[node] = offset
            bisect.insort(alive, node, key=lambda n: (offsets[n], sizes[n]))
        alive = [node for node in alive if last_use[node] > number]
    return offsets, max((offsets[node] + sizes[node] for node in offsets), default=0)
