"""The NumPy back end: slow, in float64, and the definition of what every operator means."""

from collections.abc import Sequence

import numpy as np

from tatamu.backends.pauses import OnPause, pauses
from tatamu.backends.program import batch_size
from tatamu.graph import Array, Graph, Node, at_batch
from tatamu.ops import primitive


class ReferenceProgram:
    def __init__(self, graph: Graph) -> None:
        self.graph, self._pauses = graph, pauses(graph.nodes)
        self.weights: dict[str, Array] = {}

    def write(self, name: str, value: Array) -> None:
        self.weights[name] = np.array(value, np.float64)

    def read(self, name: str) -> Array:
        return self.weights[name].copy()

    def run(self, inputs: Sequence[Array], on_pause: OnPause | None = None) -> list[Array]:
        graph, batch = self.graph, batch_size(self.graph, inputs)
        results = {*graph.outputs, *graph.updates.values()}
        values = {n: np.asarray(x, np.float64) for n, x in zip(graph.inputs, inputs, strict=True)}
        values |= {node: self.weights[name] for name, node in graph.weights.items()}
        values |= {node: node.attrs["value"] for node in graph.nodes if node.op == "constant"}

        for node in graph.nodes:
            if node in values:
                continue
            attrs = dict(node.attrs)
            if "shape" in attrs:
                attrs["shape"] = at_batch(attrs["shape"], batch)
            with np.errstate(all="ignore"):  # inf and NaN are values like any other
                result = primitive(node).reference(*(values[x] for x in node.inputs), **attrs)
            values[node] = np.asarray(result, np.float64)
            if on_pause and node.op == "pause" and node is self._pauses[attrs["name"]][-1]:
                self._pause(attrs["name"], values, on_pause)
            for source in set(node.inputs) - results:
                if graph.readers[source][-1] is node:
                    del values[source]

        for weight, value in graph.updates.items():
            self.write(weight.attrs["name"], values[value])
        return [values[node].copy() for node in graph.outputs]

    def _pause(self, name: str, values: dict[Node, Array], on_pause: OnPause) -> None:
        flat = np.concatenate([values[node].ravel() for node in self._pauses[name]])
        if wait := on_pause(name, flat):
            wait()
        for node in self._pauses[name]:
            own, flat = np.split(flat, [values[node].size])
            values[node] = own.reshape(values[node].shape)
