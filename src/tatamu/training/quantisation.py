"""Turning a trained network into one that multiplies bytes.

Each convolution and dense layer gets weights from -127 to 127, with a scale for each filter. Its
input is rounded to 256 levels, over the range that it has on some of the user's images.
"""

import itertools
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from tatamu.backends import Engine
from tatamu.errors import DataError, SettingError
from tatamu.formats.graph_module import GraphModule
from tatamu.formats.model_file import storable_graph
from tatamu.graph import BATCH, Array, Graph, Node, Shape, size_of
from tatamu.nn import Buffer, Module
from tatamu.nn.executable import Executable
from tatamu.nn.tensor import Levels
from tatamu.nn.weights import Weight
from tatamu.ops.elementwise import neg
from tatamu.ops.quantisation import PICKING, dequantise, dequantise_weights, quantise
from tatamu.ops.reduction import amax
from tatamu.passes.lowering import for_inference, lower

SMALL_HEAD = 2**20  # weights. A last layer below this costs little, and its errors count the most.
USUAL = 0.9  # the share of images that fit in a range. The others' few largest values are clipped.


def quantised(network: Module, shape: Shape, batches: Iterable[Array], engine: Engine) -> Module:
    traced = storable_graph(network, shape)
    graph, weights = for_inference(traced.graph), dict(traced.trace.weights)
    if any(isinstance(weight, Levels) for weight in weights.values()):
        raise SettingError("This model is quantised already.")
    products = [node for node in graph.nodes if _can_be_quantised(node)]
    if len(products) > 1 and size_of(products[-1].inputs[1].shape) < SMALL_HEAD:
        products.pop()
    if not products:
        raise SettingError("This network has no convolution or dense layer to quantise.")

    inputs = list(dict.fromkeys(node.inputs[0] for node in products))
    grids = dict(zip(inputs, _grids(graph, inputs, weights, batches, engine), strict=True))
    for node in reversed(graph.nodes):  # what only picks values may as well pick levels
        if node in grids and node.op in PICKING:
            grids |= {x: grids[node] for x in node.inputs if len(graph.readers[x]) == 1}

    new = {node: node for node in graph.nodes}
    for node in graph.nodes:
        if node in products:
            new[node] = _with_levels(node, new[node.inputs[0]], _norm_after(node, graph), weights)
        elif (
            node.op == "batch_norm"
            and node.inputs[0] in products
            and _norm_after(node.inputs[0], graph)
        ):
            new[node] = new[node.inputs[0]]
        else:
            new[node] = replace(node, inputs=tuple(new[x] for x in node.inputs))
        if node.op == "input":
            image = new[node]
        if node in grids:
            new[node] = _rounded(new[node], grids[node])
    graph = Graph((image,), tuple(new[node] for node in graph.outputs))
    return GraphModule(
        graph, {name: weights[name] for name in graph.weights}, traced.trace.reads_size
    )


def _is_stored(node: Node) -> bool:
    return node.op in ("parameter", "buffer")


def _can_be_quantised(node: Node) -> bool:
    """Not a depthwise convolution: it has little to gain, and much to lose."""
    if node.op not in ("conv2d", "linear") or not all(map(_is_stored, node.inputs[1:])):
        return False
    is_depthwise = node.attrs.get("groups", 1) > 1 and node.inputs[1].shape[1] == 1
    rank = 4 if node.op == "conv2d" else 2
    return node.shape[0] == BATCH and len(node.shape) == rank and not is_depthwise


def _grids(
    graph: Graph,
    nodes: list[Node],
    weights: dict[str, Weight],
    batches: Iterable[Array],
    engine: Engine,
) -> list[dict[str, Any]]:
    """For each node, the scale and the zero of its levels."""
    ends = (amax(y, dim=range(1, len(x.shape))) for x in nodes for y in (neg(x), x))
    program = Executable(lower(Graph(graph.inputs, tuple(ends))), weights, engine, batch=32)
    extremes = np.concatenate([program([batch]) for batch in batches], axis=1)
    if not np.isfinite(extremes).all():
        raise DataError("The network's values are not finite on these images.")
    below, above = np.quantile(extremes, USUAL, axis=1).clip(0).reshape(-1, 2).T
    scales = np.where(below + above > 1e-30, (below + above) / 255, 1).astype(np.float32)
    zeros = np.round(below / scales).astype(int)
    return [{"scale": s, "zero": z} for s, z in zip(scales.tolist(), zeros.tolist(), strict=True)]


def _rounded(node: Node, grid: dict[str, Any]) -> Node:
    sources = node.inputs
    if node.op in PICKING and all(
        x.op == "dequantise" and x.attrs == sources[0].attrs for x in sources
    ):
        levels = replace(node, inputs=tuple(x.inputs[0] for x in sources))
        grid = dict(sources[0].attrs)
    else:
        levels = quantise(node, **grid)
    return dequantise(levels, **grid)


def _norm_after(product: Node, graph: Graph) -> Node | None:
    """A BatchNorm that can be folded into the product's weights."""
    if product in graph.outputs or len(graph.readers[product]) > 1:
        return None
    (norm,) = graph.readers[product]
    is_fixed = norm.op == "batch_norm" and not norm.attrs["use_batch"]
    return norm if is_fixed and all(map(_is_stored, norm.inputs[1:])) else None


def _with_levels(product: Node, x: Node, norm: Node | None, weights: dict[str, Weight]) -> Node:
    """Adds its new weights to `weights`."""
    filters, *biases = (weights[w.attrs["name"]].data.astype(float) for w in product.inputs[1:])
    rows, bias = filters.reshape(len(filters), -1), biases[0] if biases else np.zeros(len(filters))
    if norm:
        mean, variance, scale, shift = (weights[w.attrs["name"]].data for w in norm.inputs[1:5])
        factor = scale / np.sqrt(variance + norm.attrs["eps"])
        rows, bias = rows * factor[:, None], (bias - mean) * factor + shift
    scales = np.maximum(np.abs(rows).max(1) / 127, 1e-30)

    def leaf(ending: str, weight: Weight) -> Node:
        wanted = f"{product.inputs[1].attrs['name']}_{ending}"
        name = next(n for i in itertools.count() if (n := f"{wanted}{i or ''}") not in weights)
        weights[name] = weight
        return Node("buffer", (), weight.shape, {"name": name})

    levels = leaf("levels", Levels(np.round(rows / scales[:, None]).reshape(filters.shape)))
    w = dequantise_weights(levels, leaf("scales", Buffer(scales)))
    return replace(product, inputs=(x, w, leaf("bias", Buffer(bias))))
