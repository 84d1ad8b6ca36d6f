"""What ranks can do together, shown for the case of just one.

Every rank must make the same calls in the same order, except for `part`.
"""

import json
import zlib
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tatamu.errors import ClusterError


class Cluster:
    rank, size = 0, 1
    local_rank = 0  # among those on its machine

    def part(self, count: int, least: int = 1) -> slice:
        """This rank's part of so many things. Rather than get fewer than `least`, it gets none."""
        busy = max(1, min(self.size, count // least))
        return slice(*(min(count, -(-count * (self.rank + i) // busy)) for i in (0, 1)))

    def gather_counts(self, count: int) -> list[int]:
        return [count]

    def gather(self, array: NDArray[Any]) -> list[NDArray[Any]]:
        """Every rank's array. They may differ in shape."""
        return [array]

    def gather_json(self, value: Any) -> list[Any]:
        text = np.frombuffer(json.dumps(value).encode(), np.uint8)
        return [json.loads(each.tobytes()) for each in self.gather(text)]

    def joined(self, rows: NDArray[Any]) -> NDArray[Any]:
        """Every rank's rows, in the order of the ranks."""
        parts = [part for part in self.gather(rows) if len(part)] or [rows]
        return np.concatenate(parts) if len(parts) > 1 else parts[0]

    def from_first(self, array: NDArray[Any] | None) -> NDArray[Any]:
        """Rank 0's array. The others need not have one."""
        return self.gather(np.empty(0) if self.rank or array is None else array)[0]

    def swap(
        self, rows: NDArray[np.uint8], sent: Sequence[int], received: Sequence[int]
    ) -> NDArray[np.uint8]:
        """Deals out `rows`, so many to each rank, and gets so many from each."""
        return rows

    def start_sum(self, numbers: NDArray[Any]) -> Callable[[], object]:
        """Adds the other ranks' numbers in place, in the background. Call the result to wait."""
        return lambda: None

    def agree(self, what: str, value: Callable[[], Any]) -> None:
        """Raises unless all ranks have the same value. If they went on, they would mix up data."""
        if self.size > 1:
            checksums = self.gather_json(zlib.crc32(json.dumps(value(), default=str).encode()))
            if odd := [rank for rank, each in enumerate(checksums) if each != checksums[0]]:
                raise ClusterError(
                    f"Ranks 0 and {odd[0]} were given different {what}. Give all ranks the same:"
                    " tatamu shares it out. For separate runs, set TATAMU_MPI=0."
                )

    def first_then_others(self) -> AbstractContextManager[None]:
        """The others enter when rank 0 has left, or raise the `TatamuError` that it raised."""
        return nullcontext()

    def failing_together(self) -> AbstractContextManager[None]:
        """An error that all ranks raise is passed on. Any other ends them all, with its cause."""
        return nullcontext()

    def neighbours(self) -> list[set[int]]:
        """For each other rank on this machine, the cores that it may use."""
        return []


ALONE = Cluster()
