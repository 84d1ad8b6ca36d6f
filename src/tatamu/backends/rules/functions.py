"""Elementwise operators, from the few that each back end has to supply."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tatamu.backends.rules.point import Number
from tatamu.graph.places import Truth

MANTISSA = 2**23  # a float32's bits are (exponent + 127) * MANTISSA + fraction
ROUNDER = 1.5 * MANTISSA  # added to a float, it leaves the nearest whole number in the lowest bits


def polynomial(x: Number, coefficients: Sequence[float]) -> Number:
    """Horner's rule. The constant term comes first."""
    result = x.multiply_add(coefficients[-1], coefficients[-2])
    for coefficient in reversed(coefficients[:-2]):
        result = result.multiply_add(x, coefficient)
    return result


@dataclass(frozen=True)
class Functions:
    choose: Callable[[Truth, Number, Number], Number]
    truth: Callable[[Truth], Number]  # 1 or 0
    exp: Callable[[Number], Number]
    log: Callable[[Number], Number]
    erf: Callable[[Number], Number]

    def log1p(self, x: Number) -> Number:
        """log(1 + x), put right for what the sum has rounded away."""
        rounded = 1 + x
        return self.log(rounded) + (x - (rounded - 1)) / rounded

    def tanh(self, x: Number) -> Number:
        """Near 0 the closed form would cancel, so the series takes over."""
        series = x * polynomial(x * x, [1, -1 / 3, 2 / 15, -17 / 315, 62 / 2835])
        return self.choose(abs(x) < 0.25, series, 1 - 2 / (self.exp(x + x) + 1))

    def power(self, x: Number, p: Number) -> Number:
        """A negative number has whole powers only."""
        choose, size = self.choose, self.exp(p * self.log(abs(x)))
        signed = choose(_is_whole(p * 0.5), size, choose(_is_whole(p), -size, math.nan))
        return choose(~(p == 0), choose(x < 0, signed, size), 1)

    def nearest_whole(self, x: Number, low: int, high: int) -> Number:
        x = self.choose(x > low, x, low)
        return self.choose(x < high, x, high) + ROUNDER - ROUNDER

    def larger(self, a: Number, b: Number) -> Number:
        """Keeps a NaN from either side, unlike a processor's own maximum."""
        return self.choose(b.is_nan(), b, self.choose(b > a, b, a))

    def by_name(self) -> dict[str, Callable[..., Number]]:
        return {
            "add": lambda a, b: a + b,
            "sub": lambda a, b: a - b,
            "mul": lambda a, b: a * b,
            "div": lambda a, b: a / b,
            "neg": lambda x: -x,
            "exp": self.exp,
            "log": self.log,
            "log1p": self.log1p,
            "sqrt": lambda x: x.sqrt(),
            "absolute": abs,
            "tanh": self.tanh,
            "sigmoid": lambda x: 1 / (1 + self.exp(-x)),
            "erf": self.erf,
            "power": self.power,
            "normalise": lambda x, centre, factor, scale, shift: (x - centre).multiply_add(
                factor * scale, shift
            ),
            "relu": lambda x: self.choose(~(x < 0), x, 0),
            "greater": lambda a, b: self.truth(a > b),
            "equal": lambda a, b: self.truth(a == b),
            "where": lambda test, a, b: self.choose(~(test == 0), a, b),
            "to_uint8": lambda x: self.nearest_whole(x, 0, 255),
            "to_int8": lambda x: self.nearest_whole(x, -128, 127),
            "to_bfloat16": lambda x: x,  # storing it rounds it
            "copy": lambda x: x,
            "pause": lambda x: x,
        }


def _is_whole(x: Number) -> Truth:
    return (abs(x) + MANTISSA - MANTISSA == abs(x)) | (abs(x) > MANTISSA)
