"""Activations beyond ReLU, spelt out in elementwise operators."""

import math

from tatamu.errors import SettingError
from tatamu.graph import Node
from tatamu.ops.elementwise import ONE, add, erf, greater, mul, relu, sigmoid, tanh, where
from tatamu.ops.record import Sample, composite

WIDE = [Sample((3, 35), spread=4.0), *ONE]


@composite(Sample((3, 35), low=-0.5, high=0.25), Sample((2, 9), low=None, high=0.0))
def clamp(x: Node, *, low: float | None, high: float | None) -> Node:
    if low is not None:
        x = where(greater(float(low), x), low, x)
    return x if high is None else where(greater(x, float(high)), high, x)


@composite(*WIDE)
def relu6(x: Node) -> Node:
    return clamp(relu(x), low=None, high=6)


@composite(Sample((2, 19, 3, 5), negative_slope=0.1))
def leaky_relu(x: Node, *, negative_slope: float) -> Node:
    return where(greater(x, 0), x, mul(x, float(negative_slope)))


@composite(*WIDE)
def silu(x: Node) -> Node:
    return mul(x, sigmoid(x))


@composite(*WIDE)
def hardsigmoid(x: Node) -> Node:
    return clamp(add(mul(x, 1 / 6), 0.5), low=0, high=1)


@composite(*WIDE)
def hardswish(x: Node) -> Node:
    return mul(x, hardsigmoid(x))


@composite(*WIDE, Sample((3, 35), spread=4.0, approximate="tanh"))
def gelu(x: Node, *, approximate: str = "none") -> Node:
    """x times the chance that a standard normal number is below it (Hendrycks and Gimpel, 2016)."""
    if approximate == "none":
        curve = erf(mul(x, math.sqrt(0.5)))
    elif approximate == "tanh":
        curve = tanh(mul(mul(x, math.sqrt(2 / math.pi)), add(mul(mul(x, x), 0.044715), 1)))
    else:
        raise SettingError(f'approximate must be "none" or "tanh", not {approximate!r}.')
    return mul(mul(x, 0.5), add(curve, 1))
