"""A layer graph as ONNX nodes. A layer with no twin in ONNX is lowered to parts that have one."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from tatamu.errors import ModelFileError
from tatamu.graph import Array, Graph, Node, Shape, Sliding, Window, at_batch, size_of
from tatamu.nn.tensor import Levels
from tatamu.ops.patches import slide, tap_places
from tatamu.ops.quantisation import PICKING, dequantise, quantise
from tatamu.passes.lowering import lower

OPSET = 17  # old enough for runtimes that are years old
# Operators whose twin takes the same inputs and no attributes.
RENAMED = {
    **{name: name.title() for name in ("add", "sub", "mul", "div", "neg", "exp", "log", "sqrt")},
    **{name: name.title() for name in ("relu", "tanh", "sigmoid", "erf")},
    **{"absolute": "Abs", "power": "Pow", "detach": "Identity", "hardswish": "HardSwish"},
}


def in_twins(graph: Graph) -> Graph:
    return lower(graph.rewrite(_picking_values), keep=_has_twin)


def _picking_values(node: Node) -> Node | None:
    """Runtimes look for each operator between a DequantizeLinear and a QuantizeLinear."""
    if node.op not in PICKING or any(x.op != "quantise" for x in node.inputs):
        return None
    grid = node.inputs[0].attrs
    return quantise(replace(node, inputs=tuple(dequantise(x, **grid) for x in node.inputs)), **grid)


def _has_twin(node: Node) -> bool:
    attrs = node.attrs
    match node.op:
        case "batch_norm":
            return not attrs["use_batch"]
        case "local_response_norm":  # ONNX puts an even size's extra neighbour on the other side
            return (
                attrs["size"] == 2 * attrs["before"] + 1
                and len(node.shape) == 4
                and min(attrs["alpha"], attrs["beta"]) > 0
            )
        case "linear":
            return len(node.shape) == 2
        case "adaptive_avg_pool2d" | "adaptive_max_pool2d":
            return attrs["output_size"] == (1, 1)
        case "avg_pool2d":  # runtimes disagree about a window that overhangs the padding
            return not attrs.get("ceil_mode") and attrs.get("dilation", (1, 1)) == (1, 1)
        case "flatten":
            return len(node.shape) == 2 and node.shape[0] == node.inputs[0].shape[0]
    return node.op in RENAMED or hasattr(Writer, f"_{node.op}")


class Writer:
    """Has a method for each operator, which takes the node and the names of its inputs."""

    def __init__(self, int8_weights: Iterable[str]) -> None:
        self.nodes: list[onnx.NodeProto] = []
        # By the name of some levels, the name of the same as 8-bit integers.
        self._in_bytes = {name: name for name in int8_weights}

    def translate(self, node: Node, inputs: Sequence[str]) -> str:
        if node.op in RENAMED:
            return self.emit(RENAMED[node.op], *inputs)
        method: Callable[..., str] | None = getattr(self, f"_{node.op}", None)
        if method is None:
            raise ModelFileError(f"ONNX's opset {OPSET} has no way to say col2im.")
        return method(node, *inputs, **node.attrs)

    def emit(self, op_type: str, *inputs: str, **attributes: Any) -> str:
        name = f"/{op_type}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(op_type, inputs, [name], name, **attributes))
        return name

    def constant(self, array: Array) -> str:
        return self.emit("Constant", value=numpy_helper.from_array(array))

    def floats(self, value: Any) -> str:
        return self.constant(np.asarray(value, np.float32))

    def integers(self, value: Any) -> str:
        return self.constant(np.asarray(value, np.int64))

    # Layers

    def _conv2d(self, node: Node, *inputs: str, groups: int = 1, **attrs: Any) -> str:
        x, w = node.inputs[:2]
        windows = slide(x.shape, w.shape[2:], **attrs)
        dilations = [window.dilation for window in windows]
        return self.emit("Conv", *inputs, **_attributes(windows), dilations=dilations, group=groups)

    def _linear(self, node: Node, *inputs: str) -> str:
        return self.emit("Gemm", *inputs, transB=1)

    _dense = _linear

    def _batch_norm(
        self, node: Node, *inputs: str, eps: float, momentum: float | None, **_: Any
    ) -> str:
        x, mean, variance, scale, shift = inputs[:5]
        kept = 0.9 if momentum is None else 1.0 - momentum
        return self.emit(
            "BatchNormalization", x, scale, shift, mean, variance, epsilon=eps, momentum=kept
        )

    def _local_response_norm(
        self, node: Node, x: str, *, size: int, alpha: float, beta: float, k: float, before: int
    ) -> str:
        return self.emit("LRN", x, size=size, alpha=alpha, beta=beta, bias=k)

    def _dropout(self, node: Node, x: str, *, p: float) -> str:
        return self.emit("Dropout", x, self.floats(p)) if p < 1 else x

    def _avg_pool2d(
        self, node: Node, x: str, *, count_include_pad: bool = True, **attrs: Any
    ) -> str:
        window = _attributes(slide(node.inputs[0].shape, **attrs))
        return self.emit("AveragePool", x, **window, count_include_pad=int(count_include_pad))

    def _adaptive_avg_pool2d(self, node: Node, x: str, **_: Any) -> str:
        return self.emit("GlobalAveragePool", x)

    def _adaptive_max_pool2d(self, node: Node, x: str, **_: Any) -> str:
        return self.emit("GlobalMaxPool", x)

    def _softmax(self, node: Node, x: str, *, dim: int) -> str:
        return self.emit("Softmax", x, axis=dim)

    def _log_softmax(self, node: Node, x: str, *, dim: int) -> str:
        return self.emit("LogSoftmax", x, axis=dim)

    def _leaky_relu(self, node: Node, x: str, *, negative_slope: float) -> str:
        return self.emit("LeakyRelu", x, alpha=float(negative_slope))

    def _clamp(self, node: Node, x: str, *, low: float | None, high: float | None) -> str:
        return self.emit("Clip", x, *("" if v is None else self.floats(v) for v in (low, high)))

    def _flatten(self, node: Node, x: str, **_: Any) -> str:
        return self.emit("Flatten", x, axis=1)

    def _join(self, node: Node, *parts: str, axis: int) -> str:
        return self.emit("Concat", *parts, axis=axis)

    def _mean(self, node: Node, x: str, *, dim: Shape | None = None, keepdim: bool = False) -> str:
        return x if dim == () else self.emit("ReduceMean", x, axes=dim, keepdims=int(keepdim))

    def _quantise(self, node: Node, x: str, **grid: Any) -> str:
        """Gives the levels as floats, for any reader but `_dequantise`."""
        levels = self.emit("QuantizeLinear", x, *self._grid(**grid))
        self._in_bytes[name := self.emit("Cast", levels, to=TensorProto.FLOAT)] = levels
        return name

    def _dequantise(self, node: Node, x: str, *, scale: float, zero: int) -> str:
        if node.inputs[0].op == "quantise":
            return self.emit("DequantizeLinear", self._in_bytes[x], *self._grid(scale, zero))
        return self.emit("Mul", self.emit("Sub", x, self.floats(zero)), self.floats(scale))

    def _grid(self, scale: float, zero: int) -> tuple[str, str]:
        return self.floats(scale), self.constant(np.array(zero, np.uint8))

    def _dequantise_weights(self, node: Node, levels: str, scales: str) -> str:
        if (source := node.inputs[0]).op == "constant":
            levels = self.constant(Levels(source.attrs["value"]).stored())
        elif levels not in self._in_bytes:  # floats, still to be rounded
            rounded = self.emit(
                "Sub", self._quantise(node, levels, scale=1, zero=128), self.floats(128)
            )
            by_row = self.integers([-1] + [1] * (len(node.shape) - 1))
            return self.emit("Mul", rounded, self.emit("Reshape", scales, by_row))
        zeros = self.constant(np.zeros(node.shape[0], np.int8))
        return self.emit("DequantizeLinear", levels, scales, zeros, axis=0)

    # Primitives

    def _constant(self, node: Node, *, value: Any) -> str:
        return self.floats(value)

    def _positions(self, node: Node, *, shape: Shape) -> str:
        return self.floats(np.arange(shape[0]))

    def _log1p(self, node: Node, x: str) -> str:
        return self.emit("Log", self.emit("Add", x, self.floats(1)))

    def _greater(self, node: Node, a: str, b: str) -> str:
        return self.emit("Cast", self.emit("Greater", a, b), to=TensorProto.FLOAT)

    def _equal(self, node: Node, a: str, b: str) -> str:
        return self.emit("Cast", self.emit("Equal", a, b), to=TensorProto.FLOAT)

    def _where(self, node: Node, test: str, a: str, b: str) -> str:
        return self.emit("Where", self.emit("Cast", test, to=TensorProto.BOOL), a, b)

    def _normalise(
        self, node: Node, x: str, centre: str, factor: str, scale: str, shift: str
    ) -> str:
        scaled = self.emit("Mul", self.emit("Sub", x, centre), self.emit("Mul", factor, scale))
        return self.emit("Add", scaled, shift)

    def _reduce_sum(self, node: Node, x: str, *, axes: Shape, keepdims: bool) -> str:
        return self.emit("ReduceSum", x, self.integers(axes), keepdims=int(keepdims)) if axes else x

    def _reduce_max(self, node: Node, x: str, *, axes: Shape, keepdims: bool) -> str:
        return self.emit("ReduceMax", x, axes=axes, keepdims=int(keepdims)) if axes else x

    def _view(self, node: Node, x: str, *, shape: Shape) -> str:
        return self.emit("Reshape", x, self.integers(shape))  # BATCH is -1, "the rest"

    def _permute(self, node: Node, x: str, *, dims: Shape) -> str:
        return self.emit("Transpose", x, perm=dims)

    def _stretch(self, node: Node, x: str, *, shape: Shape) -> str:
        return self.emit("Expand", x, self.integers(at_batch(shape, 1)))

    def _extract(self, node: Node, x: str, *, starts: Shape, steps: Shape, shape: Shape) -> str:
        for axis, (start, step, side) in enumerate(zip(starts, steps, shape, strict=True)):
            if side != node.inputs[0].shape[axis] or step != 1:
                stop = start + step * side
                cut = start, stop if stop >= 0 else -(2**31), axis, step
                x = self.emit("Slice", x, *(self.integers([number]) for number in cut))
        return x

    def _embed(
        self, node: Node, x: str, *, starts: Shape, steps: Shape, shape: Shape, fill: float
    ) -> str:
        after = np.subtract(shape, node.inputs[0].shape) - starts
        return self.emit("Pad", x, self.integers([*starts, *after]), self.floats(fill))

    def _max_pool(self, node: Node, x: str, *, windows: Sequence[Window]) -> str:
        if not (plain := _plain_windows(windows)):
            cells = self._cells(x, windows, -np.inf)
            return self.emit("ReduceMax", cells, axes=[3, 5], keepdims=0)
        return self.emit("MaxPool", x, **plain)

    def _sum_pool(self, node: Node, x: str, *, windows: Sequence[Window]) -> str:
        if not (plain := _plain_windows(windows)):
            return self.emit(
                "ReduceSum", self._cells(x, windows, 0), self.integers([3, 5]), keepdims=0
            )
        averages = self.emit("AveragePool", x, **plain, count_include_pad=1)
        return self.emit("Mul", averages, self.floats(size_of(plain["kernel_shape"])))

    def _unfold(self, node: Node, x: str, *, windows: Sequence[Window]) -> str:
        return self.emit("Transpose", self._cells(x, windows, 0), perm=[0, 1, 2, 4, 3, 5])

    def _cells(self, x: str, windows: Sequence[Window], fill: float) -> str:
        """What each window sees, as (N, C, window row, tap row, window column, tap column)."""
        x = self.emit("Pad", x, self.integers([0] * 6 + [1, 1]), self.floats(fill))
        for axis, window in zip((2, 4), windows, strict=True):
            x = self.emit("Gather", x, self.integers(tap_places(window)), axis=axis)
        return x


def _attributes(windows: Sequence[Sliding]) -> dict[str, Any]:
    return {
        "kernel_shape": [w.taps for w in windows],
        "strides": [w.stride for w in windows],
        "pads": [*(w.before for w in windows), *(w.after for w in windows)],
    }


def _plain_windows(windows: Sequence[Window]) -> dict[str, Any] | None:
    """As attributes, with the overhang of ceil_mode stated as padding."""
    sliding = [w for w in windows if isinstance(w, Sliding) and w.dilation == 1]
    if len(sliding) < len(windows):
        return None
    after = (max(w.after, w.position(w.count - 1, w.taps - 1) + 1 - w.size) for w in sliding)
    return _attributes(sliding) | {"pads": [*(w.before for w in sliding), *after]}
