"""Ranks that talk over MPI. Only arrays and JSON travel: mpi4py's lower-case calls would pickle."""

import atexit
import functools
import io
import os
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from mpi4py import MPI
from mpi4py.run import set_abort_status
from numpy.typing import NDArray

from tatamu import errors
from tatamu.cluster.cores import own_cores
from tatamu.cluster.ranks import Cluster
from tatamu.cluster.sums import Sums
from tatamu.errors import ClusterError, TatamuError
from tatamu.progress import printable

SPIN, NAP = 0.02, 0.0001  # seconds
GRACE = 2.0  # seconds for the other ranks to run into the same error


def _start_mpi(launched: int) -> None:
    """Under another MPI's launcher it would crash, or take each process for the only one."""
    vendor = MPI.get_vendor()[0]
    is_foreign = "OMPI_COMM_WORLD_SIZE" in os.environ and vendor != "Open MPI"
    if not (is_foreign or MPI.Is_initialized()):
        MPI.Init_thread()
    if is_foreign or MPI.COMM_WORLD.size != launched:
        raise ClusterError(
            f"{launched} processes were started by a launcher that is not {vendor}'s. Use its own"
            " mpiexec or, for the launcher's MPI to be found, pip uninstall mpich."
        )


class MpiCluster(Cluster):
    def __init__(self, launched: int) -> None:
        _start_mpi(launched)
        self.rank, self.size = MPI.COMM_WORLD.rank, launched
        self._line, self._alarm = MPI.COMM_WORLD.Dup(), MPI.COMM_WORLD.Dup()
        self._sums = Sums(MPI.COMM_WORLD.Dup())
        self._is_waiting = self._is_broken = False
        self._shared_error: BaseException | None = None
        self._calls, self._calls_of_previous = 0, np.array([np.inf])
        self._farewell = self._alarm.Irecv(self._calls_of_previous, (self.rank - 1) % self.size)
        atexit.register(self._leave)
        places = self.gather_json([MPI.Get_processor_name(), sorted(own_cores())])
        host = places.pop(self.rank)[0]
        self.local_rank = sum(name == host for name, _ in places[: self.rank])
        self._neighbours = [set(cores) for name, cores in places if name == host]

    def neighbours(self) -> list[set[int]]:
        return self._neighbours

    def _wait(self, is_complete: Callable[[], bool]) -> None:
        """MPI's own wait would hold a core for as long as it takes, and be deaf to Ctrl-C."""
        self._calls += 1
        self._is_waiting, patience = True, time.monotonic() + SPIN
        while not is_complete():
            if time.monotonic() > patience:
                self._check_others_will_come()
                time.sleep(NAP)
        self._is_waiting = False

    def _leave(self) -> None:
        """Tells the next rank how far this one got, so that nobody waits for it in vain."""
        if not (self._is_broken or MPI.Is_finalized()):
            self._alarm.Send(np.array([float(self._calls)]), (self.rank + 1) % self.size)
            while not self._farewell.Test():
                time.sleep(NAP)

    def _check_others_will_come(self) -> None:
        if self._is_broken:
            raise ClusterError("The ranks were interrupted, and cannot work together again.")
        if self._farewell.Test() and self._calls_of_previous[0] < self._calls:
            raise ClusterError(f"Rank {(self.rank - 1) % self.size} has ended too early.")

    def gather_counts(self, count: int) -> list[int]:
        counts = np.empty(self.size, np.int64)
        self._wait(self._line.Iallgather(np.array([count], np.int64), counts).Test)
        return counts.tolist()

    def gather(self, array: NDArray[Any]) -> list[NDArray[Any]]:
        np.save(file := io.BytesIO(), array, allow_pickle=False)
        sizes = self.gather_counts(file.tell())
        content = np.empty(sum(sizes), np.uint8)
        self._wait(self._line.Iallgatherv(file.getbuffer(), [content, sizes, MPI.BYTE]).Test)
        return [np.load(io.BytesIO(each.data)) for each in np.split(content, np.cumsum(sizes[:-1]))]

    def swap(
        self, rows: NDArray[np.uint8], sent: Sequence[int], received: Sequence[int]
    ) -> NDArray[np.uint8]:
        result = np.empty((sum(received), *rows.shape[1:]), np.uint8)
        width = int(np.prod(rows.shape[1:]))
        outgoing = np.ascontiguousarray(rows).ravel(), [count * width for count in sent]
        incoming = result.ravel(), [count * width for count in received]
        self._wait(self._line.Ialltoallv([*outgoing, MPI.BYTE], [*incoming, MPI.BYTE]).Test)
        return result

    def start_sum(self, numbers: NDArray[Any]) -> Callable[[], object]:
        return functools.partial(self._wait, self._sums.start(numbers))

    @contextmanager
    def first_then_others(self) -> Iterator[None]:
        if self.rank and (failure := self.gather_json(None)[0]):
            raise getattr(errors, failure["kind"], TatamuError)(failure["message"])
        try:
            yield
        except TatamuError as error:
            if not self.rank:
                self.gather_json({"kind": type(error).__name__, "message": str(error)})
            raise
        if not self.rank:
            self.gather_json(None)

    @contextmanager
    def failing_together(self) -> Iterator[None]:
        try:
            yield
        except (Exception, KeyboardInterrupt) as error:
            if error is not self._shared_error and not self._all_have_failed():
                self._abort(error)
            self._shared_error = error
            raise

    def _all_have_failed(self) -> bool:
        unfinished = np.array([self._sums.abandon() or self._is_waiting], np.int64)
        deadline = time.monotonic() + GRACE
        request = self._alarm.Iallreduce(MPI.IN_PLACE, unfinished)
        while not request.Test():
            if time.monotonic() > deadline:
                return False
            time.sleep(NAP)
        # A collective call cannot be taken back, and MPI cannot end in the usual way during one.
        self._is_broken = bool(unfinished.any())
        if self._is_broken and not self.rank:
            set_abort_status(1)
        return True

    def _abort(self, error: BaseException) -> None:
        is_expected = isinstance(error, TatamuError | OSError | MemoryError | KeyboardInterrupt)
        trace = "" if is_expected else "".join(traceback.format_exception(error))
        cause = printable(str(error) or type(error).__name__)
        os.write(2, f"{trace}Error on rank {self.rank}: {cause}\n".encode(errors="replace"))
        time.sleep(0.1)  # for the launcher to pass that on
        MPI.COMM_WORLD.Abort(1)
