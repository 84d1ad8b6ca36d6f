"""A model as one safetensors file, with its graph as JSON. docs/file-format.md describes it."""

import dataclasses
import json
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from tatamu.errors import ModelFileError, whole_number
from tatamu.files import save
from tatamu.formats.checks import (
    blaming,
    check_room,
    classes_from,
    preprocessing_from,
    room_for,
    tuples,
)
from tatamu.formats.graph_module import GraphModule
from tatamu.formats.model import Model
from tatamu.graph import BATCH, Array, Graph, Node, Shape
from tatamu.nn.module import Module, layer_graph
from tatamu.nn.specialise import Traced
from tatamu.nn.tensor import Buffer, Levels, Parameter
from tatamu.nn.weights import Weight
from tatamu.ops import OPS, constant
from tatamu.ops.record import check_size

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
            f"{network} cannot be saved, since its forward method needs the batch size as a number"
            f" ({error}). Reshape with x.shape[0] or -1, and average with .mean()."
        ) from None
    for node in traced.graph.nodes:  # so that no file is written which would be refused
        _check_room(node, shapes)
    return traced


def _check_room(node: Node, images: Iterable[Shape]) -> None:
    if node.inputs:
        check_room(node.shape, (source.shape for source in node.inputs), room_for(images))


def save_model(
    model: Model,
    path: Path,
    more_fields: Mapping[str, Any] | None = None,
    more_arrays: Mapping[str, Array] | None = None,
    with_checksum: bool = False,
) -> None:
    traced = storable_graph(model.network, model.preprocessing.shape)
    weights = dict(model.network.named_weights()) | traced.trace.weights
    arrays = {name: weight.stored() for name, weight in weights.items()}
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
        "graph": _describe(traced.graph, arrays) | {"fixed_size": traced.trace.reads_size},
        **(more_fields or {}),
    }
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


def _describe(graph: Graph, arrays: dict[str, Array]) -> dict[str, Any]:
    """Adds the graph's constants to `arrays`."""
    # Weights come first, as in a loaded network, so that saving one again gives the same bytes.
    order = dict.fromkeys([*graph.inputs, *graph.weights.values(), *graph.nodes])
    numbers = {node: number for number, node in enumerate(order)}
    nodes: list[dict[str, Any]] = []
    for node, number in numbers.items():
        if node.op == "input":
            nodes.append({"op": "input", "shape": node.shape})
        elif node.op == "constant":
            arrays[f"#{number}"] = node.attrs["value"]
            nodes.append({"op": "constant", "name": f"#{number}"})
        elif node.op in ("parameter", "buffer"):
            nodes.append({"op": "weight", "name": node.attrs["name"]})
        else:
            inputs = [numbers[source] for source in node.inputs]
            nodes.append({"op": node.op, "inputs": inputs, "attrs": node.attrs, "path": node.path})
    return {"nodes": nodes, "outputs": [numbers[node] for node in graph.outputs]}


def load_model(path: Path) -> Model:
    with reading(path) as (description, arrays):
        return model_from(description, arrays)


@contextmanager
def reading(path: Path) -> Iterator[tuple[Any, dict[str, Array]]]:
    """The file's description and arrays. Whatever goes wrong with them is put down to the file."""
    if not path.is_file():
        raise ModelFileError(f"There is no model file {path}.")
    with blaming(f"{path} is damaged, or is not a tatamu model", "Copy or train it again."):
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
    nodes: list[Node] = []

    def earlier(number: int) -> Node:
        return nodes[whole_number("a node's number", number, least=0)]

    for entry in description["graph"]["nodes"]:
        match entry["op"]:
            case "input":
                node = Node("input", (), (BATCH, *steps.shape))
                if tuples(entry["shape"]) != node.shape:
                    raise ValueError("its network does not fit its preprocessing")
            case "constant":
                node = constant(arrays[entry["name"]])
            case "weight":
                name = entry["name"]
                node = Node(
                    kinds[name].replace("levels", "buffer"), (), weights[name].shape, {"name": name}
                )
            case op if op in OPS and OPS[op].samples:
                node = OPS[op](*map(earlier, entry["inputs"]), **tuples(entry["attrs"]))
                node = dataclasses.replace(node, path=entry["path"])
            case op:
                raise ValueError(f"it has the operator {op!r}, which this tatamu lacks")
        check_size(node.shape)
        _check_room(node, [steps.shape])
        nodes.append(node)

    inputs = tuple(node for node in nodes if node.op == "input")
    graph = Graph(inputs, tuple(map(earlier, description["graph"]["outputs"])))
    model = Model(
        GraphModule(graph, weights, bool(description["graph"]["fixed_size"])),
        classes_from(description["classes"]),
        steps,
        description.get("temperature", 1.0),
        tuples(description.get("views", ())),
    )
    model.check_fits(graph, BATCH)
    return model
