"""Which examples to train on, and which to validate on."""

from dataclasses import dataclass

import numpy as np

from tatamu.data.duplicates import duplicate_groups
from tatamu.data.examples import Examples
from tatamu.graph import Array

ENOUGH_IN_ALL, ENOUGH_OF_A_CLASS = 1000, 10  # more would hardly sharpen the figures


@dataclass(frozen=True)
class Division:
    training: Array  # rows
    validation: Array
    groups: Array  # for each row, the first of its copies


def divide(examples: Examples, share: float, seed: int) -> Division:
    """Copies of one photo never lie on both sides, where they would flatter the model."""
    photos, rows = examples.photos, np.arange(len(examples))
    groups = duplicate_groups(photos.thumbnails) if photos else rows
    if photos and photos.is_for_validation.any():
        is_given = photos.is_for_validation
        is_new = ~np.isin(groups, groups[~is_given])
        return Division(rows[~is_given], rows[is_given & is_new], groups)
    is_held = hold_out(examples.labels, groups, share, np.random.default_rng([seed, 0]))
    return Division(rows[~is_held], rows[is_held], groups)


def hold_out(labels: Array, groups: Array, share: float, rng: np.random.Generator) -> Array:
    """Whether each row is held out. Each class gives at most its share, in whole groups."""
    counts, sizes = np.bincount(labels), np.bincount(groups, minlength=len(groups))
    enough = np.maximum(ENOUGH_OF_A_CLASS, counts * ENOUGH_IN_ALL // len(labels))
    wanted = np.minimum((counts * share).astype(int), enough)
    is_eligible = (sizes > 0) & (sizes <= wanted[labels])
    is_eligible[groups[labels != labels[groups]]] = False  # such a group has no right answer

    order = rng.permutation(np.flatnonzero(is_eligible))
    order = order[np.argsort(labels[order], kind="stable")]
    totals = np.bincount(labels[order], sizes[order], len(counts))
    taken = sizes[order].cumsum() - (totals.cumsum() - totals)[labels[order]]
    is_held = np.zeros(len(labels), bool)
    is_held[order[taken <= wanted[labels[order]]]] = True
    return is_held[groups]
