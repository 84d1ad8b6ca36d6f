"""Normalisation, dropout, matrix products and softmax."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tatamu.errors import ShapeError
from tatamu.formats.onnx.operators.table import onnx_operator
from tatamu.formats.onnx.shapes import Setting, sides_of
from tatamu.nn import Tensor
from tatamu.nn import functional as F
from tatamu.nn.tensor import Result, apply
from tatamu.ops import movement, normalisation


@onnx_operator
def BatchNormalization(
    x: Tensor,
    scale: Any,
    shift: Any,
    mean: Any,
    variance: Any,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
) -> Result:
    uses_batch = True if training_mode else None
    y = F.batch_norm(x, mean, variance, scale, shift, uses_batch, 1 - momentum, epsilon)
    if not training_mode:
        return y
    axes = (0, *range(2, x.ndim))
    now = x.mean(axes), (x - x.mean(axes, keepdim=True)).square().mean(axes)
    pairs = zip((mean, variance), now, strict=True)
    return (y, *(old * momentum + new * (1 - momentum) for old, new in pairs))


def _standardised(x: Tensor, first_axis: int, epsilon: float) -> tuple[Tensor, Tensor, Tensor]:
    """Over all axes from that one on. Also gives the mean, and the factor that it scaled by."""
    axes = range(movement.axis_of(sides_of(x), first_axis), x.ndim)
    mean = x.mean(axes, keepdim=True)
    centred = x - mean
    factor = 1 / (centred.square().mean(axes, keepdim=True) + epsilon).sqrt()
    return centred * factor, mean, factor


@onnx_operator
def InstanceNormalization(x: Tensor, scale: Any, shift: Any, *, epsilon: float = 1e-5) -> Result:
    """PyTorch writes GroupNorm with it too."""
    by_channel = (-1, *[1] * (x.ndim - 2))
    y, *_ = _standardised(x, 2, epsilon)
    return y * scale.reshape(by_channel) + shift.reshape(by_channel)


@onnx_operator
def LayerNormalization(
    x: Tensor,
    scale: Any,
    shift: Any = 0,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Result:
    """`stash_type` is the statistics' type, which is float32 here whatever it says."""
    y, *statistics = _standardised(x, axis, epsilon)
    return (y * scale + shift, *statistics)


@onnx_operator
def LRN(x: Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0) -> Result:
    """With an even size, ONNX has the extra neighbour after the channel, and PyTorch before it."""
    settings = {"size": size, "before": (size - 1) // 2, "alpha": alpha, "beta": beta, "k": bias}
    return apply(normalisation.local_response_norm, x, **settings)


@onnx_operator
def Dropout(x: Tensor, ratio: Any = 0.5, training_mode: Setting = False, seed: int = 0) -> Result:
    """A step drops values by its own seed. A ratio that is computed can only be for inference."""
    if training_mode and (isinstance(ratio, Tensor) or ratio):
        raise ShapeError("has training_mode on, so it is random. Export the network for inference.")
    return x if isinstance(ratio, Tensor) else F.dropout(x, float(ratio))


@onnx_operator
def Gemm(
    a: Any,
    b: Any,
    c: Any = None,
    *,
    alpha: float = 1,
    beta: float = 1,
    transA: int = 0,
    transB: int = 0,
) -> Result:
    a = _swap_last_two(a) if transA and a.ndim > 1 else a
    rows = b if transB else _swap_last_two(b)
    if 0 in sides_of(a):
        y = np.zeros((*sides_of(a)[:-1], sides_of(rows)[0]), np.float32)
    elif c is not None and alpha == beta == 1 and sides_of(c) == sides_of(rows)[:1]:
        return F.linear(a, rows, c)
    else:
        y = F.linear(a, rows) * alpha
    return y if c is None or beta == 0 or 0 in sides_of(y) else y + c * beta


@onnx_operator
def MatMul(a: Any, b: Any) -> Result:
    if b.ndim == 2:
        return F.linear(a, _swap_last_two(b))
    if b.ndim == 1:
        return (a * b).sum(-1)
    return (a[..., None] * (b if a.ndim == 1 else b[..., None, :, :])).sum(-2)


def _swap_last_two(x: Any) -> Result:
    return x.mT if isinstance(x, np.ndarray) else x.transpose(-1, -2)


def _softmax(function: Callable[..., Result], x: Tensor, axis: int | None, opset: int) -> Result:
    """Before opset 13, it ran over all axes from `axis` on."""
    if opset >= 13:
        return function(x, -1 if axis is None else axis)
    axis = movement.axis_of(sides_of(x), 1 if axis is None else axis)
    y = function(x.flatten(axis), axis)
    return y if axis == x.ndim - 1 else y.reshape(*[0] * axis, *x.shape[axis:])


@onnx_operator
def Softmax(x: Tensor, axis: int | None = None, *, opset: int) -> Result:
    return _softmax(F.softmax, x, axis, opset)


@onnx_operator
def LogSoftmax(x: Tensor, axis: int | None = None, *, opset: int) -> Result:
    return _softmax(F.log_softmax, x, axis, opset)
