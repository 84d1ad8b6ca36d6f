"""Kernels at one batch size, as tables for the scheduler."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tatamu.backends.cpu.kernels.kernel import Kernel
from tatamu.backends.cpu.memory import address_of
from tatamu.backends.cpu.scheduler import Task
from tatamu.backends.cpu.threads import Team
from tatamu.backends.pauses import OnPause, cut_at_pauses
from tatamu.graph import Array, Node
from tatamu.passes.fusion import Group

PART_CYCLES = 3000  # handing over a part costs a few hundred
PARTS_PER_THREAD = 8  # enough to even out threads of unequal speed
SMALLEST_JOB = 40  # in parts: less is done before another core has fetched its data


@dataclass(frozen=True)
class Segment:
    """Tasks that run as one native call. Only pauses cut a plan into several."""

    table: Array
    address: int
    wants_help: bool


class Plan:
    def __init__(
        self,
        code: Mapping[Kernel, int],
        buffers: Mapping[Node, Array],
        passed: Sequence[Node],
        paused: Mapping[str, Array],
        workspaces: Sequence[Array],
        batch: int,
    ) -> None:
        """The arrays of `passed` change from run to run. Each thread has a workspace."""
        self.buffers, self._paused = dict(buffers), paused
        slots = {node: slot for slot, node in enumerate([*passed, *buffers])}
        known = map(address_of, [*buffers.values(), *workspaces])
        self.addresses = np.array([0] * len(passed) + [*known], np.int64)
        self._slots = [np.array([*map(slots.get, k.buffers), len(slots)], np.int64) for k in code]

        is_small = sum(kernel.cycles(batch) for kernel in code) < PART_CYCLES * SMALLEST_JOB
        threads = 1 if is_small else len(workspaces)
        rows: dict[Group, list[int]] = {}
        for (kernel, entry), own_slots in zip(code.items(), self._slots, strict=True):
            if items := kernel.items(batch):
                tables = address_of(self.addresses), address_of(own_slots)
                rows[kernel.group] = [entry, *tables, batch, items, _parts(kernel, batch, threads)]
        self.segments = [
            (stretch, _segment([rows[group] for group in stretch.groups]))
            for stretch in cut_at_pauses(list(rows))
        ]

    def run(self, team: Team, on_pause: OnPause | None) -> None:
        waits: dict[str, Callable[[], object] | None] = {}
        for stretch, segment in self.segments:
            for name in stretch.awaited:
                if wait := waits.get(name):
                    wait()
            team.run(segment.address, segment.wants_help)
            if on_pause and stretch.completed is not None:
                waits[stretch.completed] = on_pause(
                    stretch.completed, self._paused[stretch.completed]
                )

    def time_tasks(self, team: Team, rounds: int) -> list[float]:
        alone = [_segment([row]) for _, segment in self.segments for row in segment.table[:-1]]
        seconds = np.zeros((rounds, len(alone)))
        for round_, number in np.ndindex(seconds.shape):
            start = time.perf_counter()
            team.run(alone[number].address, wants_help=True)
            seconds[round_, number] = time.perf_counter() - start
        return np.median(seconds, axis=0).tolist()


def _parts(kernel: Kernel, batch: int, threads: int) -> int:
    if threads == 1:
        return 1
    most = min(kernel.items(batch), kernel.most_parts(batch, threads), threads * PARTS_PER_THREAD)
    parts = max(1, min(most, int(kernel.cycles(batch) / PART_CYCLES)))
    return parts - parts % threads if parts > threads else parts


def _segment(rows: list[list[int]]) -> Segment:
    table = np.array([*rows, [0] * len(Task)], np.int64)
    return Segment(table, address_of(table), bool(table[:, Task.PARTS].max() > 1))
