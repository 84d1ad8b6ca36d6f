"""The QDQ form, in which each operator lies between these two."""

from typing import Any

import numpy as np

from tatamu.errors import ShapeError
from tatamu.formats.onnx.operators.table import onnx_operator
from tatamu.formats.onnx.shapes import Setting
from tatamu.nn import Tensor
from tatamu.nn.tensor import Result, apply
from tatamu.ops import quantisation


def _grid(scale: Any, zero: Any) -> dict[str, Any]:
    if np.size(scale) > 1 or (zero is not None and zero.dtype != np.uint8):
        raise ShapeError("tatamu takes activations in uint8 with one scale, and weights in int8.")
    return {"scale": float(np.ravel(scale)[0]), "zero": 0 if zero is None else zero.item()}


@onnx_operator
def QuantizeLinear(x: Tensor, scale: Setting, zero: Setting = None, *, axis: int = 1) -> Result:
    return apply(quantisation.quantise, x, **_grid(scale, zero))


@onnx_operator
def DequantizeLinear(x: Any, scale: Any, zero: Setting = None, *, axis: int = 1) -> Result:
    if not isinstance(x, np.ndarray):
        return apply(quantisation.dequantise, x, **_grid(scale, zero))
    if x.dtype == np.int8 and axis == 0 and not np.any(zero) and scale.shape == x.shape[:1]:
        return apply(quantisation.dequantise_weights, x, scale)
    by_axis = (-1,) + (1,) * (x.ndim - 1 - axis % x.ndim)
    levels = x.astype(float) - np.reshape(0 if zero is None else zero, by_axis)
    return levels * scale.reshape(by_axis)
