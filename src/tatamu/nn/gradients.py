"""`grad`: a function's gradient, as a function."""

import functools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

from tatamu.backends import Engine
from tatamu.errors import SettingError
from tatamu.graph import Array, Graph, Node
from tatamu.nn import functional as F
from tatamu.nn.executable import Executable, as_numbers
from tatamu.nn.labels import label_check
from tatamu.nn.module import Module, trace_of
from tatamu.nn.specialise import KEPT_PROGRAMS, Traced, record
from tatamu.nn.step import Loss, noise_key, one_number, trace_loss, training_graph
from tatamu.nn.tracing import Trace
from tatamu.ops import constant
from tatamu.ops.movement import stretch
from tatamu.passes.autodiff import backward
from tatamu.passes.lowering import lower


def grad(
    function: Callable[..., Any],
    wrt: int | Sequence[int] | Module | None = None,
    *,
    loss: Loss = F.cross_entropy,
    training: bool = True,
    seed: int = 0,
    precision: str = "float32",
    threads: int | None = None,
    device: str = "cpu",
) -> Callable[..., Any]:
    """The gradient of a function that gives one number, as a function of the same arrays.

    `wrt` is an argument's position (by default 0), several positions, or a module, whose gradients
    come by name. `grad(net)(x, labels)` is that of `loss(net(x), labels)`, by default for `net`.
    Dropout and BatchNorm act as in a step, unless `training` is False. No weight ever changes.
    """
    engine = Engine(device, precision, threads)
    if wrt is None:
        wrt = function if isinstance(function, Module) else 0

    @functools.lru_cache(KEPT_PROGRAMS)
    def compiled(recording: _Recording) -> Callable[[list[Array]], Any]:
        traced = recording.traced
        graph = training_graph(traced) if training else lower(traced.graph)
        leaves = _leaves(graph, len(traced.graph.inputs), wrt, traced.trace)
        found, zero = dict(backward(graph.outputs[0], leaves.values())), constant(0)
        outputs = tuple(found.get(x) or stretch(zero, shape=x.shape) for x in leaves.values())
        batch = next((x.shape[0] for x in traced.graph.inputs if x.shape), 1)
        executable = Executable(Graph(graph.inputs, outputs), traced.trace.weights, engine, batch)
        check, key = label_check(traced.graph), [noise_key(seed, 0)] if training else []

        def run(arrays: list[Array]) -> Any:
            check(arrays)
            results = executable(arrays + key)
            if isinstance(wrt, Module):
                return dict(zip(leaves, results, strict=True))
            return results[0] if isinstance(wrt, int) else tuple(results)

        return run

    def gradient(*inputs: Any) -> Any:
        """It traces at every call, since the arrays that a function refers to may have changed."""
        arrays = [as_numbers(value) for value in inputs]
        shapes = [array.shape for array in arrays]
        if isinstance(function, Module) and len(arrays) > 1:
            traced = trace_loss(function, loss, 1, shapes)
        else:
            trace = trace_of(wrt) if isinstance(wrt, Module) else Trace()
            traced = one_number(record(function, shapes, trace))
        weights = (*traced.trace.names.items(), *((w, n) for n, w in traced.trace.weights.items()))
        content = traced.graph.content(), tuple((w, name, w.frozen) for w, name in weights)
        return compiled(_Recording(content, traced))(arrays)

    return gradient


@dataclass(frozen=True)
class _Recording:
    content: Hashable
    traced: Traced = field(compare=False)


def _leaves(
    graph: Graph, arguments: int, wrt: int | Sequence[int] | Module, trace: Trace
) -> dict[Any, Node]:
    if isinstance(wrt, Module):
        used = {trace.weights[name]: node for name, node in graph.weights.items()}
        free = {name: p for name, p in wrt.named_parameters() if not p.frozen}
        if not free:
            raise SettingError(f"{type(wrt).__name__} has no parameters that are not frozen.")
        return {name: used.get(p) or Node("parameter", (), p.shape) for name, p in free.items()}
    positions = [wrt] if isinstance(wrt, int) else wrt
    if not positions or not all(0 <= position < arguments for position in positions):
        raise SettingError(f"wrt={wrt} does not name any of the {arguments} arguments.")
    return dict(enumerate(graph.inputs[position] for position in positions))
