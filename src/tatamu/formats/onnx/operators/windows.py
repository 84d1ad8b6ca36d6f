"""Convolution and pooling."""

import functools
import operator
from collections.abc import Sequence
from typing import Any, TypeAlias

from tatamu.errors import ShapeError
from tatamu.formats.onnx.operators.table import onnx_operator
from tatamu.formats.onnx.shapes import sides_of
from tatamu.nn import Tensor
from tatamu.nn.tensor import Result, apply
from tatamu.ops import (
    Op,
    convolution,
    pooling,
)

Ints: TypeAlias = Sequence[int]

WINDOW_ATTRIBUTES = ("kernel_shape", "auto_pad", "pads", "strides", "dilations", "ceil_mode")


def _window(auto_pad: str, pads: Ints, strides: Ints, dilations: Ints) -> dict[str, Any]:
    top, left, bottom, right = pads if auto_pad == "NOTSET" else (0, 0, 0, 0)
    same = {"SAME_UPPER": "same", "SAME_LOWER": "same_lower"}.get(auto_pad)
    padding = same or ((top, bottom), (left, right))
    return {"stride": tuple(strides), "padding": padding, "dilation": tuple(dilations)}


def _pool(
    op: Op,
    x: Tensor,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    pads: Ints = (0, 0, 0, 0),
    strides: Ints = (1, 1),
    dilations: Ints = (1, 1),
    ceil_mode: int = 0,
    **attrs: Any,
) -> Result:
    window = _window(auto_pad, pads, strides, dilations)
    rounds_up = bool(ceil_mode) and auto_pad == "NOTSET"
    return apply(op, x, kernel_size=tuple(kernel_shape), **window, ceil_mode=rounds_up, **attrs)


@onnx_operator
def Conv(
    x: Any,
    w: Any,
    bias: Any = None,
    *,
    auto_pad: str = "NOTSET",
    pads: Ints = (0, 0, 0, 0),
    strides: Ints = (1, 1),
    dilations: Ints = (1, 1),
    group: int = 1,
    kernel_shape: Ints = (),
) -> Result:
    if kernel_shape and tuple(kernel_shape) != sides_of(w)[2:]:
        raise ShapeError(f"has kernel_shape {kernel_shape}, but weights of {sides_of(w)}.")
    window = _window(auto_pad, pads, strides, dilations)
    return apply(convolution.conv2d, x, w, bias, **window, groups=group)


@onnx_operator
def MaxPool(x: Tensor, storage_order: int = 0, **window: Any) -> Result:
    """`storage_order` is about the second output, which is refused."""
    return _pool(pooling.max_pool2d, x, **window)


@onnx_operator
def LpPool(x: Tensor, p: int = 2, **window: Any) -> Result:
    return _pool(pooling.lp_pool2d, x, p=float(p), **window)


@onnx_operator
def AveragePool(x: Tensor, count_include_pad: int = 0, **window: Any) -> Result:
    if not is_depth_only(window):
        return _pool(pooling.avg_pool2d, x, count_include_pad=bool(count_include_pad), **window)
    taps = window["kernel_shape"][0]
    shifted = (x[:, :, i : i + 1 - taps or None] for i in range(taps))
    return functools.reduce(operator.add, shifted) / taps


def is_depth_only(window: dict[str, Any]) -> bool:
    """A 3-D average along the first axis alone, which is how PyTorch writes LocalResponseNorm."""
    steps = {*window.get("strides", ()), *window.get("dilations", ())}
    is_padded = any(window.get("pads", ())) or window.get("auto_pad", "").startswith("SAME")
    return list(window["kernel_shape"][1:]) == [1, 1] and steps <= {1} and not is_padded


@onnx_operator
def GlobalAveragePool(x: Tensor) -> Result:
    return x.mean(range(2, x.ndim), keepdim=True)


@onnx_operator
def GlobalMaxPool(x: Tensor) -> Result:
    return x.amax(range(2, x.ndim), keepdim=True)


@onnx_operator
def GlobalLpPool(x: Tensor, p: int = 2) -> Result:
    return (abs(x) ** p).sum(range(2, x.ndim), keepdim=True) ** (1 / p)
