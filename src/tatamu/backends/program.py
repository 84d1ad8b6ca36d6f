"""What every back end makes of a lowered graph."""

from collections.abc import Callable, Iterable, Sequence
from typing import Protocol, TypeAlias

from tatamu.errors import ShapeError
from tatamu.graph import BATCH, Array, Graph, Node

# Called once the `pause` nodes of one name are complete, with that name and one flat array of their
# values, which it may change in place. If it gives a function, it may go on changing them in the
# background: the back end calls that function before it reads them. Unless the nodes are
# `in_order`, the values may lie in any order and among zeros, but in the same way on every machine.
OnPause: TypeAlias = Callable[[str, Array], Callable[[], object] | None]


class Program(Protocol):
    """A graph that is ready to run, with its own copy of the weights. One caller at a time."""

    def write(self, name: str, value: Array) -> None:
        """Set a weight. Each must be set before the first run."""

    def read(self, name: str) -> Array:
        """A copy of a weight, as the last run left it."""

    def run(self, inputs: Sequence[Array], on_pause: OnPause | None = None) -> list[Array]: ...


def pauses(nodes: Iterable[Node]) -> dict[str, list[Node]]:
    found: dict[str, list[Node]] = {}
    for node in nodes:
        if node.op == "pause":
            found.setdefault(node.attrs["name"], []).append(node)
    return found


def batch_size(graph: Graph, inputs: Sequence[Array]) -> int:
    """The value of the open batch side. Raises unless `inputs` are exactly what `graph` takes."""
    pairs = list(zip(graph.inputs, inputs, strict=True))
    batch = next((len(array) for node, array in pairs if node.shape[:1] == (BATCH,)), 1)
    for node, array in pairs:
        expected = (batch, *node.shape[1:]) if node.shape[:1] == (BATCH,) else node.shape
        if array.shape != expected:
            raise ShapeError(f"Expected an input of shape {expected} but got {array.shape}.")
    return batch
