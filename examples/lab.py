"""What the experiments share: their options, their data, and drawing what they measure."""

import argparse
import itertools
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
import rich
from matplotlib.figure import Figure
from rich.table import Table

import tatamu
from tatamu.data.sources import Dataset

COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#555555"]  # Okabe and Ito's
MARKERS = "os^vDx"


class Lab:
    def __init__(self, description, data="digits", images=10_000):
        parser = argparse.ArgumentParser(description=description)
        parser.add_argument("--data", default=data, help="a data set's name or folder")
        parser.add_argument("--images", type=int, default=images, help="at most, to train on")
        parser.add_argument("--seeds", type=int, default=3)
        parser.add_argument("--effort", type=float, default=1, help="multiplies all epochs")
        parser.add_argument("--out", type=Path, default=Path(), help="the figure's folder")
        self.options = options = parser.parse_args()
        self.seeds, self._numbers = range(options.seeds), itertools.count(1)
        try:
            splits = [Dataset(options.data).read(split) for split in ("train", "test")]
        except tatamu.TatamuError as error:
            parser.error(str(error))
        self.train, self.test = (
            (x.images[: options.images], x.labels[: options.images]) for x in splits
        )

    def fit(self, network, seed, epochs, data=None, **options):
        epochs = max(1, round(epochs * self.options.effort))
        data = self.train if data is None else data
        print(f"Training network {next(self._numbers)}, with seed {seed}", file=sys.stderr)
        return tatamu.fit(data, network, epochs=epochs, seed=seed, progress=False, **options)

    def accuracy(self, classifier, data=None):
        """In per cent."""
        return 100 * classifier.evaluate(self.test if data is None else data).accuracy

    def save(self, figure):
        self.options.out.mkdir(parents=True, exist_ok=True)
        figure.savefig(path := self.options.out / f"{Path(sys.argv[0]).stem}.png", dpi=100)
        print(f"Saved {path}")


def initialised(network, seed):
    """With He initialisation, as the built-in networks have."""
    tatamu.models.he_initialise(network, seed)
    return network


def panels(count=1, width=5.2):
    figure = Figure(figsize=(width * count, 3.1), layout="constrained")
    return figure, figure.subplots(1, count)


class Results:
    """Values for each seed, by the line and the place along it."""

    def __init__(self, x_title, y_title="Test accuracy (%)"):
        self.titles, self.lines = (x_title, y_title), defaultdict(lambda: defaultdict(list))

    def add(self, line, x, value):
        self.lines[line][x].append(value)

    @property
    def places(self):
        return list(next(iter(self.lines.values())))

    def show(self, axes, log=False):
        """Prints each mean, and draws it, with the range over the seeds."""
        rich.print(self._table())
        self._draw(axes, log)

    def _table(self):
        table = Table(self.titles[0], *self.lines, title=self.titles[1])
        for x in self.places:
            seeds = (points[x] for points in self.lines.values())
            table.add_row(str(x), *(f"{np.mean(v):.1f} ± {np.ptp(v) / 2:.1f}" for v in seeds))
        return table

    def _draw(self, axes, log):
        places = self.places
        is_named = isinstance(places[0], str)
        for number, (name, points) in enumerate(self.lines.items()):
            values = np.array(list(points.values()))
            means = values.mean(1)
            reach = np.abs([means - values.min(1), values.max(1) - means])
            style = {"label": name, "color": COLOURS[number], "yerr": reach, "capsize": 2}
            if is_named:
                width = 0.8 / len(self.lines)
                lefts = np.arange(len(places)) - 0.4 + width * (number + 0.5)
                axes.bar_label(axes.bar(lefts, means, width, **style), fmt="%.1f", size=9)
                axes.set_xticks(range(len(places)), places)
                axes.margins(y=0.3)
            else:
                axes.errorbar(places, means, marker=MARKERS[number], markersize=4, **style)
        if log:
            axes.set_xscale("log")
            axes.set_xticks(places, map(str, places))
            axes.minorticks_off()
        axes.set(xlabel=self.titles[0], ylabel=self.titles[1])
        axes.spines[["top", "right"]].set_visible(False)
        if len(self.lines) > 1:
            axes.legend(frameon=False, fontsize=9, ncols=len(self.lines) if is_named else 1)
