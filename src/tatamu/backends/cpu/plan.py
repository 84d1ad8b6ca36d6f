"""A program's kernels at one batch size: tables for the scheduler, and places in the arena."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tatamu.backends.cpu.kernels.kernel import Kernel
from tatamu.backends.cpu.memory import address_of
from tatamu.backends.cpu.scheduler import Task
from tatamu.graph import Array, Node

PART_CYCLES = 3000  # handing over a part costs a few hundred
PARTS_PER_THREAD = 8  # enough to even out threads of unequal speed


@dataclass(frozen=True)
class Segment:
    """Tasks that run as one native call. Only a `pause` ends a segment before the last task."""

    table: Array
    address: int
    wants_help: bool
    pause: Node | None


class Plan:
    def __init__(
        self,
        kernels: Sequence[Kernel],
        code: Sequence[int],
        buffers: Mapping[Node, Array],
        passed: Sequence[Node],
        batch: int,
        threads: int,
    ) -> None:
        """`passed` are the nodes whose arrays change from run to run."""
        self.buffers = buffers
        slots = {node: slot for slot, node in enumerate([*passed, *buffers])}
        self.addresses = np.array(
            [0] * len(passed) + [*map(address_of, buffers.values())], np.int64
        )
        self._slots = [np.array([slots[n] for n in each.buffers], np.int64) for each in kernels]

        self.segments: list[Segment] = []
        rows: list[list[int]] = []
        for kernel, entry, own_slots in zip(kernels, code, self._slots, strict=True):
            if items := kernel.items(batch):
                most = min(items, 1 if threads == 1 else threads * PARTS_PER_THREAD)
                parts = max(1, min(most, int(kernel.cycles(batch) / PART_CYCLES)))
                parts -= parts % threads * (parts > threads)  # the same number for each thread
                tables = address_of(self.addresses), address_of(own_slots)
                rows.append([entry, *tables, batch, items, parts])
            if kernel.first.op == "pause":
                self.segments.append(_segment(rows, kernel.first))
                rows = []
        self.segments.append(_segment(rows, None))


def _segment(rows: list[list[int]], pause: Node | None) -> Segment:
    table = np.array([*rows, [0] * len(Task)], np.int64)
    return Segment(table, address_of(table), bool(table[:, Task.PARTS].max() > 1), pause)
