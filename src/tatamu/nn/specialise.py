"""One Python function, traced and compiled for each shape that it is called with."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from tatamu.backends import typical_batch
from tatamu.errors import TatamuError
from tatamu.graph import BATCH, Array, Graph, Node, Shape
from tatamu.nn.tensor import Arithmetic, Tensor, node_of
from tatamu.nn.tracing import Trace

KEPT_PROGRAMS = 4  # each has its own copy of the weights

Built = TypeVar("Built")


@dataclass(frozen=True)
class Traced:
    graph: Graph  # the layer graph
    trace: Trace
    gives_tuple: bool


def record(function: Callable[..., Any], shapes: Sequence[Shape], trace: Trace) -> Traced:
    inputs = tuple(Node("input", (), shape) for shape in shapes)
    with trace.recording():
        result = function(*map(Tensor, inputs))
    results = result if isinstance(result, tuple | list) else [result]
    if not results or not all(isinstance(each, Arithmetic) for each in results):
        raise TatamuError(
            f"Expected a tensor or a tuple of them as the result, but got {result!r}."
        )
    outputs = tuple(node_of(each, trace) for each in results)
    return Traced(Graph(inputs, outputs), trace, results is result)


class Specialiser(Generic[Built]):
    """Keeps the last few programs. One serves a whole class of batch sizes wherever it can."""

    def __init__(
        self, trace: Callable[[Sequence[Shape]], Traced], build: Callable[[Traced, int], Built]
    ) -> None:
        self._trace, self._build = trace, build
        self._built: OrderedDict[Hashable, Built] = OrderedDict()
        self._lock = threading.Lock()
        self._last: tuple[list[Shape], Built | None] = [], None

    def for_inputs(self, arrays: Sequence[Array]) -> Built:
        exact, (last_shapes, last) = [array.shape for array in arrays], self._last
        if last is None or exact != last_shapes:
            last = self._find(tuple(exact))
            self._last = exact, last
        return last

    def _find(self, exact: tuple[Shape, ...]) -> Built:
        batch = next((shape[0] for shape in exact if shape), 1)
        opened = tuple((BATCH, *shape[1:]) if shape[:1] == (batch,) else shape for shape in exact)
        opened, typical = exact if batch == 1 else opened, typical_batch(batch)
        with self._lock:
            for key in (typical, opened), exact:
                if key in self._built:
                    self._built.move_to_end(key)
                    return self._built[key]

            # If this fails, either the code needs the real batch size or the second try will
            # fail as well, with the real shapes in its message.
            traced, key = None, (typical, opened)
            with suppress(Exception):
                traced = self._trace(opened)
            if traced is None:
                traced, key = self._trace(exact), exact
            built = self._built[key] = self._build(traced, batch)
            if len(self._built) > KEPT_PROGRAMS:
                self._built.popitem(last=False)
            return built
