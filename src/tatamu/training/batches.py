"""What each step sees: this rank's part of a batch, augmented and standardised.

Random numbers are drawn for the whole batch, so any number of ranks see the same images.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from tatamu.backends import Engine
from tatamu.cluster import Cluster
from tatamu.data.examples import Examples
from tatamu.data.preprocessing import Preprocessing
from tatamu.data.shifting import mirrored_in_turn, random_shifts, shifted
from tatamu.data.workers import map_batches
from tatamu.graph import Array, size_of
from tatamu.training.recipe import Recipe

WORTH_A_THREAD = 2**15  # values in an image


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

    def of(
        self, batches: Sequence[Array], epoch: int, rng: np.random.Generator
    ) -> Iterator[tuple[Array, Array]]:
        """The images and the labels for each batch of rows."""
        recipe, standardise = self._recipe, self._preprocessing.standardise
        is_mirrored = mirrored_in_turn(len(self._examples), epoch, recipe.seed) & recipe.mirror

        def pixels(batch: Array) -> Array:
            rows = self._own(batch)
            images, chosen = self._examples.images[rows], is_mirrored[rows]
            images[chosen] = images[chosen, ..., ::-1]
            if not recipe.shift:
                return images
            shifts = self._own(random_shifts(len(batch), recipe.shift, rng))
            return shifted(images, shifts, recipe.shift)

        labels = (self._examples.labels[self._own(batch)] for batch in batches)
        if not recipe.crop:
            return zip((standardise(pixels(b), self._white) for b in batches), labels, strict=True)
        from tatamu.data.cropping import part_of, random_parts  # loads Pillow

        def prepare(image_and_part: tuple[Array, Array]) -> Array:
            return standardise(part_of(*image_and_part), 255)

        pairs = (
            [*zip(pixels(batch), self._own(random_parts(len(batch), rng)), strict=True)]
            for batch in batches
        )
        prepared, shape = map_batches(prepare, pairs, self._threads), self._preprocessing.shape
        return zip((np.reshape(images, (-1, *shape)) for images in prepared), labels, strict=True)

    def _own(self, rows: Array) -> Array:
        return rows[self._cluster.part(len(rows), least=2)]  # BatchNorm needs two images
