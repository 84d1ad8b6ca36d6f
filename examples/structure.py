"""Does convolution use the picture's structure? LeNet-5 against a fully connected network.

Moving the digits about should hurt the latter more. Shuffling the pixels, in the same way in every
image, takes the structure away and should hurt only LeNet-5.
"""

import numpy as np
from lab import Lab, Results, panels

lab, results = Lab(__doc__), Results("Digits")


def moved(images, rng):
    return np.stack([np.roll(image, rng.integers(-4, 5, 2), (1, 2)) for image in images])


def shuffled(images, _):
    """With a seed of its own, so that training and test images get the same order."""
    order = np.random.default_rng(0).permutation(images[0].size)
    return images.reshape(len(images), -1)[:, order].reshape(images.shape)


CHANGES = {"as they are": lambda images, _: images, "moved": moved, "pixels shuffled": shuffled}

for seed in lab.seeds:
    rng = np.random.default_rng(seed)
    for name, change in CHANGES.items():
        train, test = ((change(images, rng), labels) for images, labels in (lab.train, lab.test))
        for network in "lenet5", "mlp":
            results.add(network, name, lab.accuracy(lab.fit(network, seed, 10, train), test))

figure, axes = panels()
results.show(axes)
lab.save(figure)
