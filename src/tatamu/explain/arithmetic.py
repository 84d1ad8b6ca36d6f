"""What the page needs in order to show how a layer gets each of its values."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tatamu.explain.anatomy import is_map
from tatamu.explain.exhibit import MOST_CHANNELS, Exhibit
from tatamu.explain.pages import packed
from tatamu.explain.summary import primitives
from tatamu.graph import Array, Node, Sliding
from tatamu.ops.patches import tap_places

POOLS = {
    **dict.fromkeys(("avg_pool2d", "adaptive_avg_pool2d", "mean"), "average"),
    **dict.fromkeys(("max_pool2d", "adaptive_max_pool2d", "amax"), "maximum"),
    **{"lp_pool2d": "norm", "weighted_avg_pool2d": "weighted", "total": "average"},
}
SIGNS = {"add": "+", "sub": "\N{MINUS SIGN}", "mul": "\N{MULTIPLICATION SIGN}", "div": "÷"}
MOVES = ("flatten", "reshape", "squeeze", "unsqueeze", "permute", "narrow", "pad", "cat")


def arithmetic(node: Node, exhibit: Exhibit, values: dict[Node, Array]) -> dict[str, Any]:
    def fixed(position: int) -> Array:
        return exhibit.fixed(node.inputs[position], values)

    if not node.inputs or node.op in MOVES:
        return {"kind": "move" if node.inputs else "input"}
    x, others = node.inputs[0], node.inputs[1:]
    if node.op in SIGNS:
        return _operation(node, exhibit, fixed)
    if x not in exhibit.shown or any(other in exhibit.shown for other in others):
        return {"kind": "other"}

    bias = {"bias": packed(fixed(2))} if len(others) == 2 else {}
    if node.op == "conv2d" and is_map(x):
        count = exhibit.shown[node] if x.inputs else MOST_CHANNELS  # the first filters are pictures
        filters = fixed(1)[:count, : exhibit.shown[x]]
        sizes = {"groups": node.attrs.get("groups", 1), "depth": others[0].shape[1]}
        return {
            "kind": "convolution",
            "filters": packed(filters),
            **sizes,
            **bias,
            **_windows(node),
        }
    if node.op == "linear" and len(x.shape) == 2 and exhibit.shown[x] == x.shape[1]:
        units = np.sort(np.argsort(-values[node], kind="stable")[: exhibit.dense_rows(node)])
        return {
            "kind": "dense",
            "units": units.tolist(),
            "weights": packed(fixed(1)[units]),
            **bias,
        }
    if node.op == "batch_norm" and not node.attrs["use_batch"] and (is_map(x) or len(x.shape) == 2):
        numbers = np.stack([fixed(position) for position in range(1, 5)], 1)[: exhibit.shown[node]]
        return {"kind": "normalise", "numbers": packed(numbers), "eps": node.attrs["eps"]}
    if (
        node.op in POOLS
        and is_map(x)
        and {d % 4 for d in node.attrs.get("dim", (2, 3)) or ()} == {2, 3}
    ):
        return _pool(node)
    return {"kind": "function" if x.shape == node.shape else "other"}


def _windows(node: Node) -> dict[str, Any]:
    """For each window along each axis, the cell under each tap; -1 outside the map."""
    whole = [Sliding(side, 1, side) for side in node.inputs[0].shape[2:]]
    windows = next((p.attrs["windows"] for p in primitives(node) if "windows" in p.attrs), whole)
    rows, columns = (np.where(tap_places(w) < w.size, tap_places(w), -1).tolist() for w in windows)
    return {"rows": rows, "columns": columns}


def _pool(node: Node) -> dict[str, Any]:
    described: dict[str, Any] = {"kind": POOLS[node.op], **_windows(node)}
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


def _operation(node: Node, exhibit: Exhibit, fixed: Callable[[int], Array]) -> dict[str, Any]:
    """Its operands are layers (None here), or one number for all channels or for each."""
    operands: list[Any] = []
    for position, x in enumerate(node.inputs):
        aligned = (1,) * (len(node.shape) - len(x.shape)) + x.shape
        if x in exhibit.shown and (x.shape == node.shape or (is_map(x) and is_map(node))):
            operands.append(None)
        elif (
            x not in exhibit.shown
            and len(aligned) in (2, 4)
            and set(aligned[:1] + aligned[2:]) == {1}
        ):
            operands.append(packed(fixed(position).ravel()))
        else:
            return {"kind": "other"}
    return {"kind": "operation", "sign": SIGNS[node.op], "operands": operands}
