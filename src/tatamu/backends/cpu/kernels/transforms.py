"""Winograd's three small matrices, and applying one to a tile.

Filtering is multiplying polynomials, and a product of polynomials follows from its values at enough
points. So m outputs of an r-tap filter take m + r - 1 multiplications, not m * r:

    y = output @ ((filter @ g) * (input @ d))

In two dimensions each matrix is applied from both sides. A 4x4 tile of a 3x3 filter then takes 36
multiplications where it took 144, and the transforms are shared among all channels.
"""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from tatamu.backends.cpu.dsl import Builder, Float, Index, Pointer
from tatamu.graph import Array

# By the tile's side: with their negatives, with 0 where one more is needed, and with infinity.
# Larger tiles need points further apart, and lose too many digits.
POINTS: dict[int, list[float]] = {
    1: [],
    2: [],
    3: [1],
    4: [1],
    5: [5 / 8, 3 / 2],
    6: [5 / 8, 3 / 2],
    7: [3 / 8, 1, 2],
    8: [1 / 2, 1, 2],
    9: [1 / 4, 11 / 16, 9 / 8, 9 / 4],
}

ROOM = max(POINTS) ** 2 + 1  # vectors for one tile; odd, so that tiles use different cache sets

Term: TypeAlias = tuple[float, Float]


@dataclass(frozen=True)
class Transforms:
    input: Array
    filter: Array
    output: Array


@functools.cache
def transforms(outputs: int, taps: int) -> Transforms:
    side = outputs + taps - 1
    points = [0] * (side % 2 == 0) + [sign * p for p in POINTS[side] for sign in (1, -1)]

    def evaluation(terms: int) -> Array:
        """At infinity, a polynomial is its highest coefficient."""
        return np.vstack([np.vander(np.array(points, float), terms, True), np.eye(terms)[-1:]])

    interpolation = np.linalg.inv(evaluation(side)).T
    # Each row is scaled to end in 1, which saves a multiplication. The filter makes up for it.
    scales = np.array([row[np.abs(row) > 1e-9][-1:] for row in interpolation])
    return Transforms(
        (interpolation / scales).round(12), evaluation(taps) * scales, evaluation(outputs).T
    )


def apply(matrix: Array, vectors: Sequence[Float]) -> list[Float]:
    """matrix @ vectors. The points p and -p give rows or columns that differ only in signs.

    Such a pair shares its work, through sums and differences.
    """
    matrix, vectors = matrix.copy(), list(vectors)
    if len(matrix) < len(vectors):
        for a, b in _pairs(matrix.T):
            vectors[a], vectors[b] = vectors[a] + vectors[b], vectors[a] - vectors[b]
            matrix[:, [a, b]] = matrix[:, [a, b]] @ [[0.5, 0.5], [0.5, -0.5]]
    results: dict[int, Float] = {}
    for a, b in _pairs(matrix):
        even, odd = (_combine((matrix[a] + sign * matrix[b]) / 2, vectors) for sign in (1, -1))
        shared = _scaled(even)
        results[a], results[b] = (_add(shared, (sign * odd[0], odd[1])) for sign in (1, -1))
    return [
        results[i] if i in results else _scaled(_combine(row, vectors))
        for i, row in enumerate(matrix)
    ]


def _pairs(matrix: Array) -> Iterator[tuple[int, int]]:
    taken = -1
    for (a, one), (b, other) in itertools.pairwise(enumerate(matrix.copy())):
        is_mirrored = np.allclose(abs(one), abs(other)) and min(one * other) < 0 < max(one * other)
        if is_mirrored and a != taken:
            taken = b
            yield a, b


def _combine(row: Array, vectors: Sequence[Float]) -> Term:
    """row @ vectors, but for a factor that is left to whatever comes next."""
    terms = [(float(c), vector) for c, vector in zip(row, vectors, strict=True) if abs(c) > 1e-9]
    (factor, total), *rest = sorted(terms, key=lambda term: term[0] != 1)
    for coefficient, vector in rest:
        total = _add(total, (coefficient / factor, vector))
    return factor, total


def _scaled(term: Term) -> Float:
    return term[1] if term[0] == 1 else term[1] * term[0]


def _add(total: Float, term: Term) -> Float:
    factor, vector = term
    if abs(factor) == 1:
        return total + vector if factor > 0 else total - vector
    return vector.multiply_add(factor, total)


def transform_tile(
    k: Builder,
    matrices: Sequence[Array],
    vectors: Index,
    read: Callable[[int, Index, Index], Float],
    write: Callable[[Index, int, Index, Float], None],
    room: Pointer,
    rows: Index | None = None,
) -> None:
    """down @ tile @ along.T, for each of `vectors` tiles that lie side by side in the channels.

    `read(i, j, v)` and `write(i, j, v, value)` reach row i and column j of tile v. Only the first
    `rows` are written. `room` holds the half-way result.
    """
    down, along = matrices
    columns = along.shape[1]

    def halfway(i: Index, j: Index, v: Index) -> Pointer:
        return room + (v * ROOM + j * len(down) + i) * k.lanes

    for j, v in k.product(columns, vectors):
        for i, value in enumerate(apply(down, [read(i, j, v) for i in range(down.shape[1])])):
            halfway(i, j, v).store(value)
    for row, v in k.product(len(down) if rows is None else rows, vectors):
        for column, value in enumerate(
            apply(along, [halfway(row, j, v).load() for j in range(columns)])
        ):
            write(row, column, v, value)
