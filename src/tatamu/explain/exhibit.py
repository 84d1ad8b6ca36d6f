"""The part of each layer that goes into a page, and the program that computes it.

A large network has hundreds of megabytes of maps and weights. So each layer gets an allowance of
numbers, and shows as many of its first channels as that pays for. Large maps get a larger one.
"""

import numpy as np

from tatamu.backends import Engine
from tatamu.explain.anatomy import Anatomy, is_map
from tatamu.graph import Array, Graph, Node, size_of
from tatamu.ops.movement import reshape
from tatamu.ops.slicing import narrow

MOST_CHANNELS = 128  # of a map
LONGEST_VECTOR = 2**15
LEAST_ROWS = 5  # of a dense layer's weights


class Exhibit:
    def __init__(self, anatomy: Anatomy, engine: Engine, room: int) -> None:
        """`room` is for all layers' numbers together."""
        self.anatomy, self.allowance = anatomy, 4 * room
        while self._cost() > room and self.allowance > 1:
            self.allowance = int(self.allowance * 0.9)
        self.shown = self._shown()
        inputs = (x for layer in anatomy.layers for x in layer.inputs)
        self._worked_out = {x: None for x in inputs if x.inputs and x not in self.shown}
        scores = anatomy.scores or anatomy.layers[0]
        ends = (scores, *map(self._part, self.shown), *self._worked_out)
        self._program = anatomy.compiled(Graph(anatomy.graph.inputs, ends), engine)

    def _shown(self) -> dict[Node, int]:
        """A number of channels for a map, and of values for any other layer."""
        shown: dict[Node, int] = {}
        for node in self.anatomy.layers:
            if not is_map(node):
                shown[node] = min(size_of(node.shape), LONGEST_VECTOR)
                continue
            # A map with seven times the pixels gets half the channels.
            affordable = max(1, int(self.allowance / 400 / size_of(node.shape[2:]) ** 0.35))
            if node.op == "conv2d":
                affordable = min(affordable, max(1, self.allowance // _filter_size(node, shown)))
            # Where a channel comes from the same one before it, that one must be there too.
            alike = (x for x in node.inputs if is_map(x) and x.shape[1] == node.shape[1])
            needed = [shown[x] for x in alike if x in shown and node.op != "conv2d"]
            limit = min([affordable, *needed]) if node.inputs else max(affordable, 4)
            shown[node] = min(node.shape[1], MOST_CHANNELS, limit)
        return shown

    def dense_rows(self, node: Node) -> int:
        """For how many of a dense layer's outputs the weights are there."""
        outputs, inputs = node.inputs[1].shape
        return min(outputs, max(LEAST_ROWS, self.allowance // inputs))

    def _cost(self) -> int:
        shown, cost = self._shown(), 0
        for node, count in shown.items():
            cost += count * (size_of(node.shape[2:]) if is_map(node) else 1)
            if node.op == "conv2d":
                cost += count * _filter_size(node, shown)
            elif node.op == "linear":
                cost += self.dense_rows(node) * node.inputs[1].shape[1]
        return cost

    def _part(self, node: Node) -> Node:
        whole = node if is_map(node) else reshape(node, shape=(1, -1))
        return narrow(whole, dim=1, start=0, stop=self.shown[node])

    def run(self, image: Array) -> tuple[dict[Node, Array], Array]:
        """The shown values of each layer, and the scores. Weights that the network works out from
        others come whole among the former."""
        scores, *arrays = self._program([image[None]])
        pairs = zip([*self.shown, *self._worked_out], arrays, strict=True)
        return {n: array[0] if n in self.shown else array for n, array in pairs}, scores.ravel()

    def fixed(self, node: Node, values: dict[Node, Array]) -> Array:
        """The value of an input that does not depend on the image."""
        if node.inputs:
            return values[node]
        if node.op == "constant":
            return np.asarray(node.attrs["value"])
        return self.anatomy.trace.weights[node.attrs["name"]].data


def _filter_size(convolution: Node, shown: dict[Node, int]) -> int:
    """The weights of one filter, for those of its input's channels that are shown."""
    x, w = convolution.inputs[:2]
    return min(w.shape[1], shown[x]) * size_of(w.shape[2:])
