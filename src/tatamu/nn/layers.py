"""The standard layers. Arguments, defaults and the names and layouts of weights are PyTorch's."""

import dataclasses
import math
from collections.abc import Iterator
from dataclasses import KW_ONLY, InitVar, dataclass
from typing import Any, dataclass_transform

import numpy as np

from tatamu.errors import SettingError, whole_number
from tatamu.graph import Shape
from tatamu.nn import functional as F
from tatamu.nn.functional import Size
from tatamu.nn.module import Module
from tatamu.nn.tensor import Operand, Parameter, Result


@dataclass_transform(eq_default=False)
class Layer(Module):
    """A module that is one operator. Its annotated attributes are its arguments."""

    is_layer = True

    def __init_subclass__(cls) -> None:
        # A user's subclass keeps the __init__ that it writes or inherits.
        if cls.__module__.startswith("tatamu."):
            dataclass(cls, eq=False, repr=False)

    def __str__(self) -> str:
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
    """Uniform within 1 / sqrt(inputs of one unit)."""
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
        self.weight, self.bias = _first_weights(shape, self.bias, seed)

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
        self.weight, self.bias = _first_weights((outputs, inputs), self.bias, seed)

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


class Flatten(Layer):
    start_dim: int = 1
    end_dim: int = -1

    def forward(self, x: Operand) -> Result:
        return F.flatten(x, self.start_dim, self.end_dim)


class ReLU(Layer):
    inplace: bool = False

    def forward(self, x: Operand) -> Result:
        return F.relu(x)


class Softmax(Layer):
    dim: int = 1

    def forward(self, x: Operand) -> Result:
        return F.softmax(x, self.dim)


class Sequential(Module):
    """Layers one after another. Those given by position are named "0", "1", ..."""

    def __init__(self, /, *layers: Module, **named: Module) -> None:
        if len(layers) == 1 and isinstance(layers[0], dict):
            layers, named = (), layers[0] | named
        for name, layer in ({str(i): layer for i, layer in enumerate(layers)} | named).items():
            if not isinstance(layer, Module):
                raise SettingError(f"Sequential takes modules such as nn.ReLU(), not {layer!r}.")
            setattr(self, name, layer)

    def __iter__(self) -> Iterator[Module]:
        return (layer for _, layer in self.named_children())

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __getitem__(self, index: int | slice) -> Any:
        """A slice shares its layers with the whole."""
        named = list(self.named_children())
        return Sequential(**dict(named[index])) if isinstance(index, slice) else named[index][1]

    def __setitem__(self, index: int, layer: Module) -> None:
        setattr(self, list(self.named_children())[index][0], layer)

    def append(self, layer: Module) -> None:
        setattr(self, str(len(self)), layer)

    def forward(self, x: Operand) -> Result:
        for layer in self:
            x = layer(x)
        return x
