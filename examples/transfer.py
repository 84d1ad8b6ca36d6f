"""Do early features carry over? Convolutions learnt on the digits 0 to 4 are frozen, and the dense
layers learn 5 to 9 from a few examples."""

import numpy as np
from lab import Lab, Results, panels

import tatamu

lab, results = Lab(__doc__), Results("Examples of each digit")
(images, labels), (test_images, test_labels) = lab.train, lab.test
test = test_images[test_labels >= 5], test_labels[test_labels >= 5] - 5

for seed in lab.seeds:
    rng = np.random.default_rng(seed)
    teacher = lab.fit("lenet5", seed, 10, (images[labels < 5], labels[labels < 5])).network
    learnt = {name: array for name, array in teacher.state_dict().items() if "conv" in name}
    for count in 1, 2, 5, 20, 100:
        rows = np.ravel([rng.choice(np.flatnonzero(labels == d), count) for d in range(5, 10)])
        for name in "learnt on 0 to 4, frozen", "random, frozen", "from scratch":
            network = tatamu.create_model("lenet5", classes=5, seed=100 + seed)
            network.load_state_dict(learnt if "learnt" in name else {}, strict=False)
            network[:6].freeze("frozen" in name)
            classifier = lab.fit(network, seed, 60, (images[rows], labels[rows] - 5), lr=0.005)
            results.add(name, count, lab.accuracy(classifier, test))

figure, axes = panels()
results.show(axes, log=True)
lab.save(figure)
