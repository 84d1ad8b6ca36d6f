"""Shapes as values in an ONNX graph, with marks on the sides that may change."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, TypeAlias

import numpy as np

from tatamu.errors import ShapeError
from tatamu.graph import BATCH, Array, Graph, Shape
from tatamu.nn import Tensor
from tatamu.nn.tracing import note_size_read

Setting: TypeAlias = Annotated[Any, "known while tracing"]

# In a shape, the open batch size is this number. A side that follows the image's size has SIZED
# added, so that only its use, and not every look at a shape, ties the graph to that size.
OPEN, SIZED = 2**61 + 1, 2**60


@dataclass(frozen=True)
class Batch:
    """An exporter that saw one batch size writes it into shapes, where the batch was meant."""

    traced: int | None  # OPEN, or the number that this trace is for
    example: int | None  # as the file declares it

    def leads(self, x: Any, sides: Sequence[int]) -> bool:
        """Whether x and that shape both begin with the batch."""
        if not sides or sides[0] not in (OPEN, self.example) or sides_of(x)[:1] != (self.traced,):
            return False
        # A weight's first side may equal the batch size by chance.
        return self.traced == OPEN or (
            isinstance(x, Tensor) and any(n.op == "input" for n in Graph((), (x.node,)).nodes)
        )


def sides_of(x: Any) -> Shape:
    return tuple(
        OPEN if n == BATCH else n for n in (x.node.shape if isinstance(x, Tensor) else x.shape)
    )


def shape_array(x: Any, start: int = 0, end: int | None = None) -> Array:
    """What ONNX's Shape gives, with the marks."""
    first_sized = 2 if x.ndim > 2 else 1
    is_sized = isinstance(x, Tensor) and np.arange(x.ndim) >= first_sized
    sides = np.array(sides_of(x), np.int64)
    return np.where(is_sized & (sides != OPEN), sides + SIZED, sides)[start:end]


def unmarked(array: Array, may_be_open: bool = False) -> Array:
    """The plain numbers, for a reader that depends on them."""
    if array.dtype != np.int64:
        return array
    if not may_be_open and (array == OPEN).any():
        raise ShapeError("needs to know the batch size.")
    if (is_sized := (array >= SIZED) & (array < SIZED + 2**31)).any():
        note_size_read()
    return np.asarray(array - SIZED * is_sized)


def integers(setting: Any, may_be_open: bool = False) -> list[int]:
    return unmarked(np.asarray(setting, np.int64), may_be_open).ravel().tolist()
