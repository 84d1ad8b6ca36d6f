"""The training loop. All that is random follows from the seed and the epoch's number, so a resumed
run does exactly what an unbroken one would."""

import math
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np

from tatamu.backends import Engine
from tatamu.cluster import Cluster
from tatamu.data.examples import Examples
from tatamu.data.splitting import Division
from tatamu.errors import DivergenceError
from tatamu.formats.model import Model
from tatamu.graph import Array
from tatamu.nn import Module
from tatamu.nn.step import Step
from tatamu.progress import Reporter
from tatamu.training.batches import Batches
from tatamu.training.calibration import fit_temperature, mean_surprise
from tatamu.training.head import MOST_PHOTOS, Features, fit_head
from tatamu.training.recipe import Recipe
from tatamu.training.scoring import Scorer


@dataclass(frozen=True)
class Epoch:
    """The validation figures are None where there were too few images to hold any out."""

    epoch: int
    train_loss: float
    validation_accuracy: float | None
    seconds: float
    validation_loss: float | None


@dataclass
class Progress:
    """With the model and the recipe, all that a run needs in order to go on."""

    frozen: list[str]
    history: list[Epoch] = field(default_factory=list)
    optimizer: dict[str, Array] = field(default_factory=dict)  # by "weight/slot"
    opinions: Array | None = None  # on the training rows, from fits that had not seen them


class Trainer:
    """Trains `model` in place, and keeps `progress` up to date."""

    def __init__(
        self,
        model: Model,
        examples: Examples,
        division: Division,
        recipe: Recipe,
        engine: Engine,
        cluster: Cluster,
    ) -> None:
        self.model, self.examples, self.division, self.recipe = model, examples, division, recipe
        self.scorer, self.cluster = Scorer.of(model, engine, cluster), cluster
        self._batches = Batches(examples, model.preprocessing, recipe, engine, cluster)
        rows = division.training
        self._steps = math.ceil(len(rows) / recipe.batch_size)
        if recipe.batch_size > 1:
            self._steps = min(self._steps, len(rows) // 2 or 1)  # BatchNorm needs two images
        self.validation_scores: Array | None = None  # the latest
        self._features = Scorer(Features(model.network), model.preprocessing, engine, cluster)
        self._engine = engine
        self._refits_head = recipe.new_head and len(rows) <= MOST_PHOTOS
        loss = recipe.loss(np.bincount(examples.labels[rows], minlength=len(model.classes)))
        optimizer = recipe.optimizer(model.network, recipe.epochs * self._steps)
        self._step = Step(model.network, optimizer, loss, engine, recipe.seed, cluster=cluster)

    def epochs(self, progress: Progress, reporter: Reporter) -> Iterator[Epoch]:
        """If it diverges, the model is left as the last whole epoch made it."""
        network, optimizer = self.model.network, self._step.optimizer
        optimizer.load_state_dict(network, progress.optimizer, len(progress.history) * self._steps)
        with _frozen(network, progress.frozen):
            for number in range(len(progress.history) + 1, self.recipe.epochs + 1):
                started = time.perf_counter()
                with self._undone_if_diverged():
                    loss = self._train(number, reporter)
                    weights = (weight.data for _, weight in network.named_weights())
                    self._check_are_finite(number, loss, *weights)
                    if number == self.recipe.epochs:
                        self._finish(reporter)
                    accuracy, surprise = self._validate(number)
                progress.history.append(
                    Epoch(number, loss, accuracy, time.perf_counter() - started, surprise)
                )
                progress.optimizer = optimizer.state_dict(network)
                yield progress.history[-1]

    def _train(self, number: int, reporter: Reporter) -> float:
        rng, total = np.random.default_rng([self.recipe.seed, number]), 0.0
        # Batches of nearly one size, so that no step rests on a leftover image or two.
        batches = np.array_split(rng.permutation(self.division.training), self._steps)
        with reporter.bar(f"Epoch {number}/{self.recipe.epochs}") as show_progress:
            for done, (x, labels) in enumerate(self._batches.of(batches, number, rng)):
                total += self._step(x, labels) * len(batches[done])
                show_progress(done + 1, len(batches))
                if not math.isfinite(total):
                    break
        return total / len(self.division.training)

    def _finish(self, reporter: Reporter) -> None:
        if self._refits_head:
            self.fit_head(reporter)
        if self.recipe.averaged:
            sides = (False, True) if self.recipe.mirror else (False,)
            self.model.views = tuple((shift, side) for shift in (0, -1, 1) for side in sides)
            self.scorer = Scorer.of(self.model, self._engine, self.cluster)

    def fit_head(self, reporter: Reporter) -> Array | None:
        rows = self.division.training
        return fit_head(self.model, self.examples, rows, self._features, reporter, self.cluster)

    def _validate(self, number: int) -> tuple[float | None, float | None]:
        """Calibrates the model, and gives its accuracy and its loss after that."""
        if not len(rows := self.division.validation):
            return None, None
        scores, labels = self.scorer.of_rows(self.examples, rows), self.examples.labels[rows]
        self._check_are_finite(number, scores)
        self.model.temperature = fit_temperature(scores, labels)
        surprise = mean_surprise(scores / self.model.temperature, labels)
        self._check_are_finite(number, surprise)
        self.validation_scores = scores
        return float(np.mean(scores.argmax(1) == labels)), surprise

    def _check_are_finite(self, number: int, *values: float | Array) -> None:
        if not all(np.isfinite(value).all() for value in values):
            raise DivergenceError(
                f"Training diverged in epoch {number}: the loss or the weights are no longer"
                f" finite. Start again with a far lower learning rate than {self.recipe.lr:g}."
            )

    @contextmanager
    def _undone_if_diverged(self) -> Iterator[None]:
        model = self.model
        weights = {name: weight.data for name, weight in model.network.named_weights()}
        rest = model.temperature, model.views, self.scorer
        try:
            yield
        except DivergenceError:
            model.network.load_state_dict(weights)
            model.temperature, model.views, self.scorer = rest
            raise


@contextmanager
def _frozen(network: Module, names: Collection[str]) -> Iterator[None]:
    free = [w for name, w in network.named_weights() if name in names and not w.frozen]
    for weight in free:
        weight.frozen = True
    try:
        yield
    finally:
        for weight in free:
            weight.frozen = False
