"""Dropout, and the noise that drives it."""

import math

import numpy as np

from tatamu.errors import SettingError
from tatamu.graph import Array, Node, Shape
from tatamu.graph.places import Place
from tatamu.ops.elementwise import greater, mul, where
from tatamu.ops.movement import element
from tatamu.ops.record import Kind, Primitive, Sample, Training, composite

NOISE_LEVELS = 2**24  # the whole numbers that a float32 holds exactly
# A round of the hash: fold the high bits into the low ones, then multiply by a large odd number.
# These are the first 32 bits of the fractions of the golden ratio, e and pi, made odd.
ROUNDS = (0x9E3779B9, 0xB7E15163, 0x243F6A89)


def scramble(bits: Place) -> Place:
    """For unsigned 32-bit numbers, in NumPy or in a kernel."""
    for factor in ROUNDS:
        bits = (bits ^ bits // 2**16) * factor
    return bits


def _noise(key: Array, first_row: Array, *, shape: Shape, stream: int) -> Array:
    start = scramble(scramble(np.array([key], np.uint32)) + stream)
    skipped = np.array([first_row], np.uint32) * math.prod(shape[1:])
    bits = scramble(scramble(np.arange(math.prod(shape), dtype=np.uint32) + skipped) ^ start)
    return (bits // 2**8).reshape(shape)


# A hash of the key and the element's place in the whole batch. So it has no state, every back end
# and any number of ranks draw the same, and the backward pass draws it again instead of keeping it.
# As a view of its key, it is computed by each reader and never stored.
noise = Primitive("noise", Kind.VIEW, lambda *_, shape, stream: shape, _noise)


def _dropout_in_training(training: Training, x: Node, *, p: float) -> Node | None:
    if p == 0:
        return None
    key, first_row = (element(training.key, index) for index in (0, 1))
    drawn = noise(key, first_row, shape=x.shape, stream=next(training.streams))
    return where(greater(p * NOISE_LEVELS, drawn), 0, mul(x, 1 / (1 - p) if p < 1 else 0))


@composite(Sample((3, 19), p=0.5), in_training=_dropout_in_training)
def dropout(x: Node, *, p: float) -> Node:
    """Training zeroes values with chance `p` and scales the rest up, so inference does nothing."""
    if not 0 <= p <= 1:
        raise SettingError(f"p must be from 0 to 1, not {p}.")
    return x
