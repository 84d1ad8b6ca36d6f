"""The recipe: AdamW, with the learning rate rising and falling once, and smoothed labels."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tatamu import optim
from tatamu.backends import Engine
from tatamu.data.examples import Examples, hold_out
from tatamu.errors import SettingError, TrainingError, whole_number
from tatamu.formats.model_file import Model
from tatamu.nn import Tensor
from tatamu.nn import functional as F
from tatamu.nn.step import Step
from tatamu.nn.tensor import Result
from tatamu.progress import Reporter
from tatamu.training.scoring import Scorer, logits

VALIDATION_SHARE, MOST_VALIDATION_IMAGES = 0.1, 1000


@dataclass(frozen=True)
class Recipe:
    epochs: int
    batch_size: int
    lr: float  # at its peak
    seed: int
    weight_decay: float = 0.1
    label_smoothing: float = 0.1

    def __post_init__(self) -> None:
        whole_number("epochs", self.epochs)
        whole_number("batch_size", self.batch_size)
        whole_number("seed", self.seed, least=0, most=2**64)
        if not 0 < self.lr < math.inf:
            raise SettingError(f"lr must be a number above 0, not {self.lr}.")


@dataclass(frozen=True)
class Epoch:
    epoch: int
    train_loss: float
    validation_accuracy: float | None  # None where there were too few images to hold any out
    seconds: float


def train(
    model: Model, examples: Examples, recipe: Recipe, engine: Engine, reporter: Reporter
) -> Iterator[Epoch]:
    """Trains `model` in place, and yields after each epoch."""
    share = min(VALIDATION_SHARE, MOST_VALIDATION_IMAGES / len(examples))
    rows, held_rows = hold_out(examples, share, np.random.default_rng([recipe.seed, 0]))
    validation, white = examples[held_rows], model.preprocessing.white_of(examples.images)
    batches = math.ceil(len(rows) / recipe.batch_size)
    if recipe.batch_size > 1:
        batches = min(batches, len(rows) // 2)  # BatchNorm cannot learn from a lone image
    reporter.say(f"Training on {len(rows):,} images, validating on {len(held_rows):,}.")

    def loss(output: Tensor, labels: Tensor) -> Result:
        return F.cross_entropy(logits(output), labels, label_smoothing=recipe.label_smoothing)

    step = Step(
        model.network, _optimizer(recipe, recipe.epochs * batches), loss, engine, recipe.seed
    )
    scorer = Scorer(model, engine)
    for epoch in range(1, recipe.epochs + 1):
        started, total = time.perf_counter(), 0.0
        order = np.random.default_rng([recipe.seed, epoch]).permutation(rows)
        with reporter.bar(f"Epoch {epoch}/{recipe.epochs}") as show_progress:
            # Batches of nearly one size, so that no step rests on a leftover image or two.
            for number, batch in enumerate(np.array_split(order, batches), start=1):
                images = model.preprocessing.standardise(examples.images[batch], white)
                total += step(images, examples.labels[batch]) * len(batch)
                show_progress(number, batches)
                if not math.isfinite(total):
                    break
        weights = (weight.data for _, weight in model.network.named_weights())
        if not (math.isfinite(total) and all(np.isfinite(array).all() for array in weights)):
            raise TrainingError(
                f"Training diverged in epoch {epoch}: the loss or the weights are no longer finite."
                f" Try a lower learning rate, such as {recipe.lr / 10:g}."
            )
        accuracy = (
            scorer.evaluate(validation, recipe.batch_size).accuracy if len(validation) else None
        )
        yield Epoch(epoch, total / len(rows), accuracy, time.perf_counter() - started)


def _optimizer(recipe: Recipe, steps: int) -> optim.Optimizer:
    momentum = optim.one_cycle(
        0.85, steps, start=0.95, end=0.95
    )  # lowest while the rate is highest
    return optim.AdamW(
        lr=optim.one_cycle(recipe.lr, steps),
        betas=(momentum, 0.99),
        weight_decay=recipe.weight_decay,
    )
