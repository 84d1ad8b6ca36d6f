"""The standard layers. Arguments, defaults and the names and layouts of weights are PyTorch's."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, InitVar, dataclass
from typing import Any, dataclass_transform

import numpy as np

from tatamu.errors import SettingError, whole_number
from tatamu.graph import Shape
from tatamu.nn import functional as F
from tatamu.nn.functional import Size
from tatamu.nn.module import Module
from tatamu.nn.tensor import Buffer, Operand, Parameter, Result


@dataclass_transform(eq_default=False)
class Layer(Module):
    """A module that is one operator. Its annotated attributes are its arguments."""

    is_layer = True

    def __init_subclass__(cls) -> None:
        # A user's subclass keeps the __init__ that it writes or inherits.
        if cls.__module__.startswith("tatamu."):
            dataclass(cls, eq=False, repr=False)

    def __repr__(self) -> str:
        shown = []
        for field in dataclasses.fields(self):  # type: ignore[arg-type]
            value = getattr(self, field.name)
            if field.name == "bias":
                value = value is not None
            if field.default is dataclasses.MISSING:
                shown.append(repr(value))
            elif value != field.default:
                shown.append(f"{field.name}={value!r}")
        return f"{type(self).__name__}({', '.join(shown)})"


def _first_weights(
    shape: Shape, bias: bool, seed: int | None
) -> tuple[Parameter, Parameter | None]:
    """Uniform within 1 / sqrt(inputs of one unit). A layer sets them in this order, PyTorch's."""
    limit, seeds = 1 / math.sqrt(math.prod(shape[1:])), np.random.SeedSequence(seed).spawn(2)

    def uniform(shape: Shape, seed: np.random.SeedSequence) -> Parameter:
        return Parameter.lazy(
            shape, lambda: np.random.default_rng(seed).uniform(-limit, limit, shape)
        )

    return uniform(shape, seeds[0]), uniform(shape[:1], seeds[1]) if bias else None


class Conv2d(Layer):
    """Each of `out_channels` filters slides over the image, and sums over the input's channels."""

    in_channels: int
    out_channels: int
    kernel_size: Size
    stride: Size = 1
    padding: Size | str = 0
    dilation: Size = 1
    groups: int = 1
    bias: Any = True  # becomes a Parameter, or None
    _: KW_ONLY
    seed: InitVar[int | None] = None

    def __post_init__(self, seed: int | None) -> None:
        groups = whole_number("groups", self.groups)
        inputs = whole_number("in_channels", self.in_channels)
        outputs = whole_number("out_channels", self.out_channels)
        if inputs % groups or outputs % groups:
            raise SettingError(f"groups={groups} must divide both {inputs} and {outputs} channels.")
        F.pair("stride", self.stride), F.pair("dilation", self.dilation), F.pads(self.padding)
        shape = (outputs, inputs // groups, *F.pair("kernel_size", self.kernel_size))
        self.weight, self.bias = _first_weights(shape, vars(self).pop("bias"), seed)
        self.fan_in = math.prod(shape[1:])

    def forward(self, x: Operand) -> Result:
        return F.conv2d(
            x, self.weight, self.bias, self.stride, self.padding, self.dilation, self.groups
        )


class Linear(Layer):
    """The affine, or fully connected, layer: x @ weight.T + bias."""

    in_features: int
    out_features: int
    bias: Any = True  # becomes a Parameter, or None
    _: KW_ONLY
    seed: InitVar[int | None] = None

    def __post_init__(self, seed: int | None) -> None:
        inputs = whole_number("in_features", self.in_features)
        outputs = whole_number("out_features", self.out_features)
        self.weight, self.bias = _first_weights((outputs, inputs), vars(self).pop("bias"), seed)
        self.fan_in = inputs

    def forward(self, x: Operand) -> Result:
        return F.linear(x, self.weight, self.bias)


class AvgPool2d(Layer):
    kernel_size: Size
    stride: Size | None = None
    padding: Size = 0
    ceil_mode: bool = False
    count_include_pad: bool = True

    def forward(self, x: Operand) -> Result:
        return F.avg_pool2d(
            x, self.kernel_size, self.stride, self.padding, self.ceil_mode, self.count_include_pad
        )


class MaxPool2d(Layer):
    kernel_size: Size
    stride: Size | None = None
    padding: Size = 0
    dilation: Size = 1
    _: KW_ONLY
    ceil_mode: bool = False

    def forward(self, x: Operand) -> Result:
        return F.max_pool2d(
            x, self.kernel_size, self.stride, self.padding, self.dilation, self.ceil_mode
        )


class LPPool2d(Layer):
    norm_type: float
    kernel_size: Size
    stride: Size | None = None
    ceil_mode: bool = False

    def forward(self, x: Operand) -> Result:
        return F.lp_pool2d(x, self.norm_type, self.kernel_size, self.stride, self.ceil_mode)


class WeightedAvgPool2d(Layer):
    kernel_size: Size
    stride: Size | None = None
    padding: Size = 0
    sigma: float = 1.0

    def forward(self, x: Operand) -> Result:
        return F.weighted_avg_pool2d(x, self.kernel_size, self.stride, self.padding, self.sigma)


class AdaptiveAvgPool2d(Layer):
    output_size: int | Sequence[int | None]

    def forward(self, x: Operand) -> Result:
        return F.adaptive_avg_pool2d(x, self.output_size)


class AdaptiveMaxPool2d(Layer):
    output_size: int | Sequence[int | None]

    def forward(self, x: Operand) -> Result:
        return F.adaptive_max_pool2d(x, self.output_size)


class BatchNorm2d(Layer):
    """Gives each channel a mean of 0 and a deviation of 1, then a learnt scale and shift."""

    num_features: int
    eps: float = 1e-5
    momentum: float | None = 0.1
    affine: bool = True
    track_running_stats: bool = True

    def __post_init__(self) -> None:
        zeros = np.zeros(whole_number("num_features", self.num_features))
        self.weight = Parameter(zeros + 1) if self.affine else None
        self.bias = Parameter(zeros) if self.affine else None
        self.running_mean, self.running_var, self.num_batches_tracked = (
            Buffer(first) if self.track_running_stats else None for first in (zeros, zeros + 1, 0)
        )

    def forward(self, x: Operand) -> Result:
        return F.batch_norm(
            x,
            self.running_mean,
            self.running_var,
            self.weight,
            self.bias,
            momentum=self.momentum,
            eps=self.eps,
            num_batches_tracked=self.num_batches_tracked,
        )


class LocalResponseNorm(Layer):
    size: int
    alpha: float = 1e-4
    beta: float = 0.75
    k: float = 1.0

    def forward(self, x: Operand) -> Result:
        return F.local_response_norm(x, self.size, self.alpha, self.beta, self.k)


class Dropout(Layer):
    p: float = 0.5
    inplace: bool = False

    def forward(self, x: Operand) -> Result:
        return F.dropout(x, self.p)


class Identity(Layer):
    def forward(self, x: Operand) -> Result:
        return x


class Flatten(Layer):
    start_dim: int = 1
    end_dim: int = -1

    def forward(self, x: Operand) -> Result:
        return F.flatten(x, self.start_dim, self.end_dim)


class ReLU(Layer):
    inplace: bool = False

    def forward(self, x: Operand) -> Result:
        return F.relu(x)


class ReLU6(Layer):
    inplace: bool = False

    def forward(self, x: Operand) -> Result:
        return F.relu6(x)


class LeakyReLU(Layer):
    negative_slope: float = 0.01
    inplace: bool = False

    def forward(self, x: Operand) -> Result:
        return F.leaky_relu(x, self.negative_slope)


class Tanh(Layer):
    def forward(self, x: Operand) -> Result:
        return F.tanh(x)


class Sigmoid(Layer):
    def forward(self, x: Operand) -> Result:
        return F.sigmoid(x)


class GELU(Layer):
    approximate: str = "none"

    def forward(self, x: Operand) -> Result:
        return F.gelu(x, self.approximate)


class SiLU(Layer):
    inplace: bool = False

    def forward(self, x: Operand) -> Result:
        return F.silu(x)


class Hardsigmoid(Layer):
    inplace: bool = False

    def forward(self, x: Operand) -> Result:
        return F.hardsigmoid(x)


class Hardswish(Layer):
    inplace: bool = False

    def forward(self, x: Operand) -> Result:
        return F.hardswish(x)


class Softmax(Layer):
    dim: int = 1

    def forward(self, x: Operand) -> Result:
        return F.softmax(x, self.dim)
