"""Modules that join other modules."""

from collections.abc import Callable, Iterator
from typing import Any

from tatamu.errors import SettingError
from tatamu.nn import functional as F
from tatamu.nn.habits import kind_of
from tatamu.nn.layers import Conv2d, MaxPool2d, ReLU
from tatamu.nn.module import Module
from tatamu.nn.tensor import Operand, Result


class Sequential(Module):
    """Layers one after another. Those given by position are named "0", "1", ..."""

    def __init__(self, /, *layers: Any, **named: Module) -> None:
        if len(layers) == 1 and isinstance(layers[0], dict):
            named, layers = layers[0] | named, ()
        for name, layer in ({str(i): layer for i, layer in enumerate(layers)} | named).items():
            if not isinstance(layer, Module):
                raise SettingError(f"Sequential takes modules of tatamu.nn, not {kind_of(layer)}.")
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


def conv_relu(inputs: int, outputs: int, side: int, stride: int = 1) -> Module:
    return Sequential(conv=Conv2d(inputs, outputs, side, stride, padding=side // 2), relu=ReLU())


class Inception(Module):
    """Filters of three sizes and a max pool, side by side (Szegedy et al., 2014).

    Given only the first four arguments it is the paper's naive module. With the next three, cheap
    1x1 convolutions first reduce the channels that the large filters see, and those of the pool.
    """

    def __init__(
        self,
        in_channels: int,
        ch1x1: int,
        ch3x3: int,
        ch5x5: int,
        reduce3x3: int | None = None,
        reduce5x5: int | None = None,
        pool_proj: int | None = None,
        *,
        unit: Callable[[int, int, int], Module] = conv_relu,
        largest: int = 5,
    ) -> None:
        """`unit(inputs, outputs, side)` makes each convolution. `largest` replaces the side 5."""

        def branch(reduced: int | None, outputs: int, side: int) -> Module:
            if reduced is None:
                return unit(in_channels, outputs, side)
            return Sequential(unit(in_channels, reduced, 1), unit(reduced, outputs, side))

        self.branch1 = unit(in_channels, ch1x1, 1)
        self.branch2 = branch(reduce3x3, ch3x3, 3)
        self.branch3 = branch(reduce5x5, ch5x5, largest)
        self.branch4 = Sequential(MaxPool2d(3, stride=1, padding=1))
        if pool_proj is not None:
            self.branch4.append(unit(in_channels, pool_proj, 1))
        self.out_channels = ch1x1 + ch3x3 + ch5x5 + (pool_proj or in_channels)

    def forward(self, x: Operand) -> Result:
        return F.cat([self.branch1(x), self.branch2(x), self.branch3(x), self.branch4(x)], dim=1)
