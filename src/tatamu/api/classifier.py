"""A network, its class names and its preprocessing, ready to use."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Self, TypeAlias

import numpy as np

from tatamu.backends import Engine
from tatamu.data.examples import as_images, class_names
from tatamu.data.folders import picture_files
from tatamu.data.preprocessing import Preprocessing
from tatamu.data.sources import Dataset, Source
from tatamu.data.workers import in_batches, map_batches
from tatamu.errors import DataError, SettingError, ShapeError, whole_number
from tatamu.formats.model import Model
from tatamu.formats.model_file import save_model
from tatamu.formats.onnx import save_onnx
from tatamu.graph import Array
from tatamu.nn import Module
from tatamu.progress import Reporter
from tatamu.training.calibration import probabilities
from tatamu.training.loop import Epoch
from tatamu.training.metrics import Evaluation
from tatamu.training.scoring import Scorer, batch_size_for

PathLike: TypeAlias = str | os.PathLike[str]
OnError: TypeAlias = Callable[[DataError], None]

UNSURE = "unsure"


@dataclass(frozen=True)
class Prediction:
    label: str  # "unsure" if the best class is less probable than was asked for
    probability: float  # of the best class
    top: tuple[tuple[str, float], ...]  # (label, probability), most probable first
    path: str | None = None
    is_sure: bool = True


class Classifier(Model):
    """`network`, `classes` and `preprocessing`, and the calls that need all three."""

    def __init__(
        self,
        network: Module,
        classes: Sequence[str],
        preprocessing: Preprocessing,
        *,
        temperature: float = 1.0,
        precision: str = "float32",
        threads: int | None = None,
        device: str = "cpu",
    ) -> None:
        super().__init__(network, class_names(classes), preprocessing, temperature)
        self.engine = Engine(device, precision, threads)
        self._scorer = Scorer(network, preprocessing, self.engine)
        self.history: list[Epoch] = []  # where it comes straight from `fit`

    @classmethod
    def of(cls, model: Model, engine: Engine) -> Self:
        parts = model.network, model.classes, model.preprocessing
        return cls(*parts, temperature=model.temperature, **asdict(engine))

    def predict(self, images: Any, top: int = 5, *, min_confidence: float = 0) -> list[Prediction]:
        """A prediction for each image: files, folders, PIL pictures, or arrays (C, H, W)."""
        return list(self.predict_each(images, top, min_confidence=min_confidence))

    def predict_each(
        self,
        images: Any,
        top: int = 5,
        on_error: OnError | None = None,
        *,
        min_confidence: float = 0,
    ) -> Iterator[Prediction]:
        """As `predict`, in constant memory. With `on_error`, it skips unreadable files."""
        top = whole_number("top", top)
        if not 0 <= min_confidence <= 1:
            raise SettingError(f"min_confidence must be from 0 to 1, not {min_confidence}.")
        for paths, batch in self.batches(images, on_error):
            chances = probabilities(self._checked(self._scorer.of_batch(batch)), self.temperature)
            ranks = np.argsort(-chances, axis=1, kind="stable")[:, :top]
            best = np.take_along_axis(chances, ranks, axis=1)
            for path, numbers, values in zip(paths, ranks.tolist(), best.tolist(), strict=True):
                ranked = tuple(zip(map(self.classes.__getitem__, numbers), values, strict=True))
                is_sure = not values[0] < min_confidence
                yield Prediction(
                    ranked[0][0] if is_sure else UNSURE, values[0], ranked, path, is_sure
                )

    def _checked(self, scores: Array) -> Array:
        if scores.shape[1] != len(self.classes):
            raise ShapeError(
                f"The network scores {scores.shape[1]} classes, but {len(self.classes)} are named."
            )
        return scores

    def batches(
        self, images: Any, on_error: OnError | None = None
    ) -> Iterator[tuple[Sequence[str | None], Array]]:
        """What `predict` gives the network: each batch's paths, and its preprocessed images."""
        steps, size = self.preprocessing, batch_size_for(self.preprocessing)
        if isinstance(images, np.ndarray) and images.dtype.kind in "biuf":
            is_one = images.ndim == 2 or images.shape == steps.shape
            images = as_images(images[None] if is_one else images)
            white = steps.white_of(images)
            for batch in np.array_split(images, len(images) // size or 1) if len(images) else []:
                yield [None] * len(batch), steps.standardise(batch, white)
            return

        def prepare(image: Path | Array) -> tuple[str | None, Array] | DataError:
            if not isinstance(image, Path):
                return None, image
            try:
                return str(image), steps.standardise(steps.pixels_of_file(image), 255)
            except DataError as error:
                return error

        is_many = isinstance(images, Iterable) and not isinstance(images, str | bytes)
        singles = self._one_by_one(images if is_many else [images])
        for results in map_batches(prepare, in_batches(singles, size), self.engine.cores):
            for error in (result for result in results if isinstance(result, DataError)):
                if on_error is None:
                    raise error
                on_error(error)
            if ready := [result for result in results if not isinstance(result, DataError)]:
                yield [path for path, _ in ready], np.stack([array for _, array in ready])

    def _one_by_one(self, images: Iterable[Any]) -> Iterator[Path | Array]:
        """Files are left to be decoded in parallel. The caller's own objects stay on its thread."""
        from PIL import Image

        for image in images:
            if isinstance(image, Image.Image):
                yield self.preprocessing.from_picture(image)
            elif isinstance(image, str | os.PathLike):
                self.preprocessing.check_takes_pictures()
                yield from picture_files(Path(image))
            else:
                yield self.preprocessing.from_arrays(as_images([image]))[0]

    def evaluate(
        self, data: Source, batch_size: int | None = None, progress: bool = False
    ) -> Evaluation:
        """On the data's test split or, if it has none, its validation split or all of it."""
        size = None if batch_size is None else whole_number("batch_size", batch_size)
        dataset = Dataset(data, reporter := Reporter(progress))
        examples = dataset.read(dataset.split_to_score(), self.preprocessing, self.engine.cores)
        examples, rows = examples.numbered_as(self.classes), np.arange(len(examples))
        batches = self._scorer.in_batches(examples, rows, reporter, batch_size=size)
        answers = np.concatenate([self._checked(scores).argmax(1) for scores in batches])
        result = Evaluation.of(self.classes, examples.labels, answers)
        return replace(result, left_out=tuple(examples.photos.notes)) if examples.photos else result

    def save(self, path: PathLike) -> None:
        """As tatamu's own model file or, if the name ends in .onnx, as ONNX."""
        if Path(path).suffix.lower() == ".onnx":
            save_onnx(self, path)
        else:
            save_model(self, Path(path))

    def __repr__(self) -> str:
        return f"Classifier({len(self.classes)} classes, images {self.preprocessing.shape})"
