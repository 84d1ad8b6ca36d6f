"""A new last layer for a pretrained network, solved for in one go.

The rest of the network runs once on each photo. Ridge regression from those features to the classes
has a closed form. So has each photo's score from a fit that leaves that photo out, which gives a
second opinion on every label.
"""

import itertools

import numpy as np

from tatamu.cluster import Cluster
from tatamu.data.examples import Examples
from tatamu.formats.model import Model, logits
from tatamu.formats.model_file import storable_graph
from tatamu.graph import Array
from tatamu.nn import Module, Tensor
from tatamu.progress import Reporter
from tatamu.training.calibration import fit_temperature, probabilities
from tatamu.training.opinions import opinions_of
from tatamu.training.scoring import Scorer

MOST_PHOTOS = 3000  # the solution takes time as their cube, and fine-tuning will see the rest
PENALTY = 1.0  # as a multiple of a photo's squared features
SOFTNESS = 0.8  # the scores' spread. A surer last layer would leave fine-tuning no gradient.


class Features(Module):
    """What the network's last layer sees."""

    def __init__(self, network: Module) -> None:
        self.network = network

    def forward(self, x: Tensor) -> Tensor:
        return Tensor(logits(self.network(x)).node.inputs[0])


def fit_head(
    model: Model,
    examples: Examples,
    rows: Array,
    scorer: Scorer,
    reporter: Reporter,
    cluster: Cluster,
) -> Array | None:
    """`scorer` is that of the network's `Features`.

    Gives an opinion on each of `rows`, or None if the network does not end in a dense layer.
    """
    traced = storable_graph(model.network, model.preprocessing.shape)
    last = logits(Tensor(traced.graph.outputs[0])).node
    if last.op != "linear" or [x.op for x in last.inputs[1:]] != ["parameter"] * 2:
        return None
    weight, bias = (traced.trace.weights[x.attrs["name"]] for x in last.inputs[1:])
    if weight.frozen:
        return None

    labels = examples.labels[rows]
    order = _every_class_first(labels)
    fitted, rest = order[:MOST_PHOTOS], order[MOST_PHOTOS:]
    features = scorer.in_batches(examples, rows[fitted], reporter, "Fitting the last layer")
    problem = np.concatenate([*features]), labels[fitted], len(model.classes)
    weights, biases, scores = map(
        cluster.from_first, [None] * 3 if cluster.rank else _ridge(*problem)
    )
    weight.data, bias.data = weights * SOFTNESS, biases * SOFTNESS
    model.temperature = fit_temperature(scores * SOFTNESS, labels[fitted])

    others = scorer.in_batches(examples, rows[rest], reporter, "Checking labels")
    all_scores = itertools.chain([scores], (x @ weights.T + biases for x in others))
    chances = (probabilities(each * SOFTNESS, model.temperature) for each in all_scores)
    return opinions_of(chances, labels[order])[order.argsort()]


def _every_class_first(labels: Array) -> Array:
    """An order in which the classes take turns, so that any start of it holds the rare ones."""
    shuffled = np.random.default_rng(0).permutation(len(labels))
    by_class = shuffled[np.argsort(labels[shuffled], kind="stable")]
    turn = np.arange(len(labels)) - np.searchsorted(labels[by_class], labels[by_class])
    return by_class[np.argsort(turn, kind="stable")]


def _ridge(features: Array, labels: Array, classes: int) -> tuple[Array, Array, Array]:
    """Weights, biases, and each row's scores from a fit without it. Every class counts the same."""
    counts = np.bincount(labels, minlength=classes)
    importance = len(labels) / (counts > 0).sum() / counts[labels]
    centre, spread = features.mean(0), features.std(0)
    # The floor keeps nearly constant features small.
    scale = 1 / (spread + np.median(spread) / 10 + spread.mean() / 100 + 1e-12)
    features -= centre
    features *= scale

    gram = (features @ features.T).astype(np.float64)
    unit = gram.trace() / len(gram) + 1e-12
    offset = 100 * unit  # a constant feature, so large that its weight goes unpenalised
    inverse = np.linalg.inv(gram + offset + np.diag(PENALTY * unit / importance))
    targets = labels[:, None] == np.arange(classes)
    dual = inverse @ targets
    left_out = targets - dual / inverse.diagonal()[:, None]

    # A rare class's scores come out low and close together. Give all classes one mean and spread.
    middle = np.average(left_out, 0, importance)
    widths = np.sqrt(np.average((left_out - middle) ** 2, 0, importance))
    gain = 1 / np.maximum(widths, np.median(widths) / 3 + 1e-3)
    weights = (dual * gain).T.astype(np.float32) @ features * scale
    biases = (offset * dual.sum(0) - middle) * gain - weights @ centre
    return weights, biases, (left_out - middle) * gain
