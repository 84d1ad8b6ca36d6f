"""Elementwise operators on vectors, including those that CPUs have no instruction for."""

import math
from collections.abc import Callable, Sequence

from tatamu.backends.cpu.dsl import ROUNDER, Bool, Condition, Float, choose

MANTISSA = 2**23  # a float32's bits are (exponent + 127) * MANTISSA + fraction
ONE_BITS = 127 * MANTISSA


def polynomial(x: Float, coefficients: Sequence[float]) -> Float:
    """Horner's rule. The constant term comes first."""
    result = Float.of(x.k, coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = result.multiply_add(x, coefficient)
    return result


def exp(x: Float) -> Float:
    """e^x = 2^n e^r, with n whole and r so small that a short Taylor series is exact."""
    x = choose(~(x > 89), choose(~(x < -104), x, -104), 89)  # beyond lie only inf and 0
    n = x.multiply_add(1 / math.log(2), ROUNDER) - ROUNDER
    coarse_log2 = 355 / 512  # has so few bits that its product with n is exact
    r = n.multiply_add(coarse_log2 - math.log(2), n.multiply_add(-coarse_log2, x))
    result = polynomial(r, [1 / math.factorial(i) for i in range(8)])
    half = n.multiply_add(0.5, ROUNDER) - ROUNDER  # 2^n may be out of range where e^x is not
    for part in half, n - half:
        exponent = (part + ROUNDER).reinterpret() * MANTISSA + ONE_BITS
        result *= exponent.reinterpret()  # type: ignore[union-attr]
    return result


def log(x: Float) -> Float:
    """With x = 2^n m and m near 1, log m = 2 atanh((m - 1) / (m + 1)), a fast series."""
    bits = x.reinterpret()
    n = (bits + round((2 - math.sqrt(2)) * MANTISSA)) // MANTISSA - 127
    m = (bits - n * MANTISSA).reinterpret()
    s = (m - 1) / (m + 1)
    result = n.to_float().multiply_add(
        math.log(2), s * polynomial(s * s, [2 / i for i in range(1, 11, 2)])
    )
    outside = choose(~(x == 0), choose(x > 0, x, math.nan), -math.inf)
    return choose((x > 0) & (x < math.inf), result, outside)


def log1p(x: Float) -> Float:
    """log(1 + x), put right for what the sum has rounded away."""
    rounded = 1 + x
    return log(rounded) + (x - (rounded - 1)) / rounded


def tanh(x: Float) -> Float:
    """Near 0 the closed form would cancel, so the series takes over."""
    series = x * polynomial(x * x, [1, -1 / 3, 2 / 15, -17 / 315, 62 / 2835])
    return choose(abs(x) < 0.25, series, 1 - 2 / (exp(x + x) + 1))


def erf(x: Float) -> Float:
    """The Taylor series near 0; beyond, formula 7.1.26 of Abramowitz and Stegun."""
    terms = [(-1) ** n * 2 / math.sqrt(math.pi) / math.factorial(n) / (2 * n + 1) for n in range(6)]
    fit = [0, 0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429]
    size = 1 - polynomial(1 / abs(x).multiply_add(0.3275911, 1), fit) * exp(-x * x)
    return choose(abs(x) < 0.5, x * polynomial(x * x, terms), choose(x < 0, -size, size))


def power(x: Float, p: Float) -> Float:
    """A negative number has whole powers only."""
    size = exp(p * log(abs(x)))
    signed = choose(_is_whole(p * 0.5), size, choose(_is_whole(p), -size, math.nan))
    return choose(~(p == 0), choose(x < 0, signed, size), 1)


def _is_whole(x: Float) -> Condition:
    return (abs(x) + MANTISSA - MANTISSA == abs(x)) | (abs(x) > MANTISSA)


def nearest_whole(x: Float, low: int, high: int) -> Float:
    x = choose(x > low, x, low)
    return choose(x < high, x, high) + ROUNDER - ROUNDER


def larger(a: Float, b: Float) -> Float:
    """Keeps a NaN from either side, unlike the CPU's own maximum."""
    return choose(b.is_nan(), b, choose(b > a, b, a))


def truth(condition: Bool) -> Float:
    return choose(condition, Float.of(condition.k, 1), 0)


ELEMENTWISE: dict[str, Callable[..., Float]] = {
    "add": lambda a, b: a + b,
    "sub": lambda a, b: a - b,
    "mul": lambda a, b: a * b,
    "div": lambda a, b: a / b,
    "neg": lambda x: -x,
    "exp": exp,
    "log": log,
    "log1p": log1p,
    "sqrt": Float.sqrt,
    "absolute": abs,
    "tanh": tanh,
    "sigmoid": lambda x: 1 / (1 + exp(-x)),
    "erf": erf,
    "power": power,
    "normalise": lambda x, centre, factor, scale, shift: (x - centre).multiply_add(
        factor * scale, shift
    ),
    "relu": lambda x: choose(~(x < 0), x, 0),
    "greater": lambda a, b: truth(a > b),
    "equal": lambda a, b: truth(a == b),
    "where": lambda test, a, b: choose(~(test == 0), a, b),
    "to_uint8": lambda x: nearest_whole(x, 0, 255),
    "to_int8": lambda x: nearest_whole(x, -128, 127),
    "to_bfloat16": lambda x: x,  # storing it rounds it
    "copy": lambda x: x,
    "pause": lambda x: x,
}
