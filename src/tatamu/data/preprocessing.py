"""From pictures and arrays to what a network takes: the same for training, testing and use."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from tatamu.data.examples import Images
from tatamu.errors import DataError, SettingError, whole_number
from tatamu.graph import BATCH, Array, Shape, show

if TYPE_CHECKING:
    from PIL import Image

MOST_PIXELS = 2**26


@dataclass(frozen=True)
class Preprocessing:
    """A network gets (brightness - mean) / std, with brightness from 0 for black to 1 for white."""

    shape: Shape  # (C, H, W)
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)
    # White in an array of floats; in an array of integers it is 255. None is for a model that
    # learnt from numbers that are not brightnesses: it takes arrays as they are, and no pictures.
    white: float | None = 1.0
    is_digit: bool = False  # pictures, but never arrays, are made to look like MNIST's
    # None resizes the whole picture. A share keeps the middle: that much of the side that fits.
    crop: float | None = None
    filter: str = "bilinear"  # or "bicubic"; both with antialiasing
    reduced_decoding: bool = False  # a large JPEG is decoded at 1/2, 1/4 or 1/8 of its size

    def __post_init__(self) -> None:
        sides = [whole_number("a side of the input", side) for side in self.shape]
        if len(sides) != 3 or math.prod(sides) > MOST_PIXELS:
            raise SettingError(f"The input must be (C, H, W), of sane size, not {self.shape}.")
        for name, values in ("mean", self.mean), ("std", self.std):
            if len(values) not in (1, sides[0]) or not all(map(math.isfinite, values)):
                raise SettingError(f"{name} needs one number, or one a channel, not {values}.")
        if min(self.std) <= 0 or self.white not in (1, 255, None):
            raise SettingError("std must be above 0, and white must be 1, 255 or None.")
        is_sane = self.crop is None or 0.1 <= self.crop <= 1
        if self.filter not in ("bilinear", "bicubic") or not is_sane:
            raise SettingError('filter must be "bilinear" or "bicubic", and crop None or 0.1 to 1.')

    @classmethod
    def fitted_to(cls, images: Array, are_digits: bool) -> Preprocessing:
        """Gives each channel of these images a mean of 0 and a deviation of 1."""
        white = _white(images)
        sample = images[:: max(1, images.size // 2**21)].astype(np.float64) / (white or 1)
        mean, std = sample.mean((0, 2, 3)), sample.std((0, 2, 3))
        return cls(
            images.shape[1:],
            tuple(mean.tolist()),
            tuple(np.where(std > 1e-12, std, 1).tolist()),
            1.0 if white and images.dtype.kind != "f" else white,
            are_digits,
        )

    def white_of(self, images: Images) -> float:
        """Refuses a batch that is of the wrong size, or clearly on another scale."""
        if not isinstance(images, np.ndarray):  # decoded photos
            return 255.0
        if images.shape[1:] != self.shape:
            is_last = (images.shape[3], *images.shape[1:3]) == self.shape
            fix = (
                "The channels seem to be last: pass images.transpose(0, 3, 1, 2)."
                if is_last
                else "Resize them, or pass them as PIL pictures, which tatamu resizes."
            )
            raise DataError(
                f"The model takes {show((BATCH, *self.shape))}, not {show(images.shape)}. {fix}"
            )
        if self.white is None or not images.size or images.dtype == bool:
            return 1.0
        white = self.white if images.dtype.kind == "f" else 255.0
        low, high = (0, 255) if images.dtype == np.uint8 else (images.min(), images.max())
        if low < -white / 2 or high > white * 1.5 or (white == 255 and 0 < high <= 1):
            raise DataError(
                f"The model takes {images.dtype} images from 0 to {white:g}, but these run from"
                f" {low:g} to {high:g}. Scale them to that range, or pass them as uint8."
            )
        return white

    def standardise(self, images: Array, white: float) -> Array:
        middle, factor = _levels(tuple(self.mean), tuple(self.std), white)
        batch = np.ascontiguousarray(images).astype(np.float32)  # bytes are quicker to rearrange
        batch -= middle
        batch *= factor
        return batch

    def levels(self, white: float) -> tuple[Array, Array]:
        """For each channel, what to subtract from a pixel, and what to multiply the rest by."""
        middle, factor = _levels(tuple(self.mean), tuple(self.std), white)
        return middle.flatten(), factor.flatten()

    def restored(self, image: Array) -> Array:
        """A preprocessed image as bytes to look at: grey or RGB."""
        mean, std = (np.reshape(x, (-1, 1, 1)) for x in (self.mean, self.std))
        return viewable(image * std + mean, bool(self.white))

    def from_arrays(self, images: Array) -> Array:
        return self.standardise(images, self.white_of(images))

    def check_takes_pictures(self) -> None:
        if self.white is None or self.shape[0] not in (1, 3):
            raise DataError(
                "This model learnt from arrays that are not plain grey or RGB pictures, so it"
                " cannot take a picture. Pass arrays, prepared as its training data was."
            )

    def from_picture(self, picture: Image.Image) -> Array:
        """As (C, H, W)."""
        return self.standardise(self.pixels_of(picture), 255)

    def pixels_of_file(self, path: Path) -> Array:
        from tatamu.data.pictures import open_picture

        side = math.ceil(max(self.shape[1:]) / (self.crop or 1))
        return self.pixels_of(open_picture(path, side if self.reduced_decoding else None))

    def pixels_of(self, picture: Image.Image) -> Array:
        """Bytes as (C, H, W), not yet standardised."""
        from tatamu.data.handwriting import like_mnist
        from tatamu.data.pictures import as_pixels, as_seen

        self.check_takes_pictures()
        picture = like_mnist(picture) if self.is_digit else as_seen(picture)
        if picture.mode != (mode := "L" if self.shape[0] == 1 else "RGB"):
            picture = picture.convert(mode)
        return as_pixels(self._fitted(picture))

    def _fitted(self, picture: Image.Image) -> Image.Image:
        from PIL import Image

        size, resampling = (self.shape[2], self.shape[1]), Image.Resampling[self.filter.upper()]
        if self.crop is None:
            return picture.resize(size, resampling)
        # The ends of a very long strip are cut off first, so that they are never enlarged.
        picture = _middle(picture, [min(side, 16 * min(picture.size)) for side in picture.size])
        pairs = zip(size, picture.size, strict=True)
        zoom = max(int(wanted / self.crop) / side for wanted, side in pairs)
        resized = int(picture.width * zoom + 1e-9), int(picture.height * zoom + 1e-9)
        return _middle(picture.resize(resized, resampling), size)


@functools.lru_cache(16)
def _levels(mean: tuple[float, ...], std: tuple[float, ...], white: float) -> tuple[Array, Array]:
    middle, spread = (np.array(x, np.float32).reshape(-1, 1, 1) * white for x in (mean, std))
    return middle, 1 / spread


def viewable(image: Array, is_brightness: bool = False) -> Array:
    """Any numbers (C, H, W) as a picture's bytes. Unless they are known, they are stretched."""
    if image.dtype != np.uint8:
        ends = (0, 1) if is_brightness else (image.min(), image.max())
        image = np.interp(image, np.array(ends, float), (0, 255)).round().astype(np.uint8)
    return image if len(image) == 3 else image[:1]


def _middle(picture: Image.Image, size: Sequence[int]) -> Image.Image:
    left, top = round((picture.width - size[0]) / 2), round((picture.height - size[1]) / 2)
    return picture.crop((left, top, left + size[0], top + size[1]))


def _white(images: Array) -> float | None:
    if images.dtype == np.uint8:
        return 255.0
    low, high = images.min(), images.max()
    if low >= 0 and high <= 1:
        return 1.0 if images.dtype.kind in "bf" else None
    is_bytes = low >= 0 and high <= 255 and (images.dtype.kind != "f" or high > 127)
    return 255.0 if is_bytes else None
