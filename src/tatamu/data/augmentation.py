"""Showing each photo a little differently every time, so that it is not learnt by heart."""

import numpy as np
from PIL import Image

from tatamu.data.pictures import as_picture, as_pixels
from tatamu.graph import Array

LEAST_SIDE = 0.85  # of a view, as a share of the photo's


def random_views(count: int, mirror: bool, rng: np.random.Generator) -> Array:
    """For each photo: left, top, right and bottom as shares of its sides, and whether to mirror."""
    sides = rng.uniform(LEAST_SIDE, 1, (count, 2))
    corners = rng.uniform(0, 1 - sides)
    return np.column_stack([corners, corners + sides, mirror * rng.integers(0, 2, count)])


def view_of(pixels: Array, view: Array) -> Array:
    """That part of the pixels (C, H, W), enlarged to their size."""
    picture = as_picture(pixels)
    left, top, right, bottom = (view[:4].clip(0, 1) * (2 * picture.size)).tolist()
    part = picture.resize(picture.size, Image.Resampling.BILINEAR, (left, top, right, bottom))
    return as_pixels(part)[..., :: -1 if view[4] else 1]
