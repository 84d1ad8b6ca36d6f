"""Class names and preprocessing in an ONNX file, stated fully enough to follow without tatamu."""

import json
from collections.abc import Mapping

from tatamu.data.examples import class_names
from tatamu.data.preprocessing import Preprocessing
from tatamu.errors import ModelFileError, TatamuError
from tatamu.formats.model import Model
from tatamu.nn import Module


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
    try:
        stated = json.loads(metadata["preprocessing"])
        sequences = (tuple(stated[name]) for name in ("shape", "mean", "std"))
        names = "white", "is_digit", "crop", "filter", "reduced_decoding"
        others = {name: stated[name] for name in names}
        steps = Preprocessing(*sequences, **others)  # type: ignore[arg-type]
        return Model(network, class_names(json.loads(metadata["classes"])), steps)
    except (TatamuError, ValueError, TypeError, KeyError) as error:
        raise ModelFileError(f"{source} has damaged metadata ({error}). Export it again.") from None
