"""Arithmetic on places in arrays. It serves NumPy and every back end's kernels alike."""

import functools
import operator
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

# An int, a NumPy array of them, or an integer in a kernel: anything with the usual operators.
Place: TypeAlias = Any
Truth: TypeAlias = Any  # what comparing them gives


def ceil_div(a: Place, b: Place) -> Place:
    return (a + (b - 1)) // b


def even_share(count: int, most: int) -> int:
    """The size of the fewest equal parts, of at most `most` each, that cover `count`."""
    return ceil_div(count, ceil_div(count, max(1, most)))


def all_of(conditions: Iterable[Truth]) -> Truth:
    return functools.reduce(operator.and_, conditions, True)


def ravel(place: Sequence[Place], sides: Sequence[Place]) -> Place:
    """The number of the element at `place`, in an array with these sides."""
    number = 0
    for index, side in zip(place, sides, strict=True):
        number = number * side + index
    return number


def unravel(number: Place, sides: Sequence[Place]) -> tuple[Place, ...]:
    """The reverse. A number past the end gives a first index past the end."""
    places = []
    for side in reversed(sides[1:]):
        places.append(number % side)
        number = number // side
    return (number, *reversed(places))[: len(sides)]
