"""Finding photos that are copies of each other: saved again, resized, mirrored or from one burst.

A photo's signature is a thumbnail with its brightness and contrast taken out, as a unit vector.
The distance between two is 1 less their dot product.
"""

import numpy as np

from tatamu.graph import Array

SIDE = 10  # of a thumbnail: small enough that a slight crop hardly moves it
FARTHEST = 0.1
# In some sets all pictures of a class look much alike. So a copy must also be nearer than this
# times the square of the distance to a photo's ordinary neighbours.
NEARER = 0.25
BLOCK = 2048


def duplicate_groups(thumbnails: Array) -> Array:
    """For each photo, the lowest number among its copies and their copies."""
    count = len(thumbnails)
    signatures, mirrored = _signatures(thumbnails), _signatures(thumbnails[..., ::-1])
    sample = signatures[:: -(-count // 512)]
    rank = min(len(sample) - 1, max(4, len(sample) // 10))
    blocks = [slice(start, start + BLOCK) for start in range(0, count, BLOCK)]
    ordinary = [np.partition(1 - signatures[rows] @ sample.T, rank)[:, rank] for rows in blocks]
    least_alike = 1 - (NEARER * np.concatenate(ordinary) ** 2).clip(1e-5, FARTHEST)

    groups = np.arange(count)
    for number, rows in enumerate(blocks):
        for columns in blocks[: number + 1]:
            alike = np.maximum(*(signatures[rows] @ s[columns].T for s in (signatures, mirrored)))
            is_copy = (alike >= least_alike[rows, None]) & (alike >= least_alike[columns])
            these, those = is_copy.nonzero()
            groups = _joined(groups, these + rows.start, those + columns.start)
    return groups


def _signatures(thumbnails: Array) -> Array:
    values = thumbnails.reshape(len(thumbnails), -1).astype(np.float32)
    brightness = values.mean(1, keepdims=True)
    # The last two keep blank pictures of different shades apart.
    vectors = np.hstack([values - brightness, brightness / 32, 8 - brightness / 32])
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def _joined(groups: Array, these: Array, those: Array) -> Array:
    while (groups[these] != groups[those]).any():
        pairs = groups[these], groups[those]
        np.minimum.at(groups, np.maximum(*pairs), np.minimum(*pairs))
        while (groups[groups] != groups).any():
            groups = groups[groups]
    return groups
