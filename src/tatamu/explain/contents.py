"""Everything that the explorer's page shows of one network and one image, ready for JSON."""

from dataclasses import astuple
from typing import Any

import numpy as np

from tatamu.backends import Engine
from tatamu.data.pictures import as_picture
from tatamu.explain import grad_cam
from tatamu.explain.anatomy import Anatomy, is_map
from tatamu.explain.arithmetic import arithmetic
from tatamu.explain.exhibit import Exhibit
from tatamu.explain.favourites import favourites
from tatamu.explain.pages import data_url, packed
from tatamu.explain.shifts import shift_study
from tatamu.explain.summary import rows_of
from tatamu.formats.model import Model
from tatamu.graph import Array, Graph, Node
from tatamu.progress import printable
from tatamu.training.calibration import probabilities

ROOM = 2_400_000  # numbers, which take 12.8 MB as text
MOST_HEAT_VALUES = 300_000


def gather(model: Model, image: Array, gallery: Array | None, engine: Engine) -> dict[str, Any]:
    """`gallery` holds the images in which to look for favourites. All are preprocessed."""
    anatomy = Anatomy.of(model.network, image.shape)
    exhibit = Exhibit(anatomy, engine, ROOM if gallery is None else ROOM * 2 // 3)
    values, scores = exhibit.run(image)
    layers = _layers(exhibit, values)
    contents: dict[str, Any] = {
        "picture": _picture(model, image),
        "parameters": model.network.parameter_count(),
        "classes": [printable(name) for name in model.classes],
        "layers": list(layers.values()),
        "scores": anatomy.scores and anatomy.layers.index(anatomy.scores),
        "chances": anatomy.scores and packed(probabilities(scores[None], model.temperature)[0]),
        "shifts": shift_study(exhibit, image, model.temperature),
        "heat": _heat(model, anatomy, image, scores, engine),
        "gallery": None,
    }
    if gallery is not None:
        used: set[int] = set()
        for node, patches in favourites(exhibit, gallery).items():
            layers[node]["favourites"] = packed(patches)
            used.update(patches[..., 0].astype(int).ravel().tolist())
        pictures = {number: _picture(model, gallery[number], is_exact=False) for number in used}
        contents["gallery"] = {"count": len(gallery), "pictures": pictures}
    return contents


def _layers(exhibit: Exhibit, values: dict[Node, Array]) -> dict[Node, dict[str, Any]]:
    rows, numbers = rows_of(exhibit.anatomy.graph), {n: i for i, n in enumerate(exhibit.shown)}

    def described(node: Node) -> dict[str, Any]:
        fixed = Graph((), tuple(x for x in node.inputs if x not in numbers)).nodes
        row = rows[node]
        return {
            "name": printable(node.path),
            "op": node.op,
            "shape": row.shape,
            "isMap": is_map(node),
            "inputs": [numbers[x] for x in node.inputs if x in numbers],
            "parameters": sum(rows[x].parameters for x in (node, *fixed)),
            "multiplyAdds": row.multiply_adds,
            "field": row.fields and [astuple(field) for field in row.fields],
            "values": packed(values[node]),
            **arithmetic(node, exhibit, values),
        }

    return {node: described(node) for node in exhibit.shown}


def _picture(model: Model, image: Array, is_exact: bool = True) -> str:
    picture = as_picture(model.preprocessing.restored(image))
    return data_url(picture, "png" if is_exact or max(picture.size) <= 48 else "jpeg")


def _heat(
    model: Model, anatomy: Anatomy, image: Array, scores: Array, engine: Engine
) -> dict[str, Any] | None:
    """For every class, or as many of the likeliest as there is room for."""
    if (layer := grad_cam.last_maps(anatomy)) is None:
        return None
    if any(node.op == "quantise" for node in anatomy.layers):  # which has no gradient
        return None
    most = max(1, MOST_HEAT_VALUES // (layer.shape[2] * layer.shape[3]))
    classes = np.argsort(-scores, kind="stable")[:most].tolist()
    at_once = min(len(classes), 50)
    heat = grad_cam.GradCam(model.network, image.shape, engine, None, at_once)(image, classes)[1]
    peaks = heat.max((1, 2), keepdims=True)
    return {
        "layer": anatomy.layers.index(layer),
        "classes": classes,
        "maps": packed(np.nan_to_num(255 * heat / np.where(peaks > 0, peaks, 1)).round(), "uint8"),
        "ramp": grad_cam.RAMP,
        "opacity": grad_cam.OPACITY,
    }
