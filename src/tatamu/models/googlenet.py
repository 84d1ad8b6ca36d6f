"""GoogLeNet (Szegedy et al., 2014)."""

from collections.abc import Callable

from tatamu import nn
from tatamu.graph import Shape
from tatamu.models.heads import output_size
from tatamu.nn import functional as F
from tatamu.nn.containers import conv_relu
from tatamu.nn.tensor import Result

# fmt: off
MODULES = {
    #      in   1x1  3x3  5x5  reduce 3x3, 5x5  pool
    "3a": (192,  64, 128,  32,   96, 16,         32),   # 28x28
    "3b": (256, 128, 192,  96,  128, 32,         64),
    "4a": (480, 192, 208,  48,   96, 16,         64),   # 14x14
    "4b": (512, 160, 224,  64,  112, 24,         64),
    "4c": (512, 128, 256,  64,  128, 24,         64),
    "4d": (512, 112, 288,  64,  144, 32,         64),
    "4e": (528, 256, 320, 128,  160, 32,        128),
    "5a": (832, 256, 320, 128,  160, 32,        128),   # 7x7
    "5b": (832, 384, 384, 128,  192, 48,        128),
}
# fmt: on


def _stage(number: int, unit: Callable[..., nn.Module], largest: int) -> dict[str, nn.Module]:
    return {
        f"inception{name}": nn.Inception(*widths, unit=unit, largest=largest)
        for name, widths in MODULES.items()
        if name.startswith(str(number))
    }


def _halve(side: int = 3) -> nn.Module:
    return nn.MaxPool2d(side, stride=2, ceil_mode=True)


def _head(dropout: float, classes: int) -> dict[str, nn.Module]:
    return {
        "avgpool": nn.AdaptiveAvgPool2d(1),
        "flatten": nn.Flatten(),
        "dropout": nn.Dropout(dropout),
        "fc": nn.Linear(1024, classes),
    }


def conv_bn_relu(inputs: int, outputs: int, side: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(
        conv=nn.Conv2d(inputs, outputs, side, stride, padding=side // 2, bias=False),
        bn=nn.BatchNorm2d(outputs, eps=0.001),
        relu=nn.ReLU(),
    )


def googlenet(classes: int, input_shape: Shape) -> nn.Module:
    """With torchvision's shapes: BatchNorm, 3x3 in the "5x5" branch, and no auxiliary heads."""
    return nn.Sequential(
        conv1=conv_bn_relu(input_shape[0], 64, 7, stride=2),
        maxpool1=_halve(),
        conv2=conv_bn_relu(64, 64, 1),
        conv3=conv_bn_relu(64, 192, 3),
        maxpool2=_halve(),
        **_stage(3, conv_bn_relu, largest=3),
        maxpool3=_halve(),
        **_stage(4, conv_bn_relu, largest=3),
        maxpool4=_halve(2),
        **_stage(5, conv_bn_relu, largest=3),
        **_head(0.2, classes),
    )


def _auxiliary_pool() -> nn.Module:
    return nn.AvgPool2d(5, stride=3)


class AuxiliaryHead(nn.Module):
    """A small classifier halfway up. Its loss reaches the early layers by a short way."""

    def __init__(self, channels: int, pixels: int, classes: int) -> None:
        self.pool, self.conv = _auxiliary_pool(), conv_relu(channels, 128, 1)
        self.fc1, self.fc2 = nn.Linear(128 * pixels, 1024), nn.Linear(1024, classes)

    def forward(self, x: nn.Tensor) -> Result:
        hidden = F.relu(self.fc1(self.conv(self.pool(x)).flatten(1)))
        return F.aux_loss(x, self.fc2(F.dropout(hidden, 0.7)), weight=0.3)


def googlenet_2014(classes: int, input_shape: Shape) -> nn.Module:
    """The paper's 22 layers, with its two auxiliary heads."""
    below = {
        "conv1": conv_relu(input_shape[0], 64, 7, stride=2),
        "maxpool1": _halve(),
        "norm1": nn.LocalResponseNorm(5),
        "conv2": conv_relu(64, 64, 1),
        "conv3": conv_relu(64, 192, 3),
        "norm2": nn.LocalResponseNorm(5),
        "maxpool2": _halve(),
        **_stage(3, conv_relu, largest=5),
        "maxpool3": _halve(),
    }
    pooled = nn.Sequential(**below, pool=_auxiliary_pool())
    pixels = output_size(pooled, input_shape) // MODULES["4a"][0]  # which is its channels
    a, b, c, d, e = _stage(4, conv_relu, largest=5).values()
    return nn.Sequential(
        **below,
        inception4a=a,
        aux1=AuxiliaryHead(512, pixels, classes),
        inception4b=b,
        inception4c=c,
        inception4d=d,
        aux2=AuxiliaryHead(528, pixels, classes),
        inception4e=e,
        maxpool4=_halve(),
        **_stage(5, conv_relu, largest=5),
        **_head(0.4, classes),
    )
