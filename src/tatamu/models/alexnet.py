"""AlexNet (Krizhevsky, Sutskever and Hinton, 2012), and ZFNet (Zeiler and Fergus, 2013)."""

from tatamu import nn
from tatamu.graph import Shape
from tatamu.models.heads import dense_head, output_size


def alexnet(classes: int, input_shape: Shape) -> nn.Module:
    """In one tower and without normalisation, as in torchvision."""
    # fmt: off
    features = nn.Sequential(                                               # output at 224x224
        nn.Conv2d(input_shape[0], 64, 11, stride=4, padding=2), nn.ReLU(),  # 55x55
        nn.MaxPool2d(3, stride=2),                                          # 27x27
        nn.Conv2d(64, 192, 5, padding=2), nn.ReLU(),
        nn.MaxPool2d(3, stride=2),                                          # 13x13
        nn.Conv2d(192, 384, 3, padding=1), nn.ReLU(),
        nn.Conv2d(384, 256, 3, padding=1), nn.ReLU(),
        nn.Conv2d(256, 256, 3, padding=1), nn.ReLU(),
        nn.MaxPool2d(3, stride=2),                                          # 6x6
    )
    classifier = nn.Sequential(
        nn.Dropout(), nn.Linear(256 * 6 * 6, 4096), nn.ReLU(),
        nn.Dropout(), nn.Linear(4096, 4096), nn.ReLU(),
        nn.Linear(4096, classes),
    )
    # fmt: on
    return nn.Sequential(
        features=features,
        avgpool=nn.AdaptiveAvgPool2d(6),
        flatten=nn.Flatten(),
        classifier=classifier,
    )


def alexnet_2012(classes: int, input_shape: Shape) -> nn.Module:
    """Its two towers, one for each GPU, are groups. They meet in the third convolution."""
    # fmt: off
    features = nn.Sequential(                                               # output at 224x224
        nn.Conv2d(input_shape[0], 96, 11, stride=4, padding=2), nn.ReLU(),  # 55x55
        _normalisation(), nn.MaxPool2d(3, stride=2),                        # 27x27, also from 227
        nn.Conv2d(96, 256, 5, padding=2, groups=2), nn.ReLU(),
        _normalisation(), nn.MaxPool2d(3, stride=2),                        # 13x13
        nn.Conv2d(256, 384, 3, padding=1), nn.ReLU(),
        nn.Conv2d(384, 384, 3, padding=1, groups=2), nn.ReLU(),
        nn.Conv2d(384, 256, 3, padding=1, groups=2), nn.ReLU(),
        nn.MaxPool2d(3, stride=2),                                          # 6x6
    )
    # fmt: on
    classifier = dense_head(output_size(features, input_shape), classes)
    return nn.Sequential(features=features, flatten=nn.Flatten(), classifier=classifier)


def zfnet(classes: int, input_shape: Shape) -> nn.Module:
    """A finer first layer, after the authors looked at what AlexNet's filters had learnt."""
    # fmt: off
    features = nn.Sequential(                                               # output at 224x224
        nn.Conv2d(input_shape[0], 96, 7, stride=2, padding=1), nn.ReLU(),   # 110x110
        nn.MaxPool2d(3, stride=2, padding=1), _normalisation(),             # 55x55
        nn.Conv2d(96, 256, 5, stride=2), nn.ReLU(),                         # 26x26
        nn.MaxPool2d(3, stride=2, padding=1), _normalisation(),             # 13x13
        nn.Conv2d(256, 384, 3, padding=1), nn.ReLU(),
        nn.Conv2d(384, 384, 3, padding=1), nn.ReLU(),
        nn.Conv2d(384, 256, 3, padding=1), nn.ReLU(),
        nn.MaxPool2d(3, stride=2),                                          # 6x6
    )
    # fmt: on
    classifier = dense_head(output_size(features, input_shape), classes)
    return nn.Sequential(features=features, flatten=nn.Flatten(), classifier=classifier)


def _normalisation() -> nn.Module:
    """The paper multiplies a sum of five squares by 1e-4. The layer takes their mean."""
    return nn.LocalResponseNorm(5, alpha=5e-4, beta=0.75, k=2.0)
