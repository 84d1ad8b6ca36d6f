"""How many cores there are to use."""

import math
from contextlib import suppress
from pathlib import Path

from tatamu.cluster import has_joined, world
from tatamu.cluster.cores import own_cores

CGROUPS = Path("/sys/fs/cgroup")


def default_threads() -> int:
    """The cores that this process may use, within its container's quota. Ranks share both."""
    own, neighbours = own_cores(), world().neighbours() if has_joined() else []
    cores = len(own) // (1 + sum(not own.isdisjoint(theirs) for theirs in neighbours))
    for names in ["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]:
        with suppress(OSError, ValueError):  # no such cgroup, or the word "max" for no quota
            quota, period = map(int, " ".join((CGROUPS / n).read_text() for n in names).split())
            if quota > 0:
                cores = min(cores, math.ceil(quota / period) // (1 + len(neighbours)))
    return max(1, cores)
