"""One operator on arrays, at once."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tatamu.backends import Engine
from tatamu.graph import Array, Graph, Node, Shape
from tatamu.nn.executable import Executable, as_numbers
from tatamu.nn.labels import label_check
from tatamu.nn.tracing import Trace
from tatamu.ops import Op
from tatamu.passes.lowering import lower


def run_now(op: Op, operands: Sequence[Any], attrs: Mapping[str, Any]) -> Array:
    arrays = [as_numbers(operand) for operand in operands]
    return _compiled(op, tuple(array.shape for array in arrays), **attrs)(arrays)


@functools.lru_cache(maxsize=32, typed=True)
def _compiled(op: Op, shapes: tuple[Shape, ...], /, **attrs: Any) -> Callable[[list[Array]], Array]:
    inputs = tuple(Node("input", (), shape) for shape in shapes)
    graph = Graph(inputs, (Trace().apply(op, inputs, attrs),))
    check, executable = label_check(graph), Executable(lower(graph), {}, Engine(), batch=1)

    def run(arrays: list[Array]) -> Array:
        check(arrays)
        return executable(arrays)[0]

    return run
