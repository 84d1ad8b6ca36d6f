"""A network that came from a file, and has a layer graph in place of a `forward` method."""

from collections.abc import Mapping

from tatamu.errors import ShapeError
from tatamu.formats.named_parts import NamedParts
from tatamu.graph import BATCH, Graph, Node, show
from tatamu.nn.tensor import Operand, Result, Tensor, node_of
from tatamu.nn.tracing import current_trace
from tatamu.nn.weights import Weight
from tatamu.ops import OPS, constant


class GraphModule(NamedParts):
    def __init__(self, graph: Graph, weights: Mapping[str, Weight], fixed_size: bool) -> None:
        self._graph, self._fixed_size = graph, fixed_size
        for name, weight in weights.items():
            self.attach(name, weight)
        for node in graph.nodes:
            self.make_path(node.path)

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
            new[node] = node_of(self.weight_at(name), trace)
        for node in graph.nodes:
            if node.op == "constant":
                new[node] = constant(node.attrs["value"])
            elif node not in new:
                with trace.inside(self.part_at(node.path)):
                    new[node] = trace.apply(OPS[node.op], [new[x] for x in node.inputs], node.attrs)
        outputs = tuple(Tensor(new[node]) for node in graph.outputs)
        return outputs if len(outputs) > 1 else outputs[0]


def _check_sizes(inputs: Mapping[Node, Node]) -> None:
    for old, new in inputs.items():
        first = int(old.shape[:1] == (BATCH,))
        if old.shape[first:] != new.shape[first:]:
            raise ShapeError(
                f"This network takes only {show(old.shape)}, not {show(new.shape)}: the code that"
                " defined it read the image's size. Resize the images."
            )
