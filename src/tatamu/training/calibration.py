"""From scores to probabilities that mean what they say (Guo et al., 2017).

A network's scores are all too large or all too small. Dividing them by one number, the
temperature, changes no answer and puts that right.
"""

import math

import numpy as np

from tatamu.graph import Array

SPREAD = 0.7  # of the temperature's logarithm, before any evidence


def log_softmax(scores: Array) -> Array:
    shifted = scores - scores.max(1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(1, keepdims=True))


def probabilities(scores: Array, temperature: float) -> Array:
    return np.exp(log_softmax(scores / temperature))


def mean_surprise(scores: Array, labels: Array) -> float:
    return -float(log_softmax(scores)[np.arange(len(labels)), labels].mean())


def fit_temperature(scores: Array, labels: Array) -> float:
    """The likeliest. Without a pull towards 1, a few right answers would be taken for certainty."""

    def cost(logarithm: float) -> float:
        surprise = len(labels) * mean_surprise(scores / math.exp(logarithm), labels)
        return surprise + (logarithm / SPREAD) ** 2 / 2

    low, high = -8.0, 8.0
    while high - low > 0.01:
        middle = (low + high) / 2
        low, high = (low, middle) if cost(middle) < cost(middle + 0.005) else (middle, high)
    return round(math.exp((low + high) / 2), 6)
