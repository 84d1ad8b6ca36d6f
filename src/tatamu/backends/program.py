"""What every back end makes of a lowered graph."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from tatamu.backends.pauses import OnPause
from tatamu.errors import DataError, ShapeError
from tatamu.graph import BATCH, Array, Graph, Shape
from tatamu.passes.batching import images_are_independent


@dataclass(frozen=True)
class GpuArray:
    """float32 in C order, in a GPU's memory. As a program's input, it stands for a NumPy array."""

    address: int
    shape: Shape
    owner: object  # keeps the memory alive

    @classmethod
    def of(cls, array: Any) -> "GpuArray":
        """From any library that has the CUDA Array Interface."""
        facts = array.__cuda_array_interface__
        shape = tuple(facts["shape"])
        packed = tuple(4 * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
        strides = zip(shape, facts.get("strides") or packed, packed, strict=True)
        if facts["typestr"] != "<f4" or any(side > 1 and a != b for side, a, b in strides):
            raise DataError("An array on a GPU must be float32 and contiguous. Labels are NumPy's.")
        if facts.get("stream") not in (None, 1):
            raise DataError("An array on a GPU must have been made on CUDA's default stream.")
        return cls(facts["data"][0], shape, array)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, *_: Any, **__: Any) -> Array:
        raise DataError('This array is on a GPU. That suits only a network on device="cuda".')


class Program(Protocol):
    """A graph that is ready to run, with its own copy of the weights. One caller at a time."""

    def write(self, name: str, value: Array) -> None:
        """Set a weight. Each must be set before the first run."""

    def read(self, name: str) -> Array:
        """A copy of a weight, as the last run left it."""

    def run(self, inputs: Sequence[Array], on_pause: OnPause | None = None) -> list[Array]: ...


def batch_size(graph: Graph, inputs: Sequence[Array]) -> int:
    """The value of the open batch side. Raises unless `inputs` are exactly what `graph` takes."""
    pairs = list(zip(graph.inputs, inputs, strict=True))
    batch = next((len(array) for node, array in pairs if node.shape[:1] == (BATCH,)), 1)
    for node, array in pairs:
        expected = (batch, *node.shape[1:]) if node.shape[:1] == (BATCH,) else node.shape
        if array.shape != expected:
            raise ShapeError(f"Expected an input of shape {expected} but got {array.shape}.")
    if not batch and not images_are_independent(graph):
        raise ShapeError("This combines the images of a batch, so it needs at least one.")
    return batch
