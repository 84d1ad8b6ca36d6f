"""Fully connected layers only: the baseline that convolution is compared with."""

import math

from tatamu import nn
from tatamu.graph import Shape


def mlp(classes: int, input_shape: Shape) -> nn.Module:
    return nn.Sequential(
        flatten=nn.Flatten(),
        fc1=nn.Linear(math.prod(input_shape), 256),
        relu1=nn.ReLU(),
        fc2=nn.Linear(256, 128),
        relu2=nn.ReLU(),
        fc3=nn.Linear(128, classes),
    )
