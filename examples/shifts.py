"""Does pooling tolerate small shifts? LeNet-5 with each kind, trained on centred digits only."""

import numpy as np
from lab import Lab, Results, initialised, panels

import tatamu
from tatamu import nn
from tatamu.nn import functional as F

POOLS = {
    "average": lambda: nn.AvgPool2d(2),
    "max": lambda: nn.MaxPool2d(2),
    "L2": lambda: nn.LPPool2d(2, 2),
    "weighted": lambda: nn.WeightedAvgPool2d(3, stride=2, padding=1),
    "none": nn.Identity,
}

lab = Lab(__doc__)
for column in range(4):
    lone = np.zeros((1, 1, 2, 4))
    lone[0, 0, 0, column] = 8
    print(f"An 8 in column {column} makes the first window's mean {F.avg_pool2d(lone, 2).flat[0]}")

accuracy = Results("Pixels to the right")
belief = Results("Pixels to the right", "One 7's probability of being a 7 (%)")
images, labels = lab.test
for seed in lab.seeds:
    for name, pool in POOLS.items():
        network = tatamu.create_model("lenet5")
        network.pool1, network.pool2 = pool(), pool()
        network.fc1 = nn.Linear(network[:7](np.zeros((1, 1, 28, 28))).size, 120)
        classifier = lab.fit(initialised(network, seed), seed, 6, lr=0.005)
        for shift in range(7):
            moved = np.pad(images, [(0, 0)] * 3 + [(shift, 0)])[..., :28]
            accuracy.add(name, shift, lab.accuracy(classifier, (moved, labels)))
            (answer,) = classifier.predict(moved[labels == 7][0], top=10)
            belief.add(name, shift, 100 * dict(answer.top)["7"])

figure, (left, right) = panels(2)
belief.show(left)
accuracy.show(right)
lab.save(figure)
