"""Decoded photos that lie spread over the ranks, so that each file is read by only one."""

import numpy as np

from tatamu.cluster import Cluster
from tatamu.data.store import PixelStore
from tatamu.graph import Array


class SharedStore:
    """Reads like an array of them all. All ranks read at once, each the rows that it wants."""

    def __init__(self, own: PixelStore, owners: Array, cluster: Cluster) -> None:
        """`owners` has a rank for each row."""
        self._own, self._owners, self._cluster = own, owners, cluster
        self._places = np.cumsum(owners == cluster.rank) - 1  # in this rank's own store

    def __getitem__(self, rows: Array) -> Array:
        cluster, owners = self._cluster, self._owners
        asked = [wanted[owners[wanted] == cluster.rank] for wanted in cluster.gather(rows)]
        sent = self._own[self._places[np.concatenate(asked)]].transpose(0, 2, 3, 1)
        counts = np.bincount(owners[rows], minlength=cluster.size).tolist()
        by_owner = cluster.swap(sent, [*map(len, asked)], counts)
        return by_owner[owners[rows].argsort(kind="stable").argsort()].transpose(0, 3, 1, 2)
