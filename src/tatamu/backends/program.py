"""What every back end makes of a lowered graph."""

from collections.abc import Callable, Sequence
from typing import Protocol, TypeAlias

from tatamu.errors import ShapeError
from tatamu.graph import BATCH, Array, Graph

# Called at each `pause` node with its name and value, which it may change in place.
OnPause: TypeAlias = Callable[[str, Array], None]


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
    return batch
