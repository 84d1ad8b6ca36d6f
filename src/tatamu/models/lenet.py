"""LeNet-5 (LeCun, Bottou, Bengio and Haffner, 1998)."""

import numpy as np

from tatamu import nn
from tatamu.graph import Shape
from tatamu.nn import functional as F
from tatamu.nn.tensor import Result


def lenet5(classes: int, input_shape: Shape) -> nn.Module:
    """As it is used today, with ReLU and plain average pooling."""
    padding, (height, width) = _geometry(input_shape)
    channels = input_shape[0]
    # fmt: off
    return nn.Sequential(                                   # output at 28x28
        conv1=nn.Conv2d(channels, 6, 5, padding=padding),   # 6x28x28
        relu1=nn.ReLU(),
        pool1=nn.AvgPool2d(2),                              # 6x14x14
        conv2=nn.Conv2d(6, 16, 5),                          # 16x10x10
        relu2=nn.ReLU(),
        pool2=nn.AvgPool2d(2),                              # 16x5x5
        flatten=nn.Flatten(),
        fc1=nn.Linear(16 * height * width, 120),
        relu3=nn.ReLU(),
        fc2=nn.Linear(120, 84),
        relu4=nn.ReLU(),
        fc3=nn.Linear(84, classes),
    )
    # fmt: on


# Table I of the paper: the maps of S2 that each of C3's 16 maps sees. They are runs of three,
# runs of four, two pairs apart, and all.
C3_INPUTS = [
    *({(first + i) % 6 for i in range(run)} for run in (3, 4) for first in range(6)),
    *({(first + i) % 6 for i in (0, 1, 3, 4)} for first in range(3)),
    set(range(6)),
]
# Each digit as the lit bars of a seven-segment display, and where those lie on 12x7 pixels.
# fmt: off
DIGIT_BARS = [
    "abcdef", "bc", "abdeg", "abcdg", "bcfg", "acdfg", "acdefg", "abc", "abcdefg", "abcdfg",
]
BARS = {
                          "a": np.s_[:2],
    "f": np.s_[:7, :2],                       "b": np.s_[:7, 5:],
                          "g": np.s_[5:7],
    "e": np.s_[5:, :2],                       "c": np.s_[5:, 5:],
                          "d": np.s_[10:],
}
# fmt: on


class ScaledTanh(nn.Module):
    """Scaled so that it takes 1 to 1 and -1 to -1."""

    def forward(self, x: nn.Tensor) -> Result:
        return 1.7159 * (x * (2 / 3)).tanh()


class Subsampling(nn.Module):
    """The sum of each 2x2 window, times a learnt factor, plus a learnt bias."""

    def __init__(self, channels: int) -> None:
        self.weight = nn.Parameter(np.full(channels, 0.25))
        self.bias = nn.Parameter(np.zeros(channels))

    def forward(self, x: nn.Tensor) -> Result:
        return F.avg_pool2d(x, 2) * (4 * self.weight[:, None, None]) + self.bias[:, None, None]


class SparseConv(nn.Module):
    """C3 has a 5x5 filter for 60 of the 96 pairs of maps. Those of the other pairs stay zero."""

    def __init__(self) -> None:
        pairs = [6 * output + i for output, inputs in enumerate(C3_INPUTS) for i in sorted(inputs)]
        self.placement = np.eye(96)[:, pairs]
        self.weight = nn.Parameter(np.zeros((len(pairs), 5, 5)))
        self.fan_in = len(pairs) * 25 / 16
        self.bias = nn.Parameter(np.zeros(16))

    def forward(self, x: nn.Tensor) -> Result:
        filters = F.linear(self.placement, self.weight.flatten(1).transpose(0, 1))
        return F.conv2d(x, filters.reshape(16, 6, 5, 5), self.bias)


class RadialBasis(nn.Module):
    """Scores a class by how near the input is to its fixed code: for a digit, a picture of it."""

    def __init__(self, classes: int) -> None:
        codes = np.random.default_rng(0).choice([-1, 1], (classes, 12, 7))
        if classes == len(DIGIT_BARS):
            codes[:] = -1
            for code, bars in zip(codes, DIGIT_BARS, strict=True):
                for bar in bars:
                    code[BARS[bar]] = 1
        self.codes = nn.Buffer(codes.reshape(classes, 84))

    def forward(self, x: nn.Tensor) -> Result:
        return -(x[:, None] - self.codes).square().sum(2)


def lenet5_1998(classes: int, input_shape: Shape) -> nn.Module:
    """The paper's seven layers."""
    padding, last_maps = _geometry(input_shape)
    # fmt: off
    return nn.Sequential(                                       # output at 28x28
        c1=nn.Conv2d(input_shape[0], 6, 5, padding=padding),    # 6x28x28
        tanh1=ScaledTanh(),
        s2=Subsampling(6),                                      # 6x14x14
        tanh2=ScaledTanh(),
        c3=SparseConv(),                                        # 16x10x10
        tanh3=ScaledTanh(),
        s4=Subsampling(16),                                     # 16x5x5
        tanh4=ScaledTanh(),
        c5=nn.Conv2d(16, 120, last_maps),                       # 120x1x1
        tanh5=ScaledTanh(),
        flatten=nn.Flatten(),
        f6=nn.Linear(120, 84),
        tanh6=ScaledTanh(),
        output=RadialBasis(classes),
    )
    # fmt: on


def _geometry(input_shape: Shape) -> tuple[Shape, Shape]:
    """The padding that brings small images up to the paper's 32x32, and the last maps' size."""
    padding = tuple(max(0, (33 - side) // 2) for side in input_shape[1:])
    sides = zip(input_shape[1:], padding, strict=True)
    return padding, tuple((side + 2 * pad - 12) // 4 for side, pad in sides)
