"""From whatever the user calls images to predictions, in constant memory."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any, Self, TypeAlias

import numpy as np

from tatamu.cluster import Cluster
from tatamu.data.examples import as_images
from tatamu.data.folders import picture_files
from tatamu.data.preprocessing import Preprocessing
from tatamu.data.workers import in_batches, map_batches
from tatamu.errors import DataError
from tatamu.graph import Array
from tatamu.training.scoring import batch_size_for

OnError: TypeAlias = Callable[[DataError], None]

UNSURE = "unsure"
ROUND = 8  # batches for each rank, between two meetings of the ranks


@dataclass(frozen=True)
class Prediction:
    label: str  # "unsure" if the best class is less probable than was asked for
    probability: float  # of the best class
    top: tuple[tuple[str, float], ...]  # (label, probability), most probable first
    path: str | None = None
    is_sure: bool = True

    @classmethod
    def of(cls, top: Iterable[tuple[str, float]], path: str | None, least: float) -> Self:
        (label, probability), *_ = ranked = tuple(top)
        is_sure = not probability < least
        return cls(label if is_sure else UNSURE, probability, ranked, path, is_sure)


def refuse(error: DataError) -> None:
    raise error


def prepared_batches(
    images: Any, steps: Preprocessing, threads: int, on_error: OnError = refuse
) -> Iterator[tuple[Sequence[str | None], Array]]:
    """Each batch's paths, and its preprocessed images."""
    size = batch_size_for(steps)
    if isinstance(items := _items(images, steps), np.ndarray):
        white, count = steps.white_of(items), len(items) // size or min(1, len(items))
        for number in range(count):
            batch = items[len(items) * number // count : len(items) * (number + 1) // count]
            yield [None] * len(batch), steps.standardise(batch, white)
        return

    def prepare(image: Path | Array) -> tuple[str | None, Array] | DataError:
        if not isinstance(image, Path):
            return None, image
        try:
            return str(image), steps.standardise(steps.pixels_of_file(image), 255)
        except DataError as error:
            return error

    singles = (_file_or_array(image, steps) for image in items)
    for results in map_batches(prepare, in_batches(singles, size), threads):
        for error in (result for result in results if isinstance(result, DataError)):
            on_error(error)
        if ready := [result for result in results if not isinstance(result, DataError)]:
            yield [path for path, _ in ready], np.stack([array for _, array in ready])


def _items(images: Any, steps: Preprocessing) -> Iterable[Any]:
    """An array as one batch. Otherwise one image after another, with a folder's files for it."""
    if isinstance(images, np.ndarray) and images.dtype.kind in "biuf":
        is_one = images.ndim == 2 or images.shape == steps.shape
        return as_images(images[None] if is_one else images)
    is_many = isinstance(images, Iterable) and not isinstance(images, str | bytes)
    return (
        image
        for given in (images if is_many else [images])
        for image in (
            picture_files(Path(given)) if isinstance(given, str | os.PathLike) else [given]
        )
    )


def _file_or_array(image: Any, steps: Preprocessing) -> Path | Array:
    """Files are left to be decoded in parallel. The caller's own objects stay on its thread."""
    from PIL import Image

    if isinstance(image, Path):
        steps.check_takes_pictures()
        return image
    if isinstance(image, Image.Image):
        return steps.from_picture(image)
    return steps.from_arrays(as_images([image]))[0]


def shared_out(
    images: Any,
    steps: Preprocessing,
    alone: Callable[[Any, OnError], Iterable[Prediction]],
    on_error: OnError,
    cluster: Cluster,
) -> Iterator[Prediction]:
    """Each rank predicts its part of a round. All get every answer, in order."""
    with cluster.failing_together():
        found = _items(images, steps)
        items = found if isinstance(found, np.ndarray) else list(found)
        cluster.agree("pictures", lambda: [x if isinstance(x, Path) else 0 for x in items])
    for numbers in in_batches(range(len(items)), ROUND * batch_size_for(steps) * cluster.size):
        errors: list[DataError] = []
        with cluster.failing_together():
            own = items[numbers[0] : numbers[-1] + 1][cluster.part(len(numbers))]
            results = [*map(astuple, alone(own, errors.append))]
            parts = cluster.gather_json([results, [*map(str, errors)]])
        for results, causes in parts:
            for cause in causes:
                on_error(DataError(cause))
            for label, probability, top, *rest in results:
                yield Prediction(label, probability, tuple(map(tuple, top)), *rest)
