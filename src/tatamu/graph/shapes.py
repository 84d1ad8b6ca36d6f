"""Shapes, in which the batch size may be left open."""

import math
from typing import Any, TypeAlias, TypeVar

from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Shape: TypeAlias = tuple[int, ...]
Size = TypeVar("Size")

# A side whose length is known only at run time. Being -1, it survives products:
# the shape (BATCH, 3, 4) has -12 elements, which reads "12 for each image".
BATCH = -1


def at_batch(shape: Shape, batch: Size) -> tuple[int | Size, ...]:
    return tuple(batch if side == BATCH else side for side in shape)


def size_of(shape: Shape) -> int:
    """The number of elements: in all, or for each image where the batch is open."""
    return abs(math.prod(shape))


def show(shape: Shape) -> str:
    return f"({', '.join(map(str, at_batch(shape, 'N')))})"
