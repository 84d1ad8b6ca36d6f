"""A network, its class names and its preprocessing, ready to use."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeAlias

import numpy as np

from tatamu.api.predicting import OnError, Prediction, prepared_batches, refuse, shared_out
from tatamu.backends import Engine
from tatamu.cluster import ALONE, world
from tatamu.data.examples import class_names, some
from tatamu.data.preprocessing import Preprocessing
from tatamu.data.sources import Dataset, Source
from tatamu.errors import DataError, SettingError, ShapeError, whole_number
from tatamu.formats.model import Model, Views
from tatamu.formats.model_file import save_model
from tatamu.formats.onnx import save_onnx
from tatamu.graph import Array
from tatamu.nn import Module
from tatamu.nn.module import Watch
from tatamu.progress import Reporter
from tatamu.training.calibration import probabilities
from tatamu.training.loop import Epoch
from tatamu.training.metrics import Evaluation
from tatamu.training.scoring import Scorer

if TYPE_CHECKING:
    from tatamu.explain.grad_cam import Explanation, GradCam

PathLike: TypeAlias = str | os.PathLike[str]

SHOWN_SIDE = 448


class Classifier(Model):
    """`network`, `classes` and `preprocessing`, and the calls that need all three."""

    def __init__(
        self,
        network: Module,
        classes: Sequence[str],
        preprocessing: Preprocessing,
        *,
        temperature: float = 1.0,
        views: Views = (),
        precision: str = "float32",
        threads: int | None = None,
        device: str = "cpu",
    ) -> None:
        super().__init__(network, class_names(classes), preprocessing, temperature, views)
        self.engine = Engine(device, precision, threads)
        self._scorers: dict[Views, Scorer] = {}
        self._grad_cam: tuple[str | None, Watch, GradCam] | None = None  # the last layer asked for
        self.history: list[Epoch] = []  # where it comes straight from `fit`

    @classmethod
    def of(cls, model: Model, engine: Engine) -> Self:
        parts = model.network, model.classes, model.preprocessing
        return cls(*parts, temperature=model.temperature, views=model.views, **asdict(engine))

    @property
    def scorer(self) -> Scorer:
        if self.views not in self._scorers:
            self._scorers[self.views] = Scorer.of(self, self.engine)
        return self._scorers[self.views]

    def predict(
        self, images: Any, top: int = 5, *, min_confidence: float = 0, together: bool = False
    ) -> list[Prediction]:
        """A prediction for each image: files, folders, PIL pictures, or arrays (C, H, W).

        With `together`, under mpiexec, all ranks make this call and share the work.
        """
        return list(
            self.predict_each(images, top, min_confidence=min_confidence, together=together)
        )

    def predict_each(
        self,
        images: Any,
        top: int = 5,
        on_error: OnError | None = None,
        *,
        min_confidence: float = 0,
        together: bool = False,
    ) -> Iterator[Prediction]:
        """As `predict`, in constant memory. With `on_error`, it skips unreadable files."""
        top = whole_number("top", top)
        if not 0 <= min_confidence <= 1:
            raise SettingError(f"min_confidence must be from 0 to 1, not {min_confidence}.")
        steps, on_error = self.preprocessing, on_error or refuse

        def alone(images: Any, on_error: OnError) -> Iterator[Prediction]:
            for paths, batch in prepared_batches(images, steps, self.engine.cores, on_error):
                scores = self._checked(self.scorer.of_batch(batch))
                chances = probabilities(scores, self.temperature)
                ranks = (-chances).argsort(axis=1, kind="stable")[:, :top]
                best = chances[np.arange(len(ranks))[:, None], ranks]
                for path, numbers, values in zip(paths, ranks.tolist(), best.tolist(), strict=True):
                    labels = map(self.classes.__getitem__, numbers)
                    yield Prediction.of(zip(labels, values, strict=True), path, min_confidence)

        if together and world().size > 1:
            return shared_out(images, steps, alone, on_error, world())
        return alone(images, on_error)

    def _checked(self, scores: Array) -> Array:
        if scores.shape[1] != len(self.classes):
            raise ShapeError(
                f"The network scores {scores.shape[1]} classes, but {len(self.classes)} are named."
            )
        return scores

    def preprocessed(self, image: Any) -> Array:
        """One image as the network gets it, (C, H, W)."""
        for _, batch in prepared_batches(image, self.preprocessing, 1):
            if len(batch) > 1:
                raise DataError("Expected one image, but got several.")
            return batch[0]
        raise DataError("Expected one image, but got none.")

    def grad_cam(
        self, image: Any, label: str | None = None, layer: str | None = None
    ) -> "Explanation":
        """Where in one image the evidence for a class lies: by default, for the answer.

        `layer` names a module. By default it is the block with the last convolution.
        """
        from tatamu.explain.grad_cam import Explanation, GradCam  # loads Pillow

        wanted = None if label is None else class_names([label])[0]
        if wanted is not None and wanted not in self.classes:
            raise SettingError(f"There is no class {wanted!r}. There are {some(self.classes)}.")
        pixels = self.preprocessed(image)
        if self._grad_cam is None or self._grad_cam[0] != layer or self._grad_cam[1].has_changed():
            cam = GradCam(self.network, pixels.shape, self.engine, layer)
            self._grad_cam = layer, Watch(self.network), cam
        classes = None if wanted is None else [self.classes.index(wanted)]
        scores, (heat,) = self._grad_cam[2](pixels, classes)
        (number,) = classes or [int(scores.argmax())]
        chance = probabilities(self._checked(scores[None]), self.temperature)[0, number]
        return Explanation(self.classes[number], float(chance), heat, self._seen(image, pixels))

    def _seen(self, image: Any, pixels: Array) -> Any:
        """What the network saw, at a size to look at and, if known, in its own proportions."""
        from PIL import Image, ImageOps

        from tatamu.data.pictures import as_picture, as_seen, open_picture

        steps = self.preprocessing
        if isinstance(image, str | os.PathLike) and Path(image).is_file():
            image = open_picture(Path(image), SHOWN_SIDE)
        is_whole = isinstance(image, Image.Image) and not (steps.crop or steps.is_digit)
        picture = as_seen(image) if is_whole else as_picture(steps.restored(pixels))
        return ImageOps.contain(picture, (SHOWN_SIDE, SHOWN_SIDE))

    def evaluate(
        self,
        data: Source,
        batch_size: int | None = None,
        progress: bool = False,
        *,
        together: bool = False,
    ) -> Evaluation:
        """On the data's test split or, if it has none, its validation split or all of it."""
        size = None if batch_size is None else whole_number("batch_size", batch_size)
        cluster = world() if together else ALONE
        scorer = Scorer.of(self, self.engine, cluster) if cluster.size > 1 else self.scorer
        with cluster.failing_together():
            dataset = Dataset(data, reporter := Reporter.on_rank(cluster.rank, progress), cluster)
            examples = dataset.read(dataset.split_to_score(), self.preprocessing, self.engine.cores)
            examples, rows = examples.numbered_as(self.classes), np.arange(len(examples))
            batches = scorer.in_batches(examples, rows, reporter, batch_size=size)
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
