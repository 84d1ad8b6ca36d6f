"""The files that `predict` writes: a table of its answers, and Grad-CAM pictures."""

import codecs
import csv
import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from tatamu.api import Prediction
from tatamu.data.folders import HEAT
from tatamu.errors import TatamuError
from tatamu.files import save, saving


@contextmanager
def csv_rows(path: Path | None, with_guess: bool) -> Iterator[Callable[[Prediction], None]]:
    """Gives a function that adds a row. The file appears, whole, at the end."""
    if path is None:
        yield lambda result: None
        return
    with saving(path, TatamuError) as file:
        writer = csv.writer(codecs.getwriter("utf-8")(file, "backslashreplace"))

        def write(result: Prediction) -> None:
            cells = {"path": result.path or ""}
            for rank, (label, probability) in enumerate(result.top, start=1):
                ending = f"_{rank}" if rank > 1 else ""
                cells |= {f"label{ending}": label, f"probability{ending}": f"{probability:.6f}"}
            if with_guess:
                cells |= {"label": result.label, "best_guess": cells["label"]}
            if not file.tell():
                writer.writerow(cells)
            writer.writerow(map(_as_text, cells.values()))

        yield write


class HeatFiles:
    """Each is named after its picture, with a number if another picture had that name too."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._taken = folder, set[str]()

    def add(self, picture: str, content: bytes) -> None:
        stem = Path(picture).stem
        names = (stem if number == 1 else f"{stem}-{number}" for number in itertools.count(1))
        name = next(name for name in names if name.casefold() not in self._taken)
        self._taken.add(name.casefold())
        self._folder.mkdir(parents=True, exist_ok=True)
        save(self._folder / (name + HEAT), content, TatamuError)


def _as_text(cell: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    return "'" + cell if cell.lstrip().startswith(("=", "+", "-", "@")) else cell
