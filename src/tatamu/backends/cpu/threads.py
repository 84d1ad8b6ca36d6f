"""Teams of Python threads that take turns inside the scheduler's native loop."""

import atexit
import ctypes
import functools
import os
import sys
import threading

import numpy as np

from tatamu.backends.cpu.jit import Library
from tatamu.backends.cpu.memory import address_of, allocate
from tatamu.backends.cpu.scheduler import QUEUE_SPACING, SERVE, Board
from tatamu.backends.cpu.targets import usable_targets


class Team:
    """The calling thread and `size - 1` helpers. It runs one job at a time."""

    def __init__(self, size: int) -> None:
        self._library = _scheduler()
        self._serve = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)(
            self._library.addresses[0]
        )
        self._board = allocate(2 * (Board.QUEUES + size * QUEUE_SPACING)).view(np.int64)
        self._board[:] = 0
        self._board[Board.THREADS] = size
        self._board[Board.YIELD] = _yield_function()
        self._board_address = address_of(self._board)
        self._turn = threading.Lock()
        self._asleep: list[threading.Lock] = []
        self._helpers = [
            threading.Thread(target=self._help, args=[n], daemon=True) for n in range(1, size)
        ]
        self._dismissed = False
        for helper in self._helpers:
            helper.start()

    def run(self, job: int, wants_help: bool) -> None:
        with self._turn:
            while wants_help and self._asleep:
                self._asleep.pop().release()
            self._serve(self._board_address, 0, job)  # ctypes lets go of the GIL

    def _help(self, number: int) -> None:
        alarm = threading.Lock()
        alarm.acquire()
        while not self._dismissed:
            self._serve(self._board_address, number, 0)
            self._asleep.append(alarm)
            alarm.acquire(blocking=not self._dismissed)

    def dismiss(self) -> None:
        """Helpers must leave the machine code before Python frees it."""
        self._dismissed = True
        while self._asleep:
            self._asleep.pop().release()
        for helper in self._helpers:
            helper.join()


_teams: dict[int, Team] = {}


def team(size: int) -> Team:
    """Programs share a team, so that together they use no more cores than each alone."""
    if size == 1:
        if not hasattr(_solo, "team"):
            _solo.team = Team(1)
        return _solo.team
    if size not in _teams:
        with _hiring:
            _teams[size] = _teams.get(size) or Team(size)
    return _teams[size]


_solo, _hiring = threading.local(), threading.Lock()


@functools.cache
def _scheduler() -> Library:
    return Library([SERVE], usable_targets()[-1])


def _yield_function() -> int:
    if sys.platform == "win32":
        function = ctypes.windll.kernel32.SwitchToThread
    else:
        function = ctypes.CDLL(None).sched_yield
    return ctypes.cast(function, ctypes.c_void_p).value or 0


@atexit.register
def _dismiss_all() -> None:
    while _teams:
        _teams.popitem()[1].dismiss()


def _forget_all() -> None:
    """A forked child has none of its parent's threads, and may have their locks."""
    global _hiring
    _hiring = threading.Lock()
    _teams.clear()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_forget_all)
