"""A model as one safetensors file, with its graph as JSON. docs/file-format.md describes it."""

import dataclasses
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from tatamu.data.examples import class_names
from tatamu.data.preprocessing import Preprocessing
from tatamu.errors import ModelFileError, TatamuError, whole_number
from tatamu.files import save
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
        return layer_graph(network, *((BATCH, *shape) for shape in shapes))
    except Exception as error:
        # This raises if the fault has nothing to do with the batch.
        layer_graph(network, *((2, *shape) for shape in shapes))
        raise ModelFileError(
            f"{network} cannot be saved, since its forward method needs the batch size as a number"
            f" ({error}). Reshape with x.shape[0] or -1, and average with .mean()."
        ) from None


def save_model(
    model: Model,
    path: Path,
    more_fields: Mapping[str, Any] | None = None,
    more_arrays: Mapping[str, Array] | None = None,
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
    save(path, safetensors.numpy.save(arrays, {"tatamu": json.dumps(description)}), ModelFileError)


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
    try:
        with safetensors.safe_open(path, "numpy") as file:
            if (text := (file.metadata() or {}).get("tatamu")) is None:
                raise ModelFileError(
                    f"{path} holds weights but no tatamu model. Build its network, and pass the"
                    " weights to load_state_dict."
                )
            description = json.loads(text)
            if (version := description["format"]) not in range(1, FORMAT + 1):
                raise ModelFileError(f"{path} is in format {version!r}. Upgrade tatamu to open it.")
            yield description, {name: file.get_tensor(name) for name in list(file.keys())}
    except ModelFileError:
        raise
    except OSError as error:
        raise ModelFileError(f"Cannot read {path}: {error}.") from None
    except (
        *(safetensors.SafetensorError, TatamuError, ValueError, TypeError),
        *(LookupError, AttributeError, ArithmeticError, RecursionError),
    ) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise ModelFileError(
            f"{path} is damaged, or is not a tatamu model: {cause}. Copy or train it again."
        ) from None


def model_from(description: Mapping[str, Any], arrays: Mapping[str, Array]) -> Model:
    kinds = description["weights"]
    weights = {name: KINDS[kind](arrays[name]) for name, kind in kinds.items()}
    nodes: list[Node] = []

    def earlier(number: int) -> Node:
        return nodes[whole_number("a node's number", number, least=0)]

    for entry in description["graph"]["nodes"]:
        match entry["op"]:
            case "input":
                sides = (whole_number("a side", side, least=BATCH) for side in entry["shape"])
                node = Node("input", (), tuple(sides))
            case "constant":
                node = constant(arrays[entry["name"]])
            case "weight":
                name = entry["name"]
                node = Node(
                    kinds[name].replace("levels", "buffer"), (), weights[name].shape, {"name": name}
                )
            case op if op in OPS and OPS[op].samples:
                node = OPS[op](*map(earlier, entry["inputs"]), **_tuples(entry["attrs"]))
                node = dataclasses.replace(node, path=entry["path"])
            case op:
                raise ValueError(f"it has the operator {op!r}, which this tatamu lacks")
        check_size(node.shape)
        nodes.append(node)

    inputs = tuple(node for node in nodes if node.op == "input")
    graph = Graph(inputs, tuple(map(earlier, description["graph"]["outputs"])))
    model = Model(
        GraphModule(graph, weights, bool(description["graph"]["fixed_size"])),
        class_names(description["classes"]),
        Preprocessing(**_tuples(description["preprocessing"])),
        description.get("temperature", 1.0),
        _tuples(description.get("views", ())),
    )
    takes, gives = (BATCH, *model.preprocessing.shape), (BATCH, len(model.classes))
    if [node.shape for node in (*inputs, *graph.outputs)] != [takes, gives]:
        raise ValueError("its network does not fit its preprocessing and classes")
    return model


def _tuples(value: Any) -> Any:
    """JSON's lists as the tuples that they were."""
    if isinstance(value, dict):
        return {key: _tuples(item) for key, item in value.items()}
    return tuple(map(_tuples, value)) if isinstance(value, list) else value
