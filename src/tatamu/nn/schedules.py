"""Learning rates, or any other setting of an optimiser, as functions of the step."""

import math
from collections.abc import Callable
from typing import TypeAlias

Schedule: TypeAlias = Callable[[float], float]


def cosine(start: float, steps: float, end: float = 0.0) -> Schedule:
    """Half a cosine wave from `start` to `end`, where it then stays."""

    def at(step: float) -> float:
        progress = step / steps if step < steps else 1.0
        return end + (start - end) * (1 + math.cos(math.pi * progress)) / 2

    return at


def one_cycle(
    peak: float,
    steps: int,
    warmup: float = 0.3,
    start: float | None = None,
    end: float | None = None,
) -> Schedule:
    """Up to `peak` over the first `warmup` share of the steps, then down to nearly nothing.

    The defaults are those of PyTorch's OneCycleLR.
    """
    start = peak / 25 if start is None else start
    top = max(0.0, warmup * steps - 1)
    rise = cosine(start, top, peak)
    fall = cosine(peak, max(1.0, steps - 1 - top), start / 1e4 if end is None else end)
    return lambda step: rise(step) if step <= top else fall(step - top)


def step_decay(start: float, every: int, factor: float = 0.1) -> Schedule:
    """Multiplied by `factor` after each `every` steps."""
    return lambda step: start * factor ** (step // every)
