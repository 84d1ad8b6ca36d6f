"""The patches of some images that excite each filter most."""

from collections.abc import Iterable

import numpy as np

from tatamu.explain.anatomy import is_map
from tatamu.explain.exhibit import Exhibit
from tatamu.explain.fields import receptive_fields
from tatamu.graph import Array, Node

PATCHES = 8


def favourites(exhibit: Exhibit, images: Iterable[Array]) -> dict[Node, Array]:
    """For each convolution, an array (filter, rank, 4) of image, row, column and value.

    Each image gives its best patch only, or one image's neighbouring patches would fill the list.
    """
    fields = receptive_fields(exhibit.anatomy.graph)  # without one, a value has no patch
    best: dict[Node, list[Array]] = {n: [] for n in fields if n.op == "conv2d" and is_map(n)}
    for image in images:
        values, _ = exhibit.run(image)
        for node, found in best.items():
            maps = values[node].reshape(len(values[node]), -1)
            found.append(np.stack([maps.argmax(1), maps.max(1)]))

    def ranked(node: Node) -> Array:
        places, peaks = np.stack(best[node], -1)
        order = np.argsort(-peaks, axis=1, kind="stable")[:, :PATCHES]
        places, peaks = (np.take_along_axis(x, order, 1) for x in (places, peaks))
        return np.stack([order, *np.divmod(places, node.shape[3]), peaks], -1)

    return {node: ranked(node) for node in best}
