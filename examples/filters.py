"""Do several filters beat one? One convolution, with ever more of them."""

from lab import Lab, Results, initialised, panels

from tatamu import nn

lab, results = Lab(__doc__), Results("Filters")
for seed in lab.seeds:
    for filters in 1, 2, 4, 8, 16, 32:
        network = nn.Sequential(
            *(nn.Conv2d(1, filters, 5), nn.ReLU(), nn.MaxPool2d(4)),
            *(nn.Flatten(), nn.Linear(filters * 6 * 6, 10)),
        )
        classifier = lab.fit(initialised(network, seed), seed, 8, lr=0.015)
        results.add("One layer", filters, lab.accuracy(classifier))

figure, axes = panels()
results.show(axes, log=True)
lab.save(figure)
