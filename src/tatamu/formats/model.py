"""All that it takes to classify an image."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from tatamu.data.preprocessing import Preprocessing
from tatamu.errors import SettingError, ShapeError
from tatamu.graph import show
from tatamu.nn import Module, Tensor


@dataclass(eq=False)
class Model:
    network: Module
    classes: tuple[str, ...]
    preprocessing: Preprocessing
    temperature: float = 1.0  # the probabilities are softmax(scores / temperature)

    def __post_init__(self) -> None:
        if not 0 < self.temperature < math.inf:
            raise SettingError(f"temperature must be a number above 0, not {self.temperature}.")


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
    """A network's logits over a temperature. Its parts keep their names."""

    def __init__(self, network: Module, temperature: float = 1.0) -> None:
        self.network, self.temperature = network, temperature

    def _parts(self) -> Iterator[tuple[str, Any]]:
        yield "", self.network

    def forward(self, x: Tensor) -> Tensor:
        return logits(self.network(x)) / self.temperature
