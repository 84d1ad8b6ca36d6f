"""What a model thinks of each example's label, in three numbers whatever the number of classes."""

from collections.abc import Iterable

import numpy as np

from tatamu.graph import Array

# Its answer, that answer's probability, and the label's.
ANSWER, CONFIDENCE, BELIEF = range(3)


def opinions_of(batches: Iterable[Array], labels: Array) -> Array:
    """From batches of probabilities, to a row for each example."""
    opinions, start = np.empty((len(labels), 3), np.float32), 0
    for batch in batches:
        rows = slice(start, start := start + len(batch))
        believed = batch[np.arange(len(batch)), labels[rows]]
        opinions[rows] = np.column_stack([batch.argmax(1), batch.max(1), believed])
    return opinions
