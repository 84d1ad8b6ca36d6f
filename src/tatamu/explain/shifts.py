"""What changes inside a network when its image moves by a few pixels."""

from typing import Any

import numpy as np

from tatamu.explain.anatomy import is_map
from tatamu.explain.exhibit import Exhibit
from tatamu.explain.pages import packed
from tatamu.graph import Array, Node
from tatamu.graph.places import ceil_div
from tatamu.training.calibration import probabilities

FARTHEST = 8  # pixels
PICTURED_LAYERS, PICTURE_SIDE = 8, 56


def _shifted(images: Array, right: int, down: int) -> Array:
    """The edge is drawn out to fill the gap."""
    height, width = images.shape[-2:]
    rows, columns = np.arange(height) - down, np.arange(width) - right
    return images.take(rows, -2, mode="clip").take(columns, -1, mode="clip")


def shift_study(exhibit: Exhibit, image: Array, temperature: float) -> dict[str, Any]:
    """Each array's first axes are the direction (right, down) and the distance."""
    layers, (still, scores) = exhibit.anatomy.layers, exhibit.run(image)
    maps = [n for n in layers[1:] if is_map(n) and n.shape[2:] != (1, 1)]
    spread = np.linspace(0, len(maps) - 1, min(len(maps), PICTURED_LAYERS)).round().astype(int)
    liveliest = {maps[i]: int(still[maps[i]].std((1, 2)).argmax()) for i in spread}
    classes = np.argsort(-scores, kind="stable")[:5]

    changes, chances, answers = [], [], []
    pictures: dict[Node, list[Array]] = {node: [] for node in liveliest}
    distances = range(-FARTHEST, FARTHEST + 1)
    for move in [(n, 0) for n in distances] + [(0, n) for n in distances]:
        moved, scores = exhibit.run(_shifted(image, *move))
        changes.append([_length(moved[node] - still[node]) for node in layers])
        (chance,) = probabilities(scores[None], temperature)
        chances.append([*chance[classes], chance.max()])
        answers.append(int(chance.argmax()))
        for node, channel in liveliest.items():
            step = ceil_div(max(node.shape[2:]), PICTURE_SIDE)
            pictures[node].append(moved[node][channel, ::step, ::step])

    def arranged(rows: Any, dtype: str = "float32") -> dict[str, Any]:
        return packed(np.reshape(rows, (2, len(distances), *np.shape(rows)[1:])), dtype)

    def in_bytes(rows: list[Array]) -> Array:
        return np.nan_to_num(np.array(rows) * 127 / (np.abs(rows).max() or 1)).round()

    return {
        "farthest": FARTHEST,
        "changes": arranged(np.array(changes) / [_length(still[node]) or 1 for node in layers]),
        "classes": classes.tolist(),
        "chances": arranged(chances),  # of those classes, and last of the answer
        "answers": arranged(answers),
        "pictures": [
            {
                "layer": layers.index(n),
                "channel": liveliest[n],
                "maps": arranged(in_bytes(p), "int8"),
            }
            for n, p in pictures.items()
        ],
    }


def _length(array: Array) -> float:
    """`np.linalg.norm` would wake BLAS's threads, which compete with the engine's."""
    return float(np.sqrt(np.square(array).sum()))
