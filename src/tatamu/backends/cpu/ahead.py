"""Python work on a second thread, beside a caller that is mostly in native code.

`concurrent.futures` would refuse once the main thread has ended, while others may still compile.
"""

import itertools
import queue
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

TURN = 5e-5  # seconds. By default, the caller would wait 5 ms for the GIL after each native call.


@contextmanager
def ahead(texts: Iterable[str]) -> Iterator[Callable[[], str]]:
    """Gives a function that takes the next of `texts`, which are made in the meantime."""
    ready, is_over = queue.SimpleQueue[str | Exception](), threading.Event()

    def make() -> None:
        try:
            for text in itertools.takewhile(lambda _: not is_over.is_set(), texts):
                ready.put(text)
        except Exception as error:
            ready.put(error)

    def take() -> str:
        if isinstance(text := ready.get(), Exception):
            raise text
        return text

    usual = sys.getswitchinterval()
    sys.setswitchinterval(min(usual, TURN))
    try:
        threading.Thread(target=make, daemon=True).start()
        yield take
    finally:
        is_over.set()
        if usual > TURN:  # otherwise, whoever shortened it puts it back
            sys.setswitchinterval(usual)
