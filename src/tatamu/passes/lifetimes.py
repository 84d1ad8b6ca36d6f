"""Placing intermediate values in one arena, reusing the room of those no longer needed."""

import bisect
from collections.abc import Mapping, Sequence

from tatamu.graph import Node
from tatamu.passes.fusion import Group


def place_in_arena(
    groups: Sequence[Group], sizes: Mapping[Node, int]
) -> tuple[dict[Node, int], int]:
    """An offset for each node in `sizes`, and the arena's size.

    Each value takes the first gap that fits. Low addresses are thus used again and again, and
    stay in the cache.
    """
    last_use = {node: group for group in groups for node in (*group.writes, *group.reads)}
    offsets: dict[Node, int] = {}
    alive: list[Node] = []  # by offset
    for group in groups:
        for node in group.writes:
            if node in sizes:
                offset = 0
                for other in alive:
                    if offset + sizes[node] <= offsets[other]:
                        break
                    offset = offsets[other] + sizes[other]
                offsets[node] = offset
                bisect.insort(alive, node, key=lambda n: (offsets[n], sizes[n]))
        alive = [node for node in alive if last_use[node] is not group]
    return offsets, max((offsets[node] + sizes[node] for node in offsets), default=0)
