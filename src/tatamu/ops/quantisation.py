"""Rounding to narrow types. Values stay floats here; a back end may store them in fewer bits."""

import math

import numpy as np

from tatamu.errors import SettingError, ShapeError, whole_number
from tatamu.graph import Array, Node, show
from tatamu.ops.elementwise import add, elementwise, mul, sub
from tatamu.ops.movement import view
from tatamu.ops.record import Primitive, Sample, composite

PICKING = ("max_pool2d", "flatten", "reshape", "cat")  # layers that give levels when given levels


def _rounding(name: str, low: int, high: int) -> Primitive:
    """To the nearest, with ties to even. NaN becomes `low`. A staircase has no slope."""

    def reference(x: Array) -> Array:
        return np.rint(np.fmin(np.fmax(x, low), high))

    return elementwise(name, reference, lambda dy, y, x: [None])


to_uint8, to_int8 = _rounding("to_uint8", 0, 255), _rounding("to_int8", -128, 127)


@composite(Sample((2, 19, 3, 5), scale=0.015625, zero=128), Sample((3, 35), scale=0.25, zero=0))
def quantise(x: Node, *, scale: float, zero: int) -> Node:
    """To levels from 0 to 255 that are `scale` apart, with 0 at the level `zero`."""
    if not 0 < scale < math.inf:
        raise SettingError(f"scale must be a number above 0, not {scale}.")
    return to_uint8(add(mul(x, 1 / scale), whole_number("zero", zero, least=0, most=255)))


@composite(Sample((3, 35), scale=0.25, zero=128))
def dequantise(levels: Node, *, scale: float, zero: int) -> Node:
    return mul(sub(levels, zero), float(scale))


@composite(Sample((19, 3, 2, 3), (19,), spread=60), Sample((5, 35), (5,), spread=60))
def dequantise_weights(levels: Node, scales: Node) -> Node:
    """From levels of -128 to 127, with a scale for each output channel."""
    if not levels.shape or scales.shape != levels.shape[:1]:
        raise ShapeError(f"expects a scale for each row of {show(levels.shape)}.")
    return mul(to_int8(levels), view(scales, shape=scales.shape + (1,) * (len(levels.shape) - 1)))
