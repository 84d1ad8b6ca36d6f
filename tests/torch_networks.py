"""Networks in PyTorch, written from their papers with torchvision's names."""

import torch
from torch import nn


class Named(nn.Module):
    """Runs its children in order."""

    def __init__(self, **children):
        super().__init__()
        for name, child in children.items():
            self.add_module(name, child)

    def forward(self, x):
        for child in self.children():
            x = child(x)
        return x


class Flatten(nn.Module):
    """In the way that makes an exporter write shape arithmetic."""

    def forward(self, x):
        return x.reshape(x.size(0), -1)


def lenet5(classes):
    return Named(
        conv1=nn.Conv2d(1, 6, 5, padding=2),
        a=nn.Sequential(nn.ReLU(), nn.AvgPool2d(2)),
        conv2=nn.Conv2d(6, 16, 5),
        b=nn.Sequential(nn.ReLU(), nn.AvgPool2d(2), Flatten()),
        fc1=nn.Linear(400, 120),
        c=nn.ReLU(),
        fc2=nn.Linear(120, 84),
        d=nn.ReLU(),
        fc3=nn.Linear(84, classes),
    )


def conv_relu(*arguments, **options):
    return [nn.Conv2d(*arguments, **options), nn.ReLU()]


def dense_head(inputs, classes, hidden=4096):
    return nn.Sequential(
        *(nn.Linear(inputs, hidden), nn.ReLU(), nn.Dropout(0)),
        *(nn.Linear(hidden, hidden), nn.ReLU(), nn.Dropout(0)),
        nn.Linear(hidden, classes),
    )


def alexnet(classes):
    pool = nn.MaxPool2d(3, 2)
    features = [*conv_relu(3, 64, 11, 4, 2), pool, *conv_relu(64, 192, 5, 1, 2), pool]
    for sides in (192, 384), (384, 256), (256, 256):
        features += conv_relu(*sides, 3, 1, 1)
    head = dense_head(9216, classes)
    return Named(
        features=nn.Sequential(*features, pool),
        avgpool=nn.Sequential(nn.AdaptiveAvgPool2d(6), Flatten()),
        classifier=nn.Sequential(nn.Dropout(0), *head[:5], head[6]),
    )


def alexnet_2012(classes, side=6):
    tail = [nn.LocalResponseNorm(5, 5e-4, 0.75, 2), nn.MaxPool2d(3, 2)]
    features = [*conv_relu(3, 96, 11, 4, 2), *tail, *conv_relu(96, 256, 5, 1, 2, groups=2), *tail]
    for inputs, outputs, groups in (256, 384, 1), (384, 384, 2), (384, 256, 2):
        features += conv_relu(inputs, outputs, 3, 1, 1, groups=groups)
    return Named(
        features=nn.Sequential(*features, tail[1], Flatten()),
        classifier=dense_head(256 * side * side, classes),
    )


def vgg(depths, norm, classes, hidden=4096):
    features, inputs = [], 3
    for outputs, depth in zip([64, 128, 256, 512, 512], depths, strict=True):
        for _ in range(depth):
            features.append(nn.Conv2d(inputs, outputs, 3, 1, 1))
            features += [nn.BatchNorm2d(outputs), nn.ReLU()] if norm else [nn.ReLU()]
            inputs = outputs
        features.append(nn.MaxPool2d(2))
    return Named(
        features=nn.Sequential(*features),
        avgpool=nn.Sequential(nn.AdaptiveAvgPool2d(7), nn.Flatten()),
        classifier=dense_head(25088, classes, hidden),
    )


class Block(nn.Module):
    def __init__(self, inputs, width, stride, bottleneck):
        super().__init__()
        outputs = width * 4 if bottleneck else width
        plan = [(inputs, width, 3, stride), (width, width, 3, 1)]
        if bottleneck:
            plan = [(inputs, width, 1, 1), (width, width, 3, stride), (width, outputs, 1, 1)]
        self.depth = len(plan)
        for i, (a, b, side, step) in enumerate(plan, 1):
            self.add_module(f"conv{i}", nn.Conv2d(a, b, side, step, side // 2, bias=False))
            self.add_module(f"bn{i}", nn.BatchNorm2d(b))
        projection = nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs)
        self.downsample = nn.Sequential(*projection if stride > 1 or inputs != outputs else ())

    def forward(self, x):
        y = x
        for i in range(1, self.depth + 1):
            y = getattr(self, f"bn{i}")(getattr(self, f"conv{i}")(y.relu() if i > 1 else y))
        return (y + self.downsample(x)).relu()


def resnet(depths, bottleneck, classes):
    stages, inputs = {}, 64
    for stage, depth in enumerate(depths):
        blocks = []
        for i in range(depth):
            blocks.append(Block(inputs, 64 << stage, 2 if stage and not i else 1, bottleneck))
            inputs = (256 if bottleneck else 64) << stage
        stages[f"layer{stage + 1}"] = nn.Sequential(*blocks)
    return Named(
        conv1=nn.Conv2d(3, 64, 7, 2, 3, bias=False),
        bn1=nn.BatchNorm2d(64),
        maxpool=nn.Sequential(nn.ReLU(), nn.MaxPool2d(3, 2, 1)),
        **stages,
        avgpool=nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten()),
        fc=nn.Linear(inputs, classes),
    )


def unit(inputs, outputs, side, stride=1, groups=1, activation=nn.ReLU, norm=True):
    return Named(
        conv=nn.Conv2d(inputs, outputs, side, stride, side // 2, groups=groups, bias=not norm),
        bn=nn.BatchNorm2d(outputs, eps=0.001) if norm else nn.Identity(),
        activation=activation(),
    )


class Branches(Named):
    def forward(self, x):
        return torch.cat([child(x) for child in self.children()], 1)


def googlenet(classes, published=False):
    """As `published`, without its auxiliary heads."""

    def conv(*arguments):
        return unit(*arguments, norm=not published)

    def inception(inputs, a, b1, b2, c1, c2, d):
        return Branches(
            branch1=conv(inputs, a, 1),
            branch2=nn.Sequential(conv(inputs, b1, 1), conv(b1, b2, 3)),
            branch3=nn.Sequential(conv(inputs, c1, 1), conv(c1, c2, 5 if published else 3)),
            branch4=nn.Sequential(nn.MaxPool2d(3, 1, 1), conv(inputs, d, 1)),
        )

    def pool(side=3):
        return nn.MaxPool2d(side, 2, ceil_mode=True)

    def norm():
        return nn.LocalResponseNorm(5) if published else nn.Identity()

    return Named(
        conv1=conv(3, 64, 7, 2),
        maxpool1=nn.Sequential(pool(), norm()),
        conv2=conv(64, 64, 1),
        conv3=conv(64, 192, 3),
        maxpool2=nn.Sequential(norm(), pool()),
        inception3a=inception(192, 64, 96, 128, 16, 32, 32),
        inception3b=inception(256, 128, 128, 192, 32, 96, 64),
        maxpool3=pool(),
        inception4a=inception(480, 192, 96, 208, 16, 48, 64),
        inception4b=inception(512, 160, 112, 224, 24, 64, 64),
        inception4c=inception(512, 128, 128, 256, 24, 64, 64),
        inception4d=inception(512, 112, 144, 288, 32, 64, 64),
        inception4e=inception(528, 256, 160, 320, 32, 128, 128),
        maxpool4=pool(3 if published else 2),
        inception5a=inception(832, 256, 160, 320, 32, 128, 128),
        inception5b=inception(832, 384, 192, 384, 48, 128, 128),
        avgpool=nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten()),
        fc=nn.Linear(1024, classes),
    )


class Residual(nn.Sequential):
    def forward(self, x):
        return x + super().forward(x)


class Gate(nn.Sequential):
    """Squeeze and excitation."""

    def forward(self, x):
        return x * super().forward(x.mean((2, 3), keepdim=True))


def mobile(classes, activation=nn.ReLU6, gate=None, stages=None):
    """Inverted residual blocks. By default MobileNetV2; with a gate, like V3 and EfficientNet."""
    stages = stages or [
        *[(1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2)],
        *[(6, 96, 3, 1), (6, 160, 3, 2), (6, 320, 1, 1)],
    ]
    layers, inputs = [unit(3, 32, 3, 2, activation=activation)], 32
    for expansion, outputs, count, stride in stages:
        for step in [stride] + [1] * (count - 1):
            wide = inputs * expansion
            block = [unit(inputs, wide, 1, activation=activation)] if expansion > 1 else []
            block.append(unit(wide, wide, 5 if gate else 3, step, wide, activation))
            if gate:
                block.append(
                    Gate(nn.Conv2d(wide, 8, 1), activation(), nn.Conv2d(8, wide, 1), gate())
                )
            block.append(unit(wide, outputs, 1, activation=nn.Identity))
            layers.append((Residual if (step, inputs) == (1, outputs) else nn.Sequential)(*block))
            inputs = outputs
    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(0.2), nn.Linear(4 * inputs, classes)]
    return nn.Sequential(*layers, unit(inputs, 4 * inputs, 1, activation=activation), *head)


def dense(classes):
    """Like DenseNet: each layer's output joins its input."""
    layers, channels = [nn.Conv2d(3, 24, 7, 2, 3), nn.MaxPool2d(3, 2, 1)], 24
    for _ in range(2):
        for _ in range(3):
            grow = nn.Sequential(
                nn.BatchNorm2d(channels), nn.ReLU(), nn.Conv2d(channels, 12, 3, 1, 1)
            )
            layers.append(Branches(old=nn.Identity(), new=grow))
            channels += 12
        layers += [nn.BatchNorm2d(channels), nn.ReLU(), nn.AvgPool2d(2)]
    return nn.Sequential(*layers, nn.AdaptiveMaxPool2d(1), Flatten(), nn.Linear(channels, classes))


TWINS = {
    "lenet5": lenet5,
    "alexnet": alexnet,
    "alexnet_2012": alexnet_2012,
    "vgg11_bn": lambda classes: vgg([1, 1, 2, 2, 2], True, classes),
    "vgg16": lambda classes: vgg([2, 2, 3, 3, 3], False, classes),
    "googlenet": googlenet,
    "googlenet_2014": lambda classes: googlenet(classes, published=True),
    "resnet18": lambda classes: resnet([2, 2, 2, 2], False, classes),
    "resnet50": lambda classes: resnet([3, 4, 6, 3], True, classes),
}
