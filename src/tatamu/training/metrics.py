"""How good a classifier's answers are."""

import math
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
    left_out: tuple[str, ...] = ()  # why some files were not scored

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
    def interval(self) -> tuple[float, float]:
        """Where the accuracy on more such images lies, with 95% confidence (Wilson, 1927)."""
        p, pull = self.accuracy, 1.959964**2 / self.count
        reach = math.sqrt(pull * p * (1 - p) + pull**2 / 4)
        low, high = ((p + pull / 2 + sign * reach) / (1 + pull) for sign in (-1, 1))
        return max(0.0, low), min(1.0, high)

    def in_words(self) -> str:
        low, high = self.interval
        return (
            f"{self.accuracy:.2%} on {self.count:,} images (95% interval {low:.1%} to {high:.1%})"
        )

    def confusions(self) -> list[tuple[str, str, int]]:
        """Each label with an answer that it was taken for, and how often. The commonest first."""
        cells = zip(*self.confusion.nonzero(), strict=True)
        wrong = [
            (self.classes[a], self.classes[b], int(self.confusion[a, b]))
            for a, b in cells
            if a != b
        ]
        return sorted(wrong, key=lambda confusion: -confusion[2])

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
            "interval": list(self.interval),
            "count": self.count,
            "classes": list(self.classes),
            "per_class": [asdict(figures) for figures in self.per_class],
            "confusion": self.confusion.tolist(),
            "left_out": list(self.left_out),
        }

    def __repr__(self) -> str:
        return f"Evaluation(accuracy={self.accuracy:.4f}, count={self.count})"
