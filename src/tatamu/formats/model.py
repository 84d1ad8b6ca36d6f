"""All that it takes to classify an image."""

import operator
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

from tatamu.data.preprocessing import Preprocessing
from tatamu.errors import SettingError, ShapeError
from tatamu.graph import Graph, show
from tatamu.nn import Module, Tensor
from tatamu.nn import functional as F

# Each is a shift in pixels, down and to the right, and whether the image is then mirrored.
Views: TypeAlias = tuple[tuple[int, bool], ...]


@dataclass(eq=False)
class Model:
    network: Module
    classes: tuple[str, ...]
    preprocessing: Preprocessing
    temperature: float = 1.0  # the probabilities are softmax(scores / temperature)
    views: Views = ()  # the scores are the mean over these, if there are any

    def __post_init__(self) -> None:
        if not 1e-30 < self.temperature < 1e30:
            raise SettingError(f"temperature must be a number above 0, not {self.temperature}.")
        sides = self.preprocessing.shape[1:]
        self.views = tuple((operator.index(shift), bool(side)) for shift, side in self.views)
        if len(self.views) > 16 or any(abs(n) >= min(sides) for n, _ in self.views):
            raise SettingError(f"There may be 16 views, with shifts within the image: {self.views}")

    def check_fits(self, graph: Graph, batch: int) -> None:
        """For its network's graph, as a file gave it."""
        takes, gives = (batch, *self.preprocessing.shape), (batch, len(self.classes))
        found = [[x.shape for x in ends] for ends in (graph.inputs, graph.outputs)]
        if found != [[takes], [gives]]:
            raise ShapeError("its network does not fit its preprocessing and classes")


def logits(output: object) -> Tensor:
    """A network may end in a softmax of its own, which must not be applied twice."""
    if not isinstance(output, Tensor) or output.ndim != 2:
        found = show(output.node.shape) if isinstance(output, Tensor) else "several results"
        raise ShapeError(
            f"A classifier's network must give (N, classes), but this one gives {found}."
            " End it with nn.Flatten() and nn.Linear."
        )
    return Tensor(output.node.inputs[0]) if output.node.op == "softmax" else output


class Scores(Module):
    """A network's logits, averaged over views, over a temperature. Its parts keep their names."""

    def __init__(self, network: Module, temperature: float = 1.0, views: Views = ()) -> None:
        self.network, self.temperature, self.views = network, temperature, views

    def _parts(self) -> Iterator[tuple[str, Any]]:
        yield "", self.network

    def forward(self, x: Tensor) -> Tensor:
        first, *others = (logits(self.network(_view(x, *v))) for v in self.views or [(0, False)])
        return sum(others, first) / (self.temperature * (1 + len(others)))


def _view(x: Tensor, shift: int, is_mirrored: bool) -> Tensor:
    if shift > 0:
        x = F.pad(x[..., :-shift, :-shift], (shift, 0, shift, 0), "reflect")
    elif shift < 0:
        x = F.pad(x[..., -shift:, -shift:], (0, -shift, 0, -shift), "reflect")
    return x[..., ::-1] if is_mirrored else x
