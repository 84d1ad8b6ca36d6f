"""ResNet (He, Zhang, Ren and Sun, 2015): each block learns what to add to its input."""

from collections.abc import Callable, Sequence

from tatamu import nn
from tatamu.graph import Shape
from tatamu.nn import functional as F
from tatamu.nn.tensor import Result

Shortcut = Callable[[int, int, int], nn.Module | None]  # from inputs, outputs and stride


def _conv(inputs: int, outputs: int, side: int, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, side, stride, padding=side // 2, bias=False)


def projection(inputs: int, outputs: int, stride: int) -> nn.Module:
    """The paper's option B: a 1x1 convolution, where the shape changes."""
    if (inputs, stride) == (outputs, 1):
        return nn.Identity()
    return nn.Sequential(_conv(inputs, outputs, 1, stride), nn.BatchNorm2d(outputs))


class Padded(nn.Module):
    """The paper's option A, with no weights: every other pixel, and zeros for the new channels."""

    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        self.margin, self.stride = (outputs - inputs) // 2, stride

    def forward(self, x: nn.Tensor) -> Result:
        if self.stride == 1:
            return x
        return F.pad(
            x[:, :, :: self.stride, :: self.stride], (0, 0, 0, 0, self.margin, self.margin)
        )


class BasicBlock(nn.Module):
    expansion = 1

    def __init__(self, inputs: int, width: int, stride: int, shortcut: Shortcut) -> None:
        self.conv1, self.bn1 = _conv(inputs, width, 3, stride), nn.BatchNorm2d(width)
        self.conv2, self.bn2 = _conv(width, width, 3), nn.BatchNorm2d(width)
        self.downsample = shortcut(inputs, width, stride)

    def forward(self, x: nn.Tensor) -> Result:
        y = self.bn2(self.conv2(F.relu(self.bn1(self.conv1(x)))))
        return F.relu(y if self.downsample is None else y + self.downsample(x))


class Bottleneck(nn.Module):
    """Narrows, filters and widens again. As in torchvision, the 3x3 layer takes the stride."""

    expansion = 4

    def __init__(self, inputs: int, width: int, stride: int, shortcut: Shortcut) -> None:
        self.conv1, self.bn1 = _conv(inputs, width, 1), nn.BatchNorm2d(width)
        self.conv2, self.bn2 = _conv(width, width, 3, stride), nn.BatchNorm2d(width)
        self.conv3, self.bn3 = _conv(width, 4 * width, 1), nn.BatchNorm2d(4 * width)
        self.downsample = shortcut(inputs, 4 * width, stride)

    def forward(self, x: nn.Tensor) -> Result:
        y = F.relu(self.bn1(self.conv1(x)))
        y = self.bn3(self.conv3(F.relu(self.bn2(self.conv2(y)))))
        return F.relu(y if self.downsample is None else y + self.downsample(x))


Block = type[BasicBlock] | type[Bottleneck]

IMAGENET: dict[int, tuple[Block, Sequence[int]]] = {
    18: (BasicBlock, (2, 2, 2, 2)),
    34: (BasicBlock, (3, 4, 6, 3)),
    50: (Bottleneck, (3, 4, 6, 3)),
    101: (Bottleneck, (3, 4, 23, 3)),
    152: (Bottleneck, (3, 8, 36, 3)),
}


def _body(
    block: Block, width: int, depths: Sequence[int], shortcut: Shortcut, classes: int
) -> dict[str, nn.Module]:
    """Each stage after the first halves the maps and doubles the width."""
    layers: dict[str, nn.Module] = {}
    inputs = width
    for number, depth in enumerate(depths):
        outputs = (width << number) * block.expansion
        first = block(inputs, width << number, 2 if number else 1, shortcut)
        rest = (block(outputs, width << number, 1, shortcut) for _ in range(depth - 1))
        layers[f"layer{number + 1}"], inputs = nn.Sequential(first, *rest), outputs
    head = {
        "avgpool": nn.AdaptiveAvgPool2d(1),
        "flatten": nn.Flatten(),
        "fc": nn.Linear(inputs, classes),
    }
    return layers | head


def resnet(layers: int, classes: int, input_shape: Shape) -> nn.Module:
    block, depths = IMAGENET[layers]
    # fmt: off
    return nn.Sequential(                                   # output at 224x224
        conv1=_conv(input_shape[0], 64, 7, stride=2),       # 112x112
        bn1=nn.BatchNorm2d(64),
        relu=nn.ReLU(),
        maxpool=nn.MaxPool2d(3, stride=2, padding=1),       # 56x56
        **_body(block, 64, depths, projection, classes),    # 56x56, 28x28, 14x14, 7x7
    )
    # fmt: on


def small_resnet(layers: int, skips: bool, classes: int, input_shape: Shape) -> nn.Module:
    """For CIFAR-10's 32x32. Without skips it is the paper's plain network."""
    shortcut: Shortcut = Padded if skips else lambda *_: None
    return nn.Sequential(
        conv1=_conv(input_shape[0], 16, 3),
        bn1=nn.BatchNorm2d(16),
        relu=nn.ReLU(),
        **_body(BasicBlock, 16, [(layers - 2) // 6] * 3, shortcut, classes),
    )
