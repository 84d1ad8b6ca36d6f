"""Showing each photo a little differently every time, so that it is not learnt by heart."""

from PIL import Image

from tatamu.data.pictures import as_picture, as_pixels
from tatamu.graph import Array


def part_of(pixels: Array, part: Array) -> Array:
    """That part of the pixels (C, H, W), enlarged to their size."""
    picture = as_picture(pixels)
    left, top, right, bottom = (part * (2 * picture.size)).tolist()
    box = left, top, right, bottom
    return as_pixels(picture.resize(picture.size, Image.Resampling.BILINEAR, box))
