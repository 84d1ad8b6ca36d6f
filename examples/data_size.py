"""Do deeper networks need less data? One, two and four convolutions, with equally many weights."""

import itertools

import numpy as np
from lab import Lab, Results, initialised, panels

from tatamu import nn


def stage(*widths):
    pairs = itertools.pairwise(widths)
    convolutions = (nn.Conv2d(inputs, outputs, 3, padding=1) for inputs, outputs in pairs)
    return [*(layer for each in convolutions for layer in (each, nn.ReLU())), nn.MaxPool2d(2)]


NETWORKS = {
    "1 convolution": lambda: [*stage(1, 16), nn.Flatten(), nn.Linear(16 * 14 * 14, 10)],
    "2 convolutions": lambda: [*stage(1, 16), *stage(16, 49), nn.Flatten(), nn.Linear(49 * 49, 10)],
    "4 convolutions": lambda: [
        *(*stage(1, 16, 16), *stage(16, 32, 31)),
        *(nn.Flatten(), nn.Linear(31 * 49, 10)),
    ],
}

lab, results = Lab(__doc__), Results("Images")
for name, layers in NETWORKS.items():
    print(f"{name}: {nn.Sequential(*layers()).parameter_count():,} parameters")
    for seed in lab.seeds:
        for count in 100, 300, 1000, 3000, 10_000:
            rows = np.random.default_rng(seed).permutation(len(lab.train[1]))[:count]
            some = tuple(array[rows] for array in lab.train)
            network = initialised(nn.Sequential(*layers()), seed)
            epochs = min(60, 40_000 / count)
            classifier = lab.fit(network, seed, epochs, some, batch_size=50, lr=0.005)
            results.add(name, count, lab.accuracy(classifier))

figure, axes = panels()
results.show(axes, log=True)
lab.save(figure)
