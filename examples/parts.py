"""Does the first layer learn parts, and the second assemble them?

For each of LeNet-5's convolutions, it finds the filters that sevens excite more than other digits
do, and shows the patches of sevens that excite each of them most.
"""

import numpy as np
from lab import Lab
from matplotlib.figure import Figure

FILTERS, PATCHES = 4, 6
LAYERS = {"conv1": (2, 5, 1), "conv2": (5, 14, 2)}  # layers up to its ReLU, field's side, step

lab = Lab(__doc__)
images, labels = lab.test
sevens = np.pad(images[labels == 7, 0], [(0, 0), (2, 2), (2, 2)])  # as conv1 pads them
figure = Figure(figsize=(3.1 * len(lab.seeds), 4.6), layout="constrained")
grid = figure.subplots(2, len(lab.seeds), squeeze=False)

for seed in lab.seeds:
    classifier = lab.fit("lenet5", seed, 10)
    x = classifier.preprocessing.from_arrays(images)
    for row, (name, (depth, side, step)) in enumerate(LAYERS.items()):
        maps = classifier.network[:depth](x)
        peaks = maps.max((2, 3))
        liking = (peaks[labels == 7].mean(0) - peaks[labels != 7].mean(0)) / (peaks.std(0) + 1e-9)
        print(f"Seed {seed}, {name}: sevens excite a filter {liking.max():.1f} deviations more")

        sheet = np.full((FILTERS, side + 1, PATCHES, side + 1), np.nan)
        for line, filter_ in enumerate(np.argsort(-liking)[:FILTERS]):
            own = maps[labels == 7, filter_]
            for column, image in enumerate(np.argsort(-own.max((1, 2)))[:PATCHES]):
                top, left = step * np.array(np.unravel_index(own[image].argmax(), own.shape[1:]))
                sheet[line, :side, column, :side] = sevens[image, top:, left:][:side, :side]
        grid[row, seed].imshow(sheet.reshape(FILTERS * (side + 1), -1), cmap="gray")
        grid[row, seed].set_title(f"{name}, seed {seed}", size=10)
        grid[row, seed].set_axis_off()

lab.save(figure)
