"""Loops that add up terms, or find the largest."""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterator, Sequence

from tatamu.backends.cpu.dsl import Builder, Float, Index, Int, Variable, ceil_div, choose, minimum
from tatamu.backends.cpu.kernels.functions import FUNCTIONS

UNROLLED = 9  # loops of up to this many steps in all are written out
LONGEST_RUN = 256  # longer sums are made of partial sums, so that rounding errors stay small

Combine = Callable[[Float, Float], Float]
FOLDS: dict[str, tuple[float, Combine]] = {
    "reduce_sum": (0.0, operator.add),
    "reduce_max": (-math.inf, FUNCTIONS.larger),
    "max_of_numbers": (-math.inf, lambda a, b: choose(b > a, b, a)),
}


def fold(k: Builder, op: str, counts: Sequence[Index], term: Callable[..., Float]) -> Float:
    """The sum or maximum of `term(i, j, ...)` for i below counts[0], j below counts[1], ..."""
    neutral, combine = FOLDS[op]
    if (few := _few_steps(counts)) is not None:
        return functools.reduce(combine, (term(*step) for step in few))

    def over(indices: Iterator[Index], value: Callable[[Index], Float]) -> Float:
        result = Variable(k.constant(neutral))
        for index in indices:
            result.value = combine(result.value, value(index))
        return result.value

    def inner(index: Index) -> Float:
        return fold(k, op, counts[1:], functools.partial(term, index))

    if isinstance(count := counts[0], Int) or count <= LONGEST_RUN:
        return over(k.range(count), inner)

    def run(number: Index) -> Float:
        start = number * LONGEST_RUN
        return over(k.range(start, minimum(start + LONGEST_RUN, count)), inner)

    return fold(k, op, [ceil_div(count, LONGEST_RUN)], run)


def steps(k: Builder, counts: Sequence[Index]) -> Iterator[tuple[Index, ...]]:
    """Loops within loops, written out if they are short."""
    return _few_steps(counts) or k.product(*counts)


def _few_steps(counts: Sequence[Index]) -> Iterator[tuple[int, ...]] | None:
    known = [count for count in counts if isinstance(count, int)]
    if len(known) < len(counts) or math.prod(known) > UNROLLED:
        return None
    return itertools.product(*map(range, known))


def across_lanes(vector: Float, combine: Combine = operator.add) -> Float:
    """Every lane combined, in every lane."""
    for power in reversed(range(vector.k.lanes.bit_length() - 1)):
        vector = combine(vector, vector.shuffled(vector, (2**power).__xor__))
    return vector
