"""The random weights that a built-in network starts from."""

import functools
import math
from typing import Any

import numpy as np

from tatamu import nn
from tatamu.errors import whole_number
from tatamu.graph import Array, Shape
from tatamu.nn.weights import Version


def he_initialise(network: nn.Module, seed: int | None) -> None:
    """Weights of variance 2 / inputs keep a signal's size through a ReLU (He et al., 2015).

    With PyTorch's smaller default it fades, layer by layer, until a deep network cannot learn.
    """
    layers: list[Any] = [m for _, m in network.named_modules() if hasattr(m, "fan_in")]
    seeds = np.random.SeedSequence(seed if seed is None else whole_number("seed", seed, 0, 2**64))
    for layer, own_seed in zip(layers, seeds.spawn(len(layers)), strict=True):
        layer.weight.version = Version(
            functools.partial(_normal, layer.weight.shape, layer.fan_in, own_seed)
        )
        if layer.bias is not None:
            layer.bias.data = np.zeros(layer.bias.shape, np.float32)


def _normal(shape: Shape, fan_in: float, seed: np.random.SeedSequence) -> Array:
    weights = np.random.default_rng(seed).standard_normal(shape, np.float32)
    weights *= math.sqrt(2 / fan_in)
    return weights
