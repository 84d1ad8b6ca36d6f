"""The cores that a process is allowed on."""

import os
import sys


def own_cores() -> set[int]:
    return os.sched_getaffinity(0) if sys.platform == "linux" else set(range(os.cpu_count() or 1))
