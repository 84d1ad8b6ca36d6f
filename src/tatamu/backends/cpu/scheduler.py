"""The native loop that every thread runs.

A job is a table of tasks, and a task is a kernel whose items are cut into parts. Only one task is
open at a time. Its parts are on offer as numbered tickets, and whoever finishes the last one opens
the next task. So threads wait for work, never for each other: one that is late or asleep holds up
nothing but a part that it has already claimed.
"""

import enum

from tatamu.backends.cpu.dsl import Builder, Int, Variable, Word, choose
from tatamu.backends.cpu.jit import Function

SPINS_BEFORE_YIELDING = 200
IDLE_SPINS = 2000  # about a millisecond: a helper stays at hand from one step to the next


class Task(enum.IntEnum):
    """The columns of a job's table. A row of zeros ends it."""

    CODE, ADDRESSES, SLOTS, BATCH, ITEMS, PARTS = range(6)


class Board(enum.IntEnum):
    """The words that a team shares. Busy ones have a cache line each. The counts never go back."""

    OFFERED = 0
    TASK = 1  # the address of the open task's row, or 0 between jobs
    FIRST_TICKET = 2  # of the open task
    YIELD = 3  # the system's function for letting another thread run
    CLAIMED = 16
    DONE = 32
    WORDS = 48


def serve(k: Builder, board: Word, job: Int) -> None:
    """The caller passes a job's address and returns when it is done; helpers pass 0."""
    offered, task, claimed = (board + word for word in (Board.OFFERED, Board.TASK, Board.CLAIMED))
    waited = Variable(k.integer(0))

    def open_task(row: Int, first_ticket: Int) -> None:
        parts = (Word.at(row) + Task.PARTS).read()
        (board + Board.FIRST_TICKET).write(first_ticket)
        task.write(choose(parts > 0, row, 0))
        with k.when(parts > 0):
            offered.write(first_ticket + parts)

    def do_part(ticket: Int) -> None:
        # The job cannot end before this ticket is done, so its table is safe to read.
        address, first_ticket = task.read(), (board + Board.FIRST_TICKET).read()
        row = Word.at(address)
        items, parts = (row + Task.ITEMS).read(), (row + Task.PARTS).read()
        start, stop = (k.integer(items * (ticket - first_ticket + i)) // parts for i in (0, 1))
        tables = (row + Task.ADDRESSES).follow(), (row + Task.SLOTS).follow()
        (row + Task.CODE).call(*tables, (row + Task.BATCH).read(), start, stop)
        done = (board + Board.DONE).increment() + 1
        with k.when(done == first_ticket + parts):
            open_task(address + 8 * len(Task), done)

    with k.flushing_subnormals():
        with k.when(job > 0):
            open_task(job, (board + Board.DONE).read())
        with k.repeat_while(lambda: (task.read() > 0) | (job == 0) & (waited.value < IDLE_SPINS)):
            ticket = claimed.read()
            waited.value += 1
            with k.when(ticket < offered.read()), k.when(claimed.replace(ticket, ticket + 1)):
                do_part(ticket)
                waited.value = k.integer(0)
            with k.when(waited.value > 0):
                k.relax()
            with k.when(waited.value > SPINS_BEFORE_YIELDING):
                (board + Board.YIELD).call()


SERVE = Function("serve", (Word, Int), serve)
