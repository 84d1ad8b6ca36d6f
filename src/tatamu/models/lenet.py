"""LeNet-5 (LeCun, Bottou, Bengio and Haffner, 1998)."""

from tatamu import nn
from tatamu.graph import Shape


def lenet5(classes: int, input_shape: Shape) -> nn.Module:
    """As it is used today, with ReLU and plain average pooling."""
    channels, *sides = input_shape
    padding = tuple(max(0, (33 - side) // 2) for side in sides)  # up to the paper's 32x32
    height, width = ((side + 2 * pad - 12) // 4 for side, pad in zip(sides, padding, strict=True))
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
