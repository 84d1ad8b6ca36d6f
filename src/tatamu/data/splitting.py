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


@dataclass(frozen=True)
class Past:
    """The fingerprints of the photos that a model has met."""

    trained: tuple[int, ...] = ()
    validated: tuple[int, ...] = ()
    has_gaps: bool = False  # it was also trained on images of which there is no record

    def after(self, examples: Examples, division: Division) -> "Past":
        if not examples.photos:
            return Past(self.trained, self.validated, has_gaps=True)
        fingerprints = examples.photos.fingerprints()
        trained = {*self.trained, *fingerprints[division.training].tolist()}
        validated = {*self.validated, *fingerprints[division.validation].tolist()} - trained
        return Past(tuple(sorted(trained)), tuple(sorted(validated)), self.has_gaps)


NO_PAST = Past()


def divide(examples: Examples, share: float, seed: int, past: Past = NO_PAST) -> Division:
    """No photo is validated on if it, or a copy, is or was trained on: that would flatter."""
    photos, rows = examples.photos, np.arange(len(examples))
    labels, rng = examples.labels, np.random.default_rng([seed, 0])
    if not photos:
        is_held = hold_out(labels, rows, share, rng)
        return Division(rows[~is_held], rows[is_held], rows)
    groups, fingerprints = duplicate_groups(photos.thumbnails), photos.fingerprints()

    def with_copies(is_chosen: Array) -> Array:
        return np.isin(groups, groups[is_chosen])

    was_trained, was_held = (
        with_copies(np.isin(fingerprints, np.array(met, np.uint64)))
        for met in (past.trained, past.validated)
    )
    if (is_given := photos.is_for_validation).any():
        return Division(rows[~is_given], rows[~(with_copies(~is_given) | was_trained)], groups)

    # What was held out stays so, unless it is most of its class: then it was passed to be learnt.
    is_held = was_held & ~was_trained
    is_held &= ~with_copies((np.bincount(labels, is_held) > np.bincount(labels) / 2)[labels])
    if (is_new := ~(is_held | was_trained)).any():
        renumbered = np.searchsorted(rows[is_new], groups[is_new])
        is_held[is_new] = hold_out(labels[is_new], renumbered, share, rng)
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
