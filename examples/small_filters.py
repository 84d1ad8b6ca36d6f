"""Do two 3x3 layers see what one 5x5 layer sees, with 18 weights in place of 25?"""

import numpy as np
from lab import Lab, Results, initialised, panels

import tatamu
from tatamu import nn

DESIGNS = {"one 3x3": [3], "two 3x3": [3, 3], "one 5x5": [5]}


def block(sides, channels):
    convolutions = (nn.Conv2d(channels, channels, side, padding="same") for side in sides)
    return nn.Sequential(*(layer for each in convolutions for layer in (each, nn.ReLU())))


def paths_to_the_centre(sides):
    """With every weight 1, an output's gradient counts the ways from each pixel to it."""
    layers = block(sides, 1)
    for name, parameter in layers.named_parameters():
        parameter.data = np.full(parameter.shape, 1 if name.endswith("weight") else 0)
    return tatamu.grad(lambda x: layers(x)[0, 0, 3, 3])(np.ones((1, 1, 7, 7)))[0, 0]


lab, results = Lab(__doc__), Results("After a 1x1 layer")
figure, (*pictures, axes) = panels(4, width=2.7)
for picture, (name, sides) in zip(pictures, DESIGNS.items(), strict=True):
    paths, weights = paths_to_the_centre(sides), sum(side * side for side in sides)
    print(f"{name}: {weights} weights for each pair of channels see {(paths > 0).sum()} pixels")
    picture.imshow(paths, cmap="Blues", vmin=0, vmax=max(2, paths.max()))
    picture.set(title=f"{name}, {weights} weights", xticks=[], yticks=[])
    for seed in lab.seeds:
        network = nn.Sequential(
            *(nn.Conv2d(1, 16, 1), nn.ReLU(), block(sides, 16), nn.MaxPool2d(7)),
            *(nn.Flatten(), nn.Linear(16 * 4 * 4, 10)),
        )
        classifier = lab.fit(initialised(network, seed), seed, 5, lr=0.01)
        results.add("Accuracy", name, lab.accuracy(classifier))

results.show(axes)
lab.save(figure)
