"""What the page needs in order to show how a layer gets each of its values."""

import math
from typing import Any, TypeAlias

import numpy as np

from tatamu.explain.anatomy import is_map, primitives, windows_of
from tatamu.explain.exhibit import MOST_CHANNELS, Exhibit
from tatamu.explain.pages import packed
from tatamu.graph import Array, Node, Sliding
from tatamu.ops.patches import tap_places

# Its "kind" picks the steps in `templates/explorer/arithmetic.js`, which read the other keys.
Arithmetic: TypeAlias = dict[str, Any]
Values: TypeAlias = dict[Node, Array]

POOLS = {
    **dict.fromkeys(("avg_pool2d", "adaptive_avg_pool2d", "mean", "total"), "average"),
    **dict.fromkeys(("max_pool2d", "adaptive_max_pool2d", "amax"), "maximum"),
    "lp_pool2d": "norm",
    "weighted_avg_pool2d": "weighted",
}
SIGNS = {"add": "+", "sub": "\N{MINUS SIGN}", "mul": "\N{MULTIPLICATION SIGN}", "div": "÷"}
MOVES = ("flatten", "reshape", "squeeze", "unsqueeze", "permute", "narrow", "pad", "cat")


def arithmetic(node: Node, exhibit: Exhibit, values: Values) -> Arithmetic:
    if not node.inputs or node.op in MOVES:
        return {"kind": "move" if node.inputs else "input"}
    if node.op in SIGNS:
        return _operation(node, exhibit, values)
    x, *others = node.inputs
    if x not in exhibit.shown or any(other in exhibit.shown for other in others):
        return {"kind": "other"}

    weights, is_vector = [exhibit.fixed(other, values) for other in others], len(x.shape) == 2
    if node.op == "conv2d" and is_map(x):
        return _convolution(node, exhibit, *weights)
    if node.op == "linear" and is_vector and exhibit.shown[x] == x.shape[1]:
        return _dense(values[node], exhibit.dense_rows(node), *weights)
    if node.op == "batch_norm" and not node.attrs["use_batch"] and (is_map(x) or is_vector):
        numbers = np.stack(weights[:4], 1)[: exhibit.shown[node]]
        return {"kind": "normalise", "numbers": packed(numbers), "eps": node.attrs["eps"]}
    axes = {dim % 4 for dim in node.attrs.get("dim", (2, 3)) or ()} if node.op in POOLS else None
    if is_map(x) and axes == {2, 3}:
        return _pool(node)
    return {"kind": "function" if x.shape == node.shape else "other"}


def _convolution(node: Node, exhibit: Exhibit, w: Array, bias: Array | None = None) -> Arithmetic:
    x = node.inputs[0]
    count = exhibit.shown[node] if x.inputs else MOST_CHANNELS  # the first filters are pictures
    return {
        "kind": "convolution",
        "filters": packed(w[:count, : exhibit.shown[x]]),
        "bias": None if bias is None else packed(bias),
        "groups": node.attrs.get("groups", 1),
        "depth": w.shape[1],
        **_windows(node),
    }


def _dense(outputs: Array, count: int, w: Array, bias: Array | None = None) -> Arithmetic:
    """With the weights of the `count` largest outputs."""
    units = np.sort(np.argsort(-outputs, kind="stable")[:count])
    return {
        "kind": "dense",
        "units": units.tolist(),
        "weights": packed(w[units]),
        "bias": None if bias is None else packed(bias),
    }


def _windows(node: Node) -> Arithmetic:
    """For each window along each axis, the cell under each tap; -1 outside the map."""
    windows = windows_of(node) or [Sliding(side, 1, side) for side in node.inputs[0].shape[2:]]
    rows, columns = (np.where(tap_places(w) < w.size, tap_places(w), -1).tolist() for w in windows)
    return {"rows": rows, "columns": columns}


def _pool(node: Node) -> Arithmetic:
    described: Arithmetic = {"kind": POOLS[node.op], **_windows(node)}
    constants = [part.attrs["value"] for part in primitives(node) if part.op == "constant"]
    if node.op == "lp_pool2d":
        described["p"] = node.attrs["p"] if math.isfinite(node.attrs["p"]) else None
    elif node.op == "weighted_avg_pool2d":
        described["weights"] = packed(constants[0][0, 0])
    elif node.op in ("mean", "total"):
        count = math.prod(node.inputs[0].shape[2:]) if node.op == "mean" else 1
        described["divisors"] = packed(np.array(count))
    elif described["kind"] == "average":
        described["divisors"] = packed(np.round(1 / constants[0]))
    return described


def _operation(node: Node, exhibit: Exhibit, values: Values) -> Arithmetic:
    """Its operands are layers (None here), or one number for all channels or for each."""
    operands: list[Any] = []
    for x in node.inputs:
        aligned = (1,) * (len(node.shape) - len(x.shape)) + x.shape
        is_by_channel = len(aligned) in (2, 4) and set(aligned[:1] + aligned[2:]) == {1}
        if x in exhibit.shown and (x.shape == node.shape or (is_map(x) and is_map(node))):
            operands.append(None)
        elif x not in exhibit.shown and is_by_channel:
            operands.append(packed(exhibit.fixed(x, values).ravel()))
        else:
            return {"kind": "other"}
    return {"kind": "operation", "sign": SIGNS[node.op], "operands": operands}
