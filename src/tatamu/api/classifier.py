"""A network, its class names and its preprocessing, ready to use."""

import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from tatamu.backends import Engine
from tatamu.data.examples import as_images, class_names
from tatamu.data.preprocessing import Preprocessing
from tatamu.data.sources import Dataset, Source
from tatamu.errors import DataError, whole_number
from tatamu.formats.model_file import Model, save_model
from tatamu.formats.onnx import save_onnx
from tatamu.graph import Array, size_of
from tatamu.nn import Module
from tatamu.progress import Reporter
from tatamu.training.loop import Epoch
from tatamu.training.metrics import Evaluation
from tatamu.training.scoring import Scorer

PathLike: TypeAlias = str | os.PathLike[str]

BATCH_VALUES = 2**21  # of input at a time: many small images or a few large ones


@dataclass(frozen=True)
class Prediction:
    label: str
    probability: float
    top: tuple[tuple[str, float], ...]  # (label, probability), most probable first
    path: str | None = None


class Classifier(Model):
    """`network`, `classes` and `preprocessing`, and the calls that need all three."""

    def __init__(
        self,
        network: Module,
        classes: Sequence[str],
        preprocessing: Preprocessing,
        *,
        precision: str = "float32",
        threads: int | None = None,
        device: str = "cpu",
    ) -> None:
        super().__init__(network, class_names(classes), preprocessing)
        model = Model(network, self.classes, preprocessing)  # not self: a cycle would delay freeing
        self._scorer = Scorer(model, Engine(device, precision, threads))
        self._batch_size = max(1, BATCH_VALUES // size_of(preprocessing.shape))
        self.history: list[Epoch] = []  # where it comes straight from `fit`

    def predict(self, images: Any, top: int = 5) -> list[Prediction]:
        """A prediction for each image: files, folders, PIL pictures, or arrays (C, H, W)."""
        return list(self.predict_each(images, top))

    def predict_each(
        self, images: Any, top: int = 5, on_error: Callable[[DataError], None] | None = None
    ) -> Iterator[Prediction]:
        """As `predict`, in constant memory. With `on_error`, it skips unreadable files."""
        top = whole_number("top", top)
        for paths, batch in self._batches(images, on_error):
            probabilities = self._scorer.probabilities(batch)
            ranks = np.argsort(-probabilities, axis=1, kind="stable")[:, :top]
            best = np.take_along_axis(probabilities, ranks, axis=1)
            for path, numbers, values in zip(paths, ranks.tolist(), best.tolist(), strict=True):
                ranked = tuple(zip(map(self.classes.__getitem__, numbers), values, strict=True))
                yield Prediction(*ranked[0], ranked, path)

    def _batches(
        self, images: Any, on_error: Callable[[DataError], None] | None
    ) -> Iterator[tuple[Sequence[str | None], Array]]:
        if isinstance(images, np.ndarray) and images.dtype.kind in "biuf":
            is_one = images.ndim == 2 or images.shape == self.preprocessing.shape
            images = as_images(images[None] if is_one else images)
            white = self.preprocessing.white_of(images)
            for start in range(0, len(images), self._batch_size):
                batch = images[start : start + self._batch_size]
                yield [None] * len(batch), self.preprocessing.standardise(batch, white)
            return
        is_many = isinstance(images, Iterable) and not isinstance(images, str | bytes)
        prepared = self._prepared(images if is_many else [images], on_error)
        while some := list(itertools.islice(prepared, self._batch_size)):
            paths, arrays = zip(*some, strict=True)
            yield paths, np.stack(arrays)

    def _prepared(
        self, images: Iterable[Any], on_error: Callable[[DataError], None] | None
    ) -> Iterator[tuple[str | None, Array]]:
        from PIL import Image

        from tatamu.data.pictures import open_picture, picture_files

        for image in images:
            if isinstance(image, Image.Image):
                yield None, self.preprocessing.from_picture(image)
            elif isinstance(image, str | os.PathLike):
                for path in picture_files(Path(image)):
                    try:
                        picture = open_picture(path)
                    except DataError as error:
                        if on_error is None:
                            raise
                        on_error(error)
                    else:
                        yield str(path), self.preprocessing.from_picture(picture)
            else:
                yield None, self.preprocessing.from_arrays(as_images([image]))[0]

    def evaluate(
        self, data: Source, batch_size: int | None = None, progress: bool = False
    ) -> Evaluation:
        """On the data's test split or, if it has none, on all of it."""
        size = self._batch_size if batch_size is None else whole_number("batch_size", batch_size)
        dataset = Dataset(data, Reporter(progress))
        examples = dataset.read("test" if dataset.has("test") else "train")
        return self._scorer.evaluate(examples, size, Reporter(progress))

    def save(self, path: PathLike) -> None:
        """As tatamu's own model file or, if the name ends in .onnx, as ONNX."""
        if Path(path).suffix.lower() == ".onnx":
            save_onnx(self, path)
        else:
            save_model(self, Path(path))

    def __repr__(self) -> str:
        return f"Classifier({len(self.classes)} classes, images {self.preprocessing.shape})"
