"""Checking labels before a run. Inside one, a label out of range would just match no class."""

import operator
from collections.abc import Callable, Sequence

import numpy as np

from tatamu.backends.reference import ReferenceProgram
from tatamu.errors import DataError
from tatamu.graph import Array, Graph, Node
from tatamu.passes.lowering import lower


def label_check(graph: Graph) -> Callable[[Sequence[Array]], None]:
    """A check of a layer graph's inputs, for each cross-entropy that takes class numbers."""
    checks = []
    for loss in graph.nodes:
        if loss.op == "cross_entropy" and len(loss.inputs[1].shape) == 1:
            logits, labels = loss.inputs[:2]
            checks.append((_finder(graph, labels), logits.shape[1]))

    def check(inputs: Sequence[Array]) -> None:
        for find, classes in checks:
            if (labels := find(inputs)) is not None:
                check_labels(np.asarray(labels), classes)

    return check


def _finder(graph: Graph, labels: Node) -> Callable[[Sequence[Array]], Array | None]:
    if labels in graph.inputs:
        return operator.itemgetter(graph.inputs.index(labels))
    # The loss reshapes or shifts its labels first, or holds them as a constant.
    part = lower(Graph(graph.inputs, (labels,)))
    return lambda inputs: None if part.weights else ReferenceProgram(part).run(inputs)[0]


def check_labels(labels: Array, classes: int) -> None:
    is_valid = (labels >= 0) & (labels < classes)
    if labels.dtype.kind == "f":
        is_valid &= labels == labels.round()
    if not is_valid.all():
        row = int(is_valid.argmin())
        raise DataError(
            f"cross_entropy got the label {labels[row]:g} in row {row}, but the network scores"
            f" {classes} classes. Number them 0 to {classes - 1}, or give the network more outputs."
        )
