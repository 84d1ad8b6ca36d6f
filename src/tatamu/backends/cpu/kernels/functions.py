"""The functions that CPUs have no instruction for, on vectors."""

import math

from tatamu.backends.cpu.dsl import Bool, Float, choose
from tatamu.backends.rules.functions import MANTISSA, ROUNDER, Functions, polynomial

ONE_BITS = 127 * MANTISSA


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


def erf(x: Float) -> Float:
    """A ratio of polynomials, fitted for the least relative error up to where erf rounds to 1."""
    above = [1.12837911, 0.190407291, 0.0527488366, 0.00376565382, 0.000284883805, 2.05008405e-06]
    below = [1.0, 0.502076805, 0.114109457, 0.0149692902, 0.00116254494, 3.80917372e-05]
    size = abs(x) * polynomial(x * x, above) / polynomial(x * x, below)
    size = choose(~((abs(x) > 3.92) | (size > 1)), size, 1)
    return choose(x < 0, -size, size)


def truth(condition: Bool) -> Float:
    return choose(condition, Float.of(condition.k, 1), 0)


FUNCTIONS = Functions(choose, truth, exp, log, erf)
ELEMENTWISE = FUNCTIONS.by_name()
