"""Results on stdout, complaints on stderr. Names from the user's files always stay plain text."""

import json
import sys
from collections.abc import Iterable, Sequence

from tatamu.api import Prediction
from tatamu.api.quantising import Figures
from tatamu.explain.profile import KernelTime
from tatamu.explain.summary import Row
from tatamu.graph import Shape
from tatamu.progress import printable
from tatamu.training.metrics import Evaluation

LARGEST_CONFUSION_TABLE = 20  # classes
FEW = 2  # images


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
    line(f"Accuracy {result.in_words()}")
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
    if (lost := (before.accuracy or 0) - (after.accuracy or 0)) > 0.01:
        is_few = round(lost * after.count) <= FEW
        advice = (
            "On so few images, that may be chance."
            if is_few
            else "--precision bfloat16 loses less."
        )
        line(f"That loses more than one point of accuracy. {advice}")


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
