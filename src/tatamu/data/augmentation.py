"""What augmentation does to each image, and moving a whole batch of small ones at once."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tatamu.graph import Array

LEAST_SIDE = 0.85  # of a part, as a share of the photo's


def random_parts(count: int, rng: np.random.Generator) -> Array:
    """For each photo: left, top, right and bottom, as shares of its sides."""
    sides = rng.uniform(LEAST_SIDE, 1, (count, 2))
    corners = rng.uniform(0, 1 - sides)
    return np.column_stack([corners, corners + sides]).clip(0, 1)


def random_shifts(count: int, most: int, rng: np.random.Generator) -> Array:
    """For each image: how far down and how far along it is read from."""
    return rng.integers(0, 2 * most + 1, (2, count)).T - most


def shifted(images: Array, shifts: Array, most: int) -> Array:
    """The gap at the edge is filled with the image's reflection."""
    framed = np.pad(images, [(0, 0), (0, 0), (most, most), (most, most)], "reflect")
    tops, lefts = shifts.T + most
    return sliding_window_view(framed, images.shape[2:], (2, 3))[range(len(images)), :, tops, lefts]


def mirrored_in_turn(count: int, epoch: int, seed: int) -> Array:
    """Which images to mirror. Taking turns shows both sides of each in any two epochs, where
    chance would show one side twice half of the time."""
    return (np.random.default_rng([seed, 0, 2]).integers(0, 2, count) + epoch) % 2 == 1
