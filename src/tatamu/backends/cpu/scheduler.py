"""The native loop that every thread runs.

A job is a table of tasks, and a task is a kernel whose items are cut into parts. Only one task is
open at a time, and whoever finishes it opens the next.

Each thread has a queue, and gets the same stretch of every task in it, so it mostly reads what is
still in its own cache. When its queue is empty, it takes parts from the far end of the others'. So
threads wait for work, never for each other: a late one holds up only a part that it has claimed.
"""

import enum

from tatamu.backends.cpu.dsl import Builder, Index, Int, Variable, Word, ceil_div, choose
from tatamu.backends.cpu.jit import Function

SPINS_BEFORE_YIELDING = 1000
IDLE_SPINS = 4000  # about a millisecond: a helper stays at hand from one step to the next
QUEUE = 2**32  # a queue is one word: first part + QUEUE * (last part + 1)


class Task(enum.IntEnum):
    """The columns of a job's table. A row of zeros ends it."""

    CODE, ADDRESSES, SLOTS, BATCH, ITEMS, PARTS = range(6)


class Board(enum.IntEnum):
    """The words that a team shares. Those that change lie a cache line or more apart."""

    THREADS = 0
    YIELD = 1  # the system's function for letting another thread run
    TASK = 16  # the address of the open task's row, or 0 between jobs
    PARTS_LEFT = 32
    QUEUES = 48


QUEUE_SPACING = 16


class Worker:
    def __init__(self, k: Builder, board: Word, number: Int) -> None:
        self.k, self.board, self.number = k, board, number
        self.threads = (board + Board.THREADS).read()

    def queue(self, thread: Index) -> Word:
        return self.board + Board.QUEUES + thread * QUEUE_SPACING

    def do(self, task: Word, part: Index) -> None:
        items, parts = (task + Task.ITEMS).read(), (task + Task.PARTS).read()
        start, stop = (self.k.integer(items * (part + i)) // parts for i in (0, 1))
        tables = (task + Task.ADDRESSES).follow(), (task + Task.SLOTS).follow()
        (task + Task.CODE).call(*tables, (task + Task.BATCH).read(), self.number, start, stop)

    def open(self, address: Int) -> None:
        """Does the tasks of one part itself, and shares out the next larger one."""
        k, row = self.k, Variable(address)

        def parts() -> Int:
            return (Word.at(row.value) + Task.PARTS).read()

        with k.repeat_while(lambda: parts() == 1):
            self.do(Word.at(row.value), 0)
            row.value += 8 * len(Task)
        count = parts()
        (self.board + Board.PARTS_LEFT).write(count)
        (self.board + Board.TASK).write(choose(count > 0, row.value, 0))
        with k.when(count > 0):
            for thread in k.range(self.threads):
                first, end = (ceil_div(count * (thread + i), self.threads) for i in (0, 1))
                # All queues are empty by now. Once the last part is handed out, the others may
                # finish it and open the next task, whose parts a further write would wipe out.
                with k.when(first < end):
                    self.queue(thread).write(first + end * QUEUE)

    def work(self) -> Int:
        """Does parts until no queue has any, and says how many."""
        k, done = self.k, Variable(self.k.integer(0))
        for distance in k.range(self.threads):
            queue, is_own = self.queue((self.number + distance) % self.threads), distance == 0
            state = Variable(queue.read())
            with k.repeat_while(lambda: state.value % QUEUE < state.value // QUEUE):
                first, end = state.value % QUEUE, state.value // QUEUE
                with k.when(queue.replace(state.value, state.value + choose(is_own, 1, -QUEUE))):
                    # The job cannot end before this part is reported, so its table is safe to read.
                    self.do((self.board + Board.TASK).follow(), choose(is_own, first, end - 1))
                    done.value += 1
                state.value = queue.read()
        return done.value


def serve(k: Builder, board: Word, number: Int, job: Int) -> None:
    """The caller, number 0, passes a job's address and returns when it is done. Helpers pass 0."""
    worker, task, waited = Worker(k, board, number), board + Board.TASK, Variable(k.integer(0))
    with k.flushing_subnormals():
        with k.when(job > 0):
            task.write(job)
            worker.open(job)
        with k.repeat_while(lambda: (task.read() > 0) | (job == 0) & (waited.value < IDLE_SPINS)):
            done = worker.work()
            waited.value = choose(done == 0, waited.value + 1, 0)
            with k.when(done > 0), k.when((board + Board.PARTS_LEFT).add(-done) == done):
                worker.open(task.read() + 8 * len(Task))
            with k.when(waited.value > 0):
                k.relax()
            with k.when(waited.value > SPINS_BEFORE_YIELDING):
                (board + Board.YIELD).call()


SERVE = Function("serve", (Word, Int, Int), serve)
