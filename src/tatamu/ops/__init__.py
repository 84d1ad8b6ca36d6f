"""One record for each operator: shape rule, NumPy reference, gradient rule and test samples.

An operator with samples belongs to the layer graph, so model files name it and its attributes.
One without is internal: it comes from lowering or autodiff, and is tested through the others.
"""

from tatamu.ops import (
    activations,
    convolution,
    dropout,
    elementwise,
    losses,
    movement,
    normalisation,
    pooling,
    quantisation,
    reduction,
    slicing,
    unfolding,
)
from tatamu.ops.record import OPS, Composite, Kind, Op, Primitive, constant, kind_of, primitive

__all__ = [
    "OPS",
    "Composite",
    "Kind",
    "Op",
    "Primitive",
    "activations",
    "constant",
    "convolution",
    "dropout",
    "elementwise",
    "kind_of",
    "losses",
    "movement",
    "normalisation",
    "pooling",
    "primitive",
    "quantisation",
    "reduction",
    "slicing",
    "unfolding",
]
