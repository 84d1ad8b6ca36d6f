"""Results on stdout, complaints on stderr. Names from the user's files always stay plain text."""

import codecs
import csv
import itertools
import json
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from tatamu.api import Prediction
from tatamu.api.quantising import Figures
from tatamu.errors import TatamuError
from tatamu.explain.profile import KernelTime
from tatamu.explain.summary import Row
from tatamu.files import save, saving
from tatamu.graph import Shape
from tatamu.progress import printable
from tatamu.training.metrics import Evaluation

LARGEST_CONFUSION_TABLE = 20  # classes
HEAT = ".grad-cam.png"


def line(text: str) -> None:
    print(printable(text))


def complain(error: object) -> None:
    print("Error:", printable(str(error)), file=sys.stderr)


def table(rows: Iterable[Sequence[str]], text_columns: int = 1) -> None:
    """The first row is the header. Columns after the first `text_columns` hold numbers."""
    from rich.cells import cell_len

    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        gaps = (" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True))
        padded = (
            c + g if i < text_columns else g + c
            for i, (c, g) in enumerate(zip(row, gaps, strict=True))
        )
        print("  ".join(padded).rstrip())


def evaluation(result: Evaluation, as_json: bool) -> None:
    if as_json:
        print(json.dumps(result.as_dict()))
        return
    low, high = map(_percent, result.interval)
    line(
        f"Accuracy {result.accuracy:.2%} on {result.count:,} images (95% interval {low} to {high})"
    )
    print()
    figures = [
        [each.name, f"{each.count:,}", _percent(each.precision), _percent(each.recall)]
        for each in result.per_class
    ]
    table([["Class", "Images", "Precision", "Recall"], *figures])
    if len(result.classes) <= LARGEST_CONFUSION_TABLE:
        print("\nEach row is a true class, and each column is the answer given.")
        rows = zip(result.classes, result.confusion, strict=True)
        table([["", *result.classes], *([name, *map(str, counts)] for name, counts in rows)])


def before_and_after(before: Figures, after: Figures) -> None:
    rows = [
        [
            name,
            "-" if each.accuracy is None else f"{each.accuracy:.2%}",
            f"{each.agreement:.2%}",
            f"{each.file_bytes / 1e6:.2f}",
            f"{each.seconds * 1e3:.3g}",
        ]
        for name, each in (("float32", before), ("int8", after))
    ]
    table([[f"{after.count:,} images", "Accuracy", "Same answer", "MB", "ms an image"], *rows])
    if (before.accuracy or 0) - (after.accuracy or 0) > 0.01:
        line("That loses more than one point of accuracy. --precision bfloat16 loses less.")


def _percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


def prediction(result: Prediction, as_json: bool) -> None:
    if not as_json:
        ranked = ", ".join(f"{label} ({p:.1%})" for label, p in result.top)
        line(f"{result.path}: {'' if result.is_sure else 'unsure, perhaps '}{ranked}")
        return
    fields = {"path": result.path, "label": result.label, "probability": result.probability}
    if not result.is_sure:
        fields["best_guess"] = result.top[0][0]
    top = [{"label": label, "probability": probability} for label, probability in result.top]
    print(json.dumps(fields | {"top": top} if len(top) > 1 else fields))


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


def summary(rows: Sequence[Row], input_shape: Shape, parameters: int) -> None:
    def sides(shape: Shape | None) -> str:
        return "x".join(map(str, shape or ()))

    def count(number: int) -> str:
        return f"{number:,}" if number else ""

    layers = [
        [
            r.path,
            r.op,
            sides(r.shape),
            count(r.parameters),
            count(r.multiply_adds),
            sides(r.receptive_field),
        ]
        for r in rows
    ]
    table(
        [
            ["Layer", "Operator", "Output", "Parameters", "Multiply-adds", "Receptive field"],
            ["input", "", sides(input_shape), "", "", ""],
            *layers,
            ["Total", "", "", count(parameters), count(sum(r.multiply_adds for r in rows)), ""],
        ],
        text_columns=2,
    )


def profile(kernels: Sequence[KernelTime]) -> None:
    total = sum(kernel.seconds for kernel in kernels)
    rows = [
        [
            ", ".join(k.layers),
            k.algorithm,
            f"{k.seconds * 1e3:.3f}",
            _percent(k.seconds / total),
            _percent(k.share_of_peak),
        ]
        for k in kernels
    ]
    header = ["Layers", "Algorithm", "ms", "Of the time", "Of peak"]
    table([header, *rows, ["Total", "", f"{total * 1e3:.3f}", "", ""]], text_columns=2)
