"""Sums over all ranks that go on in the background.

MPI moves data only while it is being called, so a thread keeps calling it. Pieces are summed one
after another: all at once, their scratch memory would leave the cache and take twice as long.
"""

import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any

from mpi4py import MPI
from numpy.typing import NDArray

PIECE = 2**20  # numbers
NAP = 0.0005  # seconds


class Sums:
    def __init__(self, line: MPI.Comm) -> None:
        self._line, self._request = line, MPI.Request()
        self._pieces: deque[NDArray[Any]] = deque()
        self._added = self._done = 0
        self._turn, self._has_work = threading.Lock(), threading.Event()
        threading.Thread(target=self._keep_going, daemon=True).start()

    def start(self, numbers: NDArray[Any]) -> Callable[[], bool]:
        """Gives a function that moves the work on, and says whether this sum is complete."""
        with self._turn:
            for start in range(0, len(numbers), PIECE):
                self._pieces.append(numbers[start : start + PIECE])
                self._added += 1
            self._has_work.set()
            last = self._added
        self._advance()
        return lambda: self._advance() >= last

    def abandon(self) -> bool:
        """Stops calling MPI, and says whether anything was left."""
        with self._turn:
            self._has_work.clear()
            return bool(self._pieces)

    def _advance(self) -> int:
        with self._turn:
            while self._has_work.is_set():
                if not self._request:
                    self._request = self._line.Iallreduce(MPI.IN_PLACE, self._pieces[0])
                if not self._request.Test():
                    break
                self._pieces.popleft()
                self._done += 1
                if not self._pieces:
                    self._has_work.clear()
            return self._done

    def _keep_going(self) -> None:
        while self._has_work.wait():
            time.sleep(NAP)
            self._advance()
