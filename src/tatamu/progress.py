"""Progress bars and remarks, all on stderr."""

import functools
import logging
import sys
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Reporter:
    is_on: bool = True
    warns: bool = True

    @classmethod
    def on_rank(cls, rank: int, is_on: bool) -> "Reporter":
        """All ranks have the same to say, so the first speaks for them."""
        return cls(is_on and not rank, warns=not rank)

    def say(self, line: str) -> None:
        if self.is_on:
            print(printable(line), file=sys.stderr)

    def warn(self, line: str) -> None:
        """Even when it is off: for what the user must not miss."""
        if self.warns:
            logging.getLogger("tatamu").warning(printable(line))

    @contextmanager
    def bar(self, title: str) -> Iterator[Callable[[int, int], None]]:
        """Gives `show(done, total)`. The bar appears on a terminal, and is gone afterwards."""
        if not (self.is_on and sys.stderr.isatty()):
            yield lambda done, total: None
            return
        from rich import progress

        columns = (
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            progress.TimeRemainingColumn(),
        )
        with progress.Progress(
            *columns, console=_console(), transient=True, redirect_stdout=False
        ) as bars:
            task = bars.add_task(printable(title), total=None)
            yield lambda done, total: bars.update(task, completed=done, total=total or None)


@functools.cache
def _console() -> Any:
    """One for all bars, so that one may appear within another."""
    from rich.console import Console

    return Console(stderr=True)


SILENT = Reporter(is_on=False)


def printable(text: str) -> str:
    """With control characters spelt out, so that a file or class name cannot steer a terminal."""
    unsafe = ("Cc", "Cs", "Zl", "Zp")
    return "".join(ascii(c)[1:-1] if unicodedata.category(c) in unsafe else c for c in text)
