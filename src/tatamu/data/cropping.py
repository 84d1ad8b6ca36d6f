"""Showing each photo a little differently every time, so that it is not learnt by heart."""

import numpy as np
from PIL import Image

from tatamu.data.pictures import as_picture, as_pixels
from tatamu.graph import Array

LEAST_SIDE = 0.85  # of a part, as a share of the photo's


def random_parts(count: int, rng: np.random.Generator) -> Array:
    """For each photo: left, top, right and bottom, as shares of its sides."""
    sides = rng.uniform(LEAST_SIDE, 1, (count, 2))
    corners = rng.uniform(0, 1 - sides)
    return np.column_stack([corners, corners + sides]).clip(0, 1)


def part_of(pixels: Array, part: Array) -> Array:
    """That part of the pixels (C, H, W), enlarged to their size."""
    picture = as_picture(pixels)
    left, top, right, bottom = (part * (2 * picture.size)).tolist()
    box = left, top, right, bottom
    return as_pixels(picture.resize(picture.size, Image.Resampling.BILINEAR, box))
