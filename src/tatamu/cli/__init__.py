"""The `tatamu` command: arguments and printing, nothing else."""

import io
import logging
import os
import sys

from tatamu.cli.commands import app
from tatamu.cli.printing import complain
from tatamu.cluster import world
from tatamu.errors import TatamuError


class _OnlyOnce(logging.Filter):
    """A command may read its data twice, and would name each bad file again."""

    def __init__(self) -> None:
        self._said: set[str] = set()

    def filter(self, record: logging.LogRecord) -> bool:
        is_new = record.msg not in self._said
        self._said.add(record.msg)
        return is_new


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name that the locale lacks must not end a run
        sys.stdout.reconfigure(errors="backslashreplace")
    logging.getLogger("tatamu").addFilter(_OnlyOnce())
    try:
        if world().rank:  # the first speaks for all
            sys.stdout = sys.stderr = open(os.devnull, "w", errors="ignore")  # noqa: PTH123, SIM115
        with world().failing_together():
            app(prog_name="tatamu")
    except (TatamuError, OSError) as error:
        complain(error)
        sys.exit(1)
    except MemoryError:
        complain("There is not enough memory. Use a smaller batch or less data.")
        sys.exit(1)
