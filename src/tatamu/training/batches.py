"""What each step sees: this rank's part of a batch, augmented and standardised.

Random numbers are drawn for the whole batch, so any number of ranks see the same images.
"""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from tatamu.backends import Engine
from tatamu.backends.program import GpuArray
from tatamu.cluster import Cluster
from tatamu.data.augmentation import mirrored_in_turn, random_parts, random_shifts, shifted
from tatamu.data.examples import Examples
from tatamu.data.preprocessing import Preprocessing
from tatamu.data.store import PixelStore
from tatamu.data.workers import map_batches
from tatamu.graph import Array, size_of
from tatamu.training.recipe import Recipe

if TYPE_CHECKING:
    from tatamu.backends.cuda.images import ResidentImages

WORTH_A_THREAD = 2**15  # values in an image
UPLOADED = 2**26  # bytes at a time


class Batches:
    def __init__(
        self,
        examples: Examples,
        preprocessing: Preprocessing,
        recipe: Recipe,
        engine: Engine,
        cluster: Cluster,
    ) -> None:
        self._examples, self._preprocessing, self._recipe = examples, preprocessing, recipe
        self._threads = engine.cores if size_of(preprocessing.shape) > WORTH_A_THREAD else 1
        self._white, self._cluster = preprocessing.white_of(examples.images), cluster
        self._resident = _resident(examples, preprocessing, self._white, engine)

    def of(
        self, batches: Sequence[Array], epoch: int, rng: np.random.Generator
    ) -> Iterator[tuple[Array | GpuArray, Array]]:
        """The images and the labels for each batch of rows."""
        recipe = self._recipe
        is_mirrored = mirrored_in_turn(len(self._examples), epoch, recipe.seed) & recipe.mirror
        for batch in batches:
            own = self._cluster.part(len(batch), least=2)  # BatchNorm needs two images
            rows, shifts = batch[own], random_shifts(len(batch), recipe.shift, rng)[own]
            parts = random_parts(len(batch), rng)[own] if recipe.crop else None
            prepare = self._resident.batch if self._resident else self._prepare
            yield prepare(rows, is_mirrored[rows], shifts, parts), self._examples.labels[rows]

    def _prepare(
        self, rows: Array, is_mirrored: Array, shifts: Array, parts: Array | None
    ) -> Array:
        images, standardise = self._examples.images[rows], self._preprocessing.standardise
        images[is_mirrored] = images[is_mirrored, ..., ::-1]
        if self._recipe.shift:
            images = shifted(images, shifts, self._recipe.shift)
        if parts is None or not len(rows):
            return standardise(images, self._white)
        from tatamu.data.cropping import part_of  # loads Pillow

        pairs = list(zip(images, parts, strict=True))
        (cropped,) = map_batches(lambda x: standardise(part_of(*x), 255), [pairs], self._threads)
        return np.stack(cropped)


def _resident(
    examples: Examples, preprocessing: Preprocessing, white: float, engine: Engine
) -> "ResidentImages | None":
    """Pictures stay on a GPU if they take a small part of its memory."""
    images, count, shape = examples.images, len(examples), preprocessing.shape
    is_bytes = isinstance(images, PixelStore) or getattr(images, "dtype", None) == np.uint8
    if not (is_bytes and (gpu := engine.gpu())):
        return None
    from tatamu.backends.cuda.images import ResidentImages, fits

    if not fits(gpu, count, shape):
        return None
    pieces = np.array_split(np.arange(count), 1 + count * size_of(shape) // UPLOADED)
    levels = (np.broadcast_to(each, shape[0]) for each in preprocessing.levels(white))
    return ResidentImages(gpu, (images[rows] for rows in pieces), (count, *shape), *levels)
