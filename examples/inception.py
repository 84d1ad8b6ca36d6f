"""Do 1x1 reductions make Inception cheap? GoogLeNet's first module, with and without them."""

import timeit

import numpy as np
from lab import Lab, Results, initialised, panels

from tatamu import nn
from tatamu.explain.summary import summarise

SHAPE = (192, 28, 28)
MODULES = {
    "naive": nn.Inception(192, 64, 128, 32),
    "reduced": nn.Inception(192, 64, 128, 32, reduce3x3=96, reduce5x5=16, pool_proj=32),
}

lab = Lab(__doc__)
titles = "Parameters (thousands)", "Multiply-adds (millions)", "Time for 16 images (ms)"
parameters, work, time = tables = [Results("Module", title) for title in titles]
for seed in lab.seeds:
    images = np.random.default_rng(seed).standard_normal((16, *SHAPE), np.float32)
    for name, module in MODULES.items():
        initialised(module, seed)(images)  # the first call compiles
        seconds = timeit.repeat(lambda m=module, x=images: m(x), number=1, repeat=30)
        parameters.add(titles[0], name, module.parameter_count() / 1e3)
        work.add(titles[1], name, sum(row.multiply_adds for row in summarise(module, SHAPE)) / 1e6)
        time.add(titles[2], name, 1e3 * np.median(seconds))

figure, all_axes = panels(3, width=3)
for table, axes in zip(tables, all_axes, strict=True):
    table.show(axes)
lab.save(figure)
