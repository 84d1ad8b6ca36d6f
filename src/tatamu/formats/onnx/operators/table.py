"""The table that the other files here fill."""

import functools
import inspect
from collections.abc import Callable, Mapping

from tatamu.nn.tensor import Result

OPERATORS: dict[str, Callable[..., Result]] = {}


def onnx_operator(function: Callable[..., Result]) -> Callable[..., Result]:
    """Enters the function under its own name."""
    OPERATORS[function.__name__] = function
    return function


@functools.cache
def parameters_of(op_type: str) -> Mapping[str, inspect.Parameter]:
    return inspect.signature(OPERATORS[op_type]).parameters
