"""A model in int8, and what that has cost and gained."""

import tempfile
import timeit
from dataclasses import dataclass
from pathlib import Path
from typing import Any, overload

import numpy as np

from tatamu.api.classifier import Classifier, PathLike
from tatamu.api.loading import load
from tatamu.backends import Engine
from tatamu.data.examples import Examples
from tatamu.data.sources import Dataset, Source
from tatamu.formats.model import Model
from tatamu.graph import Array
from tatamu.nn import Module
from tatamu.nn.executable import as_numbers
from tatamu.progress import Reporter
from tatamu.training.quantisation import quantised
from tatamu.training.scoring import batch_size_for

CALIBRATION_IMAGES = 256


@overload
def quantize(model: Module, data: Array, **engine: Any) -> Module: ...
@overload
def quantize(model: PathLike | Model, data: Source, **engine: Any) -> Classifier: ...
def quantize(model: Any, data: Any, **engine: Any) -> Module | Classifier:
    """A copy that runs in int8, calibrated on up to 256 images of the data's training split.

    A bare module takes an array of inputs as its data. `threads` and `device` are as for `load`.
    """
    if isinstance(model, Module):
        images = as_numbers(data)[:CALIBRATION_IMAGES]
        batches = np.array_split(images, len(images) // 16 or 1)
        return quantised(model, images.shape[1:], batches, Engine(**engine))

    model = model if isinstance(model, Model) else load(model)
    steps, chosen = model.preprocessing, Engine(**engine)
    images = Dataset(data).sample(steps, chosen.cores, CALIBRATION_IMAGES)
    batches = np.array_split(images, len(images) // batch_size_for(steps) or 1)
    network = quantised(model.network, steps.shape, batches, chosen)
    return Classifier.of(
        Model(network, model.classes, steps, model.temperature, model.views), chosen
    )


@dataclass(frozen=True)
class Figures:
    accuracy: float | None  # None where the data's classes are not the model's
    agreement: float  # the share of its answers that are the first model's too
    count: int
    file_bytes: int
    seconds: float  # for an image, in a batch


def compare(models: list[Classifier], data: Source, reporter: Reporter) -> list[Figures]:
    """On the split that `evaluate` scores."""
    first, dataset = models[0], Dataset(data, reporter)
    examples = dataset.read(dataset.split_to_score(), first.preprocessing, first.engine.cores)
    is_known = set(examples.classes or ()) <= set(first.classes)
    labels = examples.numbered_as(first.classes).labels if is_known else None
    answers = [_answers(model, examples, reporter) for model in models]
    return [
        Figures(
            None if labels is None else float(np.mean(own == labels)),
            float(np.mean(own == answers[0])),
            len(examples),
            _file_bytes(model),
            _seconds(model, examples),
        )
        for model, own in zip(models, answers, strict=True)
    ]


def _answers(model: Classifier, examples: Examples, reporter: Reporter) -> Array:
    batches = model.scorer.in_batches(examples, np.arange(len(examples)), reporter)
    return np.concatenate([scores.argmax(1) for scores in batches])


def _file_bytes(model: Classifier) -> int:
    with tempfile.TemporaryDirectory() as folder:
        model.save(path := Path(folder, "model.safetensors"))
        return path.stat().st_size


def _seconds(model: Classifier, examples: Examples) -> float:
    steps = model.preprocessing
    rows = np.arange(batch_size_for(steps)) % len(examples)
    batch = steps.standardise(examples.images[rows], steps.white_of(examples.images))
    times = timeit.repeat(lambda: model.scorer.of_batch(batch), number=1, repeat=7)
    return float(np.median(times)) / len(rows)
