"""VGG (Simonyan and Zisserman, 2014): nothing but 3x3 convolutions, and more of them."""

from tatamu import nn
from tatamu.graph import Shape
from tatamu.models.heads import dense_head

WIDTHS = (64, 128, 256, 512, 512)  # at 224, 112, 56, 28 and 14 pixels
DEPTHS = {11: (1, 1, 2, 2, 2), 13: (2, 2, 2, 2, 2), 16: (2, 2, 3, 3, 3), 19: (2, 2, 4, 4, 4)}


def vgg(layers: int, batch_norm: bool, classes: int, input_shape: Shape) -> nn.Module:
    features, channels = nn.Sequential(), input_shape[0]
    for width, depth in zip(WIDTHS, DEPTHS[layers], strict=True):
        for inputs in [channels] + [width] * (depth - 1):
            features.append(nn.Conv2d(inputs, width, 3, padding=1))
            if batch_norm:
                features.append(nn.BatchNorm2d(width))
            features.append(nn.ReLU())
        features.append(nn.MaxPool2d(2))
        channels = width
    return nn.Sequential(
        features=features,
        avgpool=nn.AdaptiveAvgPool2d(7),
        flatten=nn.Flatten(),
        classifier=dense_head(512 * 7 * 7, classes),
    )
