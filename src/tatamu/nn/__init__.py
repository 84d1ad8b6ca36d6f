"""Building networks."""

from tatamu.nn import functional
from tatamu.nn.layers import (
    AvgPool2d,
    Conv2d,
    Flatten,
    Linear,
    MaxPool2d,
    ReLU,
    Sequential,
    Softmax,
)
from tatamu.nn.module import Module
from tatamu.nn.tensor import Buffer, Parameter, Tensor

__all__ = [
    "AvgPool2d",
    "Buffer",
    "Conv2d",
    "Flatten",
    "Linear",
    "MaxPool2d",
    "Module",
    "Parameter",
    "ReLU",
    "Sequential",
    "Softmax",
    "Tensor",
    "functional",
]
