"""Class names and preprocessing in an ONNX file, stated fully enough to follow without tatamu."""

import json
from collections.abc import Mapping
from dataclasses import fields

from tatamu.data.preprocessing import Preprocessing
from tatamu.formats.checks import blaming, classes_from, preprocessing_from
from tatamu.formats.model import Model
from tatamu.nn.module import Module, layer_graph


def describe(model: Model) -> dict[str, str]:
    steps = model.preprocessing
    stated = {
        "shape": steps.shape,
        "channel_order": {1: "L", 3: "RGB"}.get(steps.shape[0]),
        "exif_orientation": "applied",
        "background": "white",
        "reduced_decoding": steps.reduced_decoding,
        "is_digit": steps.is_digit,
        "crop": steps.crop,
        "filter": steps.filter,
        "antialias": True,
        "white": steps.white,
        "mean": steps.mean,
        "std": steps.std,
    }
    return {"classes": json.dumps(model.classes), "preprocessing": json.dumps(stated)}


def as_model(network: Module, metadata: Mapping[str, str], source: object) -> Model | None:
    if "classes" not in metadata or "preprocessing" not in metadata:
        return None
    with blaming(f"{source} is damaged", "Export it again."):
        stated = json.loads(metadata["preprocessing"])
        steps = preprocessing_from({x.name: stated[x.name] for x in fields(Preprocessing)})
        model = Model(network, classes_from(json.loads(metadata["classes"])), steps)
        model.check_fits(layer_graph(network, (1, *steps.shape)).graph, 1)
    return model
