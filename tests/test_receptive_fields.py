"""Receptive fields, against the pixels that a unit's gradient really reaches."""

import numpy as np
import pytest

import tatamu
from tatamu import nn
from tatamu.explain.summary import summarise
from tatamu.nn import functional as F

SHAPE = (1, 24, 30)


def blur(x, **settings):
    return F.conv2d(x, np.ones((1, 1, 2, 3)), **settings)


NETWORKS = {
    "strides": lambda x: blur(F.avg_pool2d(blur(x, stride=(1, 2), padding=1), (3, 2), 2)),
    "dilation": lambda x: blur(blur(x, dilation=(3, 2), padding="same"), stride=2),
    "skip": lambda x: blur(x + blur(blur(x, padding="same"), padding="same")),
    "padded and cut": lambda x: blur(F.pad(x, (2, 1, 3, 0))[..., 1::2, 3:-2]),
    "mirrored": lambda x: blur(blur(x)[..., ::-1, ::-2], padding=1),
    "gated by a pool": lambda x: blur(blur(x) * F.adaptive_avg_pool2d(x, 1), stride=2),
    "gated by its rows": lambda x: blur(x * x.mean(3, keepdim=True)),
}


class Function(nn.Module):
    def __init__(self, function):
        self.forward = function


@pytest.mark.parametrize("name", NETWORKS)
def test_a_field_is_the_box_around_the_pixels_that_matter(name):
    function = NETWORKS[name]
    row = summarise(Function(function), SHAPE)[-1]
    for unit in (2, 3), (row.shape[1] - 3, row.shape[2] - 4):
        slopes = tatamu.grad(lambda x, at=unit: function(x)[0, 0, *at], device="reference")
        reached = np.nonzero(slopes(np.ones((1, *SHAPE)))[0, 0])
        for field, index, pixels in zip(row.fields, unit, reached, strict=True):
            assert field.start + index * field.jump == pixels.min()
            assert field.size == np.ptp(pixels) + 1
