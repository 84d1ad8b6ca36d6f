"""A network that came from a file, and has a layer graph in place of a `forward` method."""

import functools
from collections.abc import Mapping

from tatamu.errors import ShapeError
from tatamu.graph import BATCH, Graph, Node, show
from tatamu.nn.module import Module
from tatamu.nn.tensor import Operand, Result, Tensor, node_of
from tatamu.nn.tracing import current_trace
from tatamu.nn.weights import Weight
from tatamu.ops import OPS, constant


class GraphModule(Module):
    """Its parts have the names that they had, so `net.layer1.freeze()` and `state_dict` work."""

    def __init__(self, graph: Graph, weights: Mapping[str, Weight], fixed_size: bool) -> None:
        self._graph, self._fixed_size = graph, fixed_size
        for node in graph.nodes:
            self._make(node.path)
        for name, weight in weights.items():
            path, _, attribute = name.rpartition(".")
            _attach(self._make(path), attribute, weight)

    def _make(self, path: str) -> Module:
        module: Module = self
        for name in path.split(".") if path else []:
            if not isinstance(vars(module).get(name), Module):
                _attach(module, name, Module())
            module = vars(module)[name]
        return module

    def _find(self, path: str) -> object:
        """By name and at each trace, so that a part may be replaced with one like it."""
        return functools.reduce(
            lambda part, name: getattr(part, name, None), filter(None, path.split(".")), self
        )

    def forward(self, *inputs: Operand) -> Result:
        trace, graph = current_trace(), self._graph
        if trace is None:
            return self(*inputs)
        if len(inputs) != len(graph.inputs):
            raise ShapeError(f"This network takes {len(graph.inputs)} inputs, not {len(inputs)}.")
        new = {old: node_of(x, trace) for old, x in zip(graph.inputs, inputs, strict=True)}
        if self._fixed_size:
            trace.reads_size = True
            _check_sizes(new)
        for name, node in graph.weights.items():
            if not isinstance(weight := self._find(name), Weight):
                raise ShapeError(f"This network needs the weight {name}, which has been removed.")
            new[node] = node_of(weight, trace)
        for node in graph.nodes:
            if node.op == "constant":
                new[node] = constant(node.attrs["value"])
            elif node not in new:
                with trace.inside(self._find(node.path)):
                    new[node] = trace.apply(OPS[node.op], [new[x] for x in node.inputs], node.attrs)
        outputs = tuple(Tensor(new[node]) for node in graph.outputs)
        return outputs if len(outputs) > 1 else outputs[0]


def _attach(module: Module, name: str, part: Module | Weight) -> None:
    if hasattr(module, name):
        raise ValueError(f"the name {name!r} is taken")
    setattr(module, name, part)


def _check_sizes(inputs: Mapping[Node, Node]) -> None:
    for old, new in inputs.items():
        first = int(old.shape[:1] == (BATCH,))
        if old.shape[first:] != new.shape[first:]:
            raise ShapeError(
                f"This network takes only {show(old.shape)}, not {show(new.shape)}: the code that"
                " defined it read the image's size. Resize the images."
            )
