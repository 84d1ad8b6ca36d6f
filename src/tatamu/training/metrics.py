"""How good a classifier's answers are."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np

from tatamu.graph import Array


@dataclass(frozen=True)
class ClassFigures:
    name: str
    count: int
    precision: float | None  # of the images given this class, the share that are; None if none were
    recall: float | None  # of the images of this class, the share that were given it


@dataclass(frozen=True, eq=False)
class Evaluation:
    classes: tuple[str, ...]
    confusion: Array  # how many images of each class (row) were given each class (column)

    @classmethod
    def of(cls, classes: Sequence[str], labels: Array, answers: Array) -> Self:
        confusion = np.zeros((len(classes), len(classes)), np.int64)
        np.add.at(confusion, (labels, answers), 1)
        return cls(tuple(classes), confusion)

    @property
    def count(self) -> int:
        return int(self.confusion.sum())

    @property
    def accuracy(self) -> float:
        return int(self.confusion.trace()) / self.count

    @property
    def per_class(self) -> list[ClassFigures]:
        counts = self.confusion.diagonal(), self.confusion.sum(1), self.confusion.sum(0)
        return [
            ClassFigures(
                name, true, right / given if given else None, right / true if true else None
            )
            for name, right, true, given in zip(
                self.classes, *(c.tolist() for c in counts), strict=True
            )
        ]

    def as_dict(self) -> dict[str, Any]:
        return {
            "accuracy": self.accuracy,
            "count": self.count,
            "classes": list(self.classes),
            "per_class": [asdict(figures) for figures in self.per_class],
            "confusion": self.confusion.tolist(),
        }

    def __repr__(self) -> str:
        return f"Evaluation(accuracy={self.accuracy:.4f}, count={self.count})"
