"""A model as one safetensors file, with its graph as JSON. docs/file-format.md describes it."""

import dataclasses
import json
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from tatamu.errors import ModelFileError, whole_number
from tatamu.files import save
from tatamu.formats.checks import (
    NO_PICKLES,
    PICKLES,
    blaming,
    classes_from,
    preprocessing_from,
    tuples,
)
from tatamu.formats.graph_json import describe_graph, graph_from
from tatamu.formats.graph_module import GraphModule
from tatamu.formats.limits import check_node
from tatamu.formats.model import Model
from tatamu.graph import BATCH, Array, Shape
from tatamu.nn.module import Module, layer_graph
from tatamu.nn.specialise import Traced
from tatamu.nn.tensor import Buffer, Levels, Parameter
from tatamu.nn.weights import Weight

FORMAT = 2  # 1 had no temperature, views or reduced decoding
KINDS: dict[str, type[Weight]] = {"parameter": Parameter, "levels": Levels, "buffer": Buffer}


def storable_graph(network: Module, *shapes: Shape) -> Traced:
    """The layer graph for images of these shapes, with the batch size left open."""
    try:
        traced = layer_graph(network, *((BATCH, *shape) for shape in shapes))
    except Exception as error:
        # This raises if the fault has nothing to do with the batch.
        layer_graph(network, *((2, *shape) for shape in shapes))
        raise ModelFileError(
            f"{type(network).__name__} cannot be saved, since its forward method needs the batch"
            f" size as a number ({error}). Reshape with x.shape[0] or -1, and average with .mean()."
        ) from None
    for node in traced.graph.nodes:  # so that no file is written which would be refused
        check_node(node, shapes)
    return traced


def save_model(
    model: Model,
    path: Path,
    more_fields: Mapping[str, Any] | None = None,
    more_arrays: Mapping[str, Array] | None = None,
    with_checksum: bool = False,
) -> None:
    traced = storable_graph(model.network, model.preprocessing.shape)
    weights = dict(model.network.named_weights()) | traced.trace.weights
    graph, constants = describe_graph(traced.graph)
    description = {
        "format": FORMAT,
        "classes": model.classes,
        "preprocessing": dataclasses.asdict(model.preprocessing),
        "temperature": model.temperature,
        "views": model.views,
        "weights": {
            name: next((kind for kind in KINDS if isinstance(weight, KINDS[kind])), "buffer")
            for name, weight in weights.items()
        },
        "graph": graph | {"fixed_size": traced.trace.reads_size},
        **(more_fields or {}),
    }
    arrays = {name: weight.stored() for name, weight in weights.items()} | constants
    arrays |= more_arrays or {}
    # safetensors writes an array's memory as it lies, whatever its strides.
    arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    if with_checksum:
        description["checksum"] = _checksum(description, arrays)
    save(path, safetensors.numpy.save(arrays, {"tatamu": json.dumps(description)}), ModelFileError)


def _checksum(description: Mapping[str, Any], arrays: Mapping[str, Array]) -> int:
    checksum = zlib.crc32(json.dumps([description, sorted(arrays)]).encode())
    for name in sorted(arrays):
        checksum = zlib.crc32(arrays[name].data, checksum)
    return checksum


def load_model(path: Path) -> Model:
    with reading(path) as (description, arrays):
        return model_from(description, arrays)


@contextmanager
def reading(path: Path) -> Iterator[tuple[Any, dict[str, Array]]]:
    """The file's description and arrays. Whatever goes wrong with them is put down to the file."""
    if not path.is_file():
        raise ModelFileError(f"There is no model file {path}.")
    fix = NO_PICKLES if path.suffix in PICKLES else "Copy or train it again."
    with blaming(f"{path} is damaged, or is not a tatamu model", fix):
        try:
            file: Any = safetensors.safe_open(path, "numpy")
        except OSError as error:
            raise ModelFileError(f"Cannot read {path}: {error}.") from None
        with file:
            if (text := (file.metadata() or {}).get("tatamu")) is None:
                raise ModelFileError(
                    f"{path} holds weights but no tatamu model. Build its network, and pass the"
                    " weights to load_state_dict."
                )
            description = json.loads(text)
            if (version := whole_number("format", description["format"])) > FORMAT:
                raise ModelFileError(f"{path} is in format {version}. Upgrade tatamu to open it.")
            arrays = {name: file.get_tensor(name) for name in list(file.keys())}
        for name, array in arrays.items():
            if array.dtype.kind != "f" and array.dtype != np.int8:
                raise TypeError(f"{name} cannot be {array.dtype}")
        if "checksum" in description:
            stated = description.pop("checksum")
            if stated != _checksum(description, arrays):
                raise ValueError("its content does not match its checksum")
        yield description, arrays


def model_from(description: Mapping[str, Any], arrays: Mapping[str, Array]) -> Model:
    steps, kinds = preprocessing_from(description["preprocessing"]), description["weights"]
    weights = {name: KINDS[kind].owning(arrays[name]) for name, kind in kinds.items()}
    graph = graph_from(description["graph"], steps.shape, weights, arrays)
    model = Model(
        GraphModule(graph, weights, bool(description["graph"]["fixed_size"])),
        classes_from(description["classes"]),
        steps,
        description.get("temperature", 1.0),
        tuples(description.get("views", ())),
    )
    model.check_fits(graph, BATCH)
    return model
