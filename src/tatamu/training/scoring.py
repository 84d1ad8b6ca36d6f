"""A model's answers."""

from collections.abc import Iterator
from typing import Self

import numpy as np

from tatamu.backends import Engine
from tatamu.cluster import ALONE, Cluster
from tatamu.data.examples import Examples
from tatamu.data.preprocessing import Preprocessing
from tatamu.formats.model import Model, Scores
from tatamu.graph import Array, size_of
from tatamu.nn import Module
from tatamu.nn.module import Inference
from tatamu.progress import SILENT, Reporter

BATCH_VALUES = 2**21  # of input at a time: many small images or a few large ones


def batch_size_for(preprocessing: Preprocessing) -> int:
    """The engine is at its best from 16 images on."""
    values = size_of(preprocessing.shape)
    return max(1, BATCH_VALUES // values, min(16, 4 * BATCH_VALUES // values))


class Scorer:
    """Always uses the network's current weights. Ranks share the work, and all get the scores."""

    def __init__(
        self, network: Module, steps: Preprocessing, engine: Engine, cluster: Cluster = ALONE
    ) -> None:
        self._preprocessing, self._cluster = steps, cluster
        self.of_batch = Inference(network, engine)

    @classmethod
    def of(cls, model: Model, engine: Engine, cluster: Cluster = ALONE) -> Self:
        return cls(Scores(model.network, views=model.views), model.preprocessing, engine, cluster)

    def in_batches(
        self,
        examples: Examples,
        rows: Array,
        reporter: Reporter = SILENT,
        title: str = "Evaluating",
        batch_size: int | None = None,
    ) -> Iterator[Array]:
        if not len(rows):
            return
        steps, cluster = self._preprocessing, self._cluster
        white, usual = steps.white_of(examples.images), batch_size_for(steps) * cluster.size
        # Batches of nearly one size are all of one class, and so need one program.
        if batch_size:
            batches = np.array_split(rows, -(-len(rows) // batch_size))
        else:
            batches = np.array_split(rows, max(1, len(rows) // usual))
        with reporter.bar(title) as show_progress:
            for number, batch in enumerate(batches):
                show_progress(number, len(batches))
                own = examples.images[batch[cluster.part(len(batch))]]
                yield cluster.joined(
                    self.of_batch(steps.standardise(own, white)) if len(own) else own
                )

    def of_rows(self, examples: Examples, rows: Array) -> Array:
        return np.concatenate([*self.in_batches(examples, rows)])
