"""A model's answers."""

import numpy as np

from tatamu.backends import Engine
from tatamu.data.examples import Examples
from tatamu.errors import ShapeError
from tatamu.formats.model_file import Model
from tatamu.graph import Array, show
from tatamu.nn import Module, Tensor
from tatamu.nn import functional as F
from tatamu.nn.module import Inference
from tatamu.nn.tensor import Result
from tatamu.progress import SILENT, Reporter
from tatamu.training.metrics import Evaluation


def logits(output: object) -> Tensor:
    """A network may end in a softmax of its own, which must not be applied twice."""
    if not isinstance(output, Tensor) or output.ndim != 2:
        found = show(output.node.shape) if isinstance(output, Tensor) else "several results"
        raise ShapeError(
            f"A classifier's network must give (N, classes), but this one gives {found}."
            " End it with nn.Flatten() and nn.Linear."
        )
    return Tensor(output.node.inputs[0]) if output.node.op == "softmax" else output


class Probabilities(Module):
    def __init__(self, network: Module) -> None:
        self.network = network

    def forward(self, x: Tensor) -> Result:
        return F.softmax(logits(self.network(x)))


class Scorer:
    """Always uses the network's current weights."""

    def __init__(self, model: Model, engine: Engine) -> None:
        self.model = model
        self._inference = Inference(Probabilities(model.network), engine)

    def probabilities(self, batch: Array) -> Array:
        """For a preprocessed batch."""
        result, classes = self._inference(batch), len(self.model.classes)
        if result.shape[1] != classes:
            raise ShapeError(
                f"The network scores {result.shape[1]} classes, but {classes} are named."
            )
        return result

    def evaluate(
        self, examples: Examples, batch_size: int, reporter: Reporter = SILENT
    ) -> Evaluation:
        examples = examples.numbered_as(self.model.classes)
        preprocessing, answers = self.model.preprocessing, []
        white = preprocessing.white_of(examples.images)
        # Batches of nearly one size are all of one class, and so need one program.
        batches = np.array_split(examples.images, -(-len(examples) // batch_size))
        with reporter.bar("Evaluating") as show_progress:
            for number, images in enumerate(batches):
                show_progress(number, len(batches))
                answers.append(
                    self.probabilities(preprocessing.standardise(images, white)).argmax(1)
                )
        return Evaluation.of(self.model.classes, examples.labels, np.concatenate(answers))
