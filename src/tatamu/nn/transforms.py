"""`compile`, `compile_step` and `grad`."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

from tatamu.backends import Engine
from tatamu.cluster import ALONE, world
from tatamu.errors import SettingError
from tatamu.graph import Graph, Node
from tatamu.nn import functional as F
from tatamu.nn.executable import Executable, as_numbers
from tatamu.nn.labels import label_check
from tatamu.nn.module import Inference, Module, trace_of
from tatamu.nn.optimizers import Optimizer
from tatamu.nn.specialise import record
from tatamu.nn.step import Loss, OnGradient, Step, noise_key, one_number, trace_loss, training_graph
from tatamu.nn.tracing import Trace
from tatamu.ops import constant
from tatamu.ops.movement import stretch
from tatamu.passes.autodiff import backward
from tatamu.passes.lowering import lower


def compile(
    net: Module, precision: str = "float32", threads: int | None = None, device: str = "cpu"
) -> Inference:
    """The network's forward pass, with a snapshot of its weights as they are now."""
    return Inference(copy.deepcopy(_module(net)), Engine(device, precision, threads))


def compile_step(
    net: Module,
    optimizer: Optimizer,
    loss: Loss = F.cross_entropy,
    precision: str = "float32",
    threads: int | None = None,
    device: str = "cpu",
    *,
    seed: int = 0,
    on_gradient: OnGradient | None = None,
    together: bool = False,
) -> Step:
    """A function that trains `net` on one batch, to lower `loss(net(x), labels)`.

    `seed` drives dropout. With `on_gradient(name, array)`, the step runs in segments: it stops
    whenever a parameter's gradient is complete, and the update uses what is left in the array.

    With `together`, under mpiexec, each rank passes its own part of every batch. All start from
    rank 0's weights, and get the loss and the update of the whole batch.
    """
    if not isinstance(optimizer, Optimizer):
        raise SettingError(f"Expected an optimiser such as optim.SGD(lr=0.1), not {optimizer!r}.")
    engine, cluster = Engine(device, precision, threads), world() if together else ALONE
    return Step(_module(net), optimizer, loss, engine, seed, on_gradient, cluster)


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

    def gradient(*inputs: Any) -> Any:
        arrays = [as_numbers(value) for value in inputs]
        shapes = [array.shape for array in arrays]
        if isinstance(function, Module) and len(arrays) > 1:
            traced = trace_loss(function, loss, 1, shapes)
        else:
            trace = trace_of(wrt) if isinstance(wrt, Module) else Trace()
            traced = one_number(record(function, shapes, trace))
        label_check(traced.graph)(arrays)

        graph = training_graph(traced) if training else lower(traced.graph)
        leaves = _leaves(graph, len(arrays), wrt, traced.trace)
        found = dict(backward(graph.outputs[0], leaves.values()))
        arrays += [noise_key(seed, 0)] if training else []
        zero = constant(0)
        outputs = tuple(found.get(x) or stretch(zero, shape=x.shape) for x in leaves.values())
        batch = next((shape[0] for shape in shapes if shape), 1)
        results = Executable(Graph(graph.inputs, outputs), traced.trace.weights, engine, batch)(
            arrays
        )
        if isinstance(wrt, Module):
            return dict(zip(leaves, results, strict=True))
        return results[0] if isinstance(wrt, int) else tuple(results)

    return gradient


def _leaves(
    graph: Graph, arguments: int, wrt: int | Sequence[int] | Module, trace: Trace
) -> dict[Any, Node]:
    if isinstance(wrt, Module):
        used = {trace.weights[name]: node for name, node in graph.weights.items()}
        free = {name: p for name, p in wrt.named_parameters() if not p.frozen}
        if not free:
            raise SettingError(f"{wrt} has no parameters that are not frozen.")
        return {name: used.get(p) or Node("parameter", (), p.shape) for name, p in free.items()}
    positions = [wrt] if isinstance(wrt, int) else wrt
    if not positions or not all(0 <= position < arguments for position in positions):
        raise SettingError(f"wrt={wrt} does not name any of the {arguments} arguments.")
    return dict(enumerate(graph.inputs[position] for position in positions))


def _module(net: object) -> Module:
    if not isinstance(net, Module):
        raise SettingError(f"Expected a tatamu.nn.Module, not {type(net).__name__}.")
    return net
