"""Placing intermediate values in one arena, where those that never live at once share room."""

from collections.abc import Mapping, Sequence

import numpy as np

from tatamu.graph import Node


def place_in_arena(
    steps: Sequence[Sequence[Node]], sizes: Mapping[Node, int]
) -> tuple[dict[Node, int], int]:
    """An offset for each node in `sizes`, and the arena's size, given each step's nodes.

    The largest go first, each into the lowest gap that is free throughout its life.
    """
    uses = [(node, number) for number, nodes in enumerate(steps) for node in nodes]
    born, dies = dict(reversed(uses)), dict(uses)
    nodes = sorted(sizes, key=lambda node: (-sizes[node], born[node]))
    first, last = (np.array([steps_of[node] for node in nodes]) for steps_of in (born, dies))
    starts, ends = np.zeros((2, len(nodes)), np.int64)
    for i, node in enumerate(nodes):
        rivals = np.flatnonzero((first[:i] <= last[i]) & (last[:i] >= first[i]))
        rivals = rivals[starts[rivals].argsort()]
        gap_starts = np.maximum.accumulate([0, *ends[rivals].tolist()])
        fits = [*(gap_starts[:-1] + sizes[node] <= starts[rivals]).tolist(), True]
        starts[i] = gap_starts[fits.index(True)]
        ends[i] = starts[i] + sizes[node]
    return dict(zip(nodes, starts.tolist(), strict=True)), int(ends.max(initial=0))
