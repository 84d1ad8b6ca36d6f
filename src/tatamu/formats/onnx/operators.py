"""ONNX's operators in tatamu's. A function's parameters are the inputs and attributes it knows.

Parameters typed `Setting` must be known while tracing. Some were attributes in early opsets and
are inputs in later ones, and may come either way.
"""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from tatamu.errors import ShapeError
from tatamu.formats.checks import check_room
from tatamu.formats.onnx.shapes import OPEN, Setting, integers, sides_of
from tatamu.nn import Tensor
from tatamu.nn import functional as F
from tatamu.nn.tensor import Result, apply
from tatamu.ops import (
    convolution,
    elementwise,
    movement,
    normalisation,
    pooling,
    quantisation,
    slicing,
)

Ints: TypeAlias = Sequence[int]

OPERATORS: dict[str, Callable[..., Result]] = {
    "Abs": lambda x: abs(x),
    "Add": lambda a, b: a + b,
    "Div": lambda a, b: a / b,
    "Equal": lambda a, b: apply(elementwise.equal, a, b),
    "Erf": lambda x: x.erf(),
    "Exp": lambda x: x.exp(),
    "Gelu": lambda x, approximate="none": F.gelu(x, approximate),
    "Greater": lambda a, b: a > b,
    "HardSigmoid": lambda x, alpha=0.2, beta=0.5: (x * alpha + beta).clamp(0, 1),
    "HardSwish": lambda x: F.hardswish(x),
    "Identity": lambda x: x,
    "LeakyRelu": lambda x, alpha=0.01: F.leaky_relu(x, alpha),
    "Less": lambda a, b: a < b,
    "Log": lambda x: x.log(),
    "Max": lambda *xs: functools.reduce(functools.partial(_pick, operator.lt), xs),
    "Min": lambda *xs: functools.reduce(functools.partial(_pick, operator.gt), xs),
    "Mul": lambda a, b: a * b,
    "Neg": lambda x: -x,
    "Pow": lambda x, p: x**p,
    "Reciprocal": lambda x: 1 / x,
    "Relu": lambda x: F.relu(x),
    "Sigmoid": lambda x: x.sigmoid(),
    "Sign": lambda x: (x > 0) - (x < 0),
    "Sqrt": lambda x: x.sqrt(),
    "Sub": lambda a, b: a - b,
    "Sum": lambda *xs: functools.reduce(operator.add, xs),
    "Tanh": lambda x: x.tanh(),
    "Transpose": lambda x, perm=None: x.permute(perm or range(x.ndim)[::-1]),
    "Where": lambda test, a, b: F.where(test, a, b),
    "GlobalAveragePool": lambda x: x.mean(range(2, x.ndim), keepdim=True),
    "GlobalMaxPool": lambda x: x.amax(range(2, x.ndim), keepdim=True),
    "GlobalLpPool": lambda x, p=2: (abs(x) ** p).sum(range(2, x.ndim), keepdim=True) ** (1 / p),
}


def onnx_operator(function: Callable[..., Result]) -> Callable[..., Result]:
    OPERATORS[function.__name__] = function
    return function


def _pick(yields: Callable[[Any, Any], Any], a: Any, b: Any) -> Result:
    """b where a yields to it or where it is NaN; otherwise a."""
    return F.where(apply(elementwise.equal, b, b), F.where(yields(a, b), b, a), b)


# Windows


def _window(auto_pad: str, pads: Ints, strides: Ints, dilations: Ints) -> dict[str, Any]:
    top, left, bottom, right = pads if auto_pad == "NOTSET" else (0, 0, 0, 0)
    same = {"SAME_UPPER": "same", "SAME_LOWER": "same_lower"}.get(auto_pad)
    padding = same or ((top, bottom), (left, right))
    return {"stride": tuple(strides), "padding": padding, "dilation": tuple(dilations)}


def _pool(
    op: Any,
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


WINDOW_ATTRIBUTES = ("kernel_shape", "auto_pad", "pads", "strides", "dilations", "ceil_mode")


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


# Layers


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


@onnx_operator
def Clip(x: Tensor, min: Any = None, max: Any = None) -> Result:
    if all(limit is None or isinstance(limit, np.ndarray) for limit in (min, max)):
        return x.clamp(*(limit if limit is None else limit.item() for limit in (min, max)))
    x = x if min is None else _pick(operator.lt, x, min)
    return x if max is None else _pick(operator.gt, x, max)


@onnx_operator
def Cast(x: Tensor, to: int, saturate: int = 1) -> Result:
    """To float32, or a truth value to bool. Both are floats here already."""
    return x if to == 1 else 1 - apply(elementwise.equal, x, 0)


def _reduction(method: str) -> Callable[..., Result]:
    def reduce(
        x: Tensor, axes: Setting = (), keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Result:
        if not (dims := integers(axes)) and noop_with_empty_axes:
            return x
        return getattr(x, method)(dims or None, bool(keepdims))

    return reduce


OPERATORS |= {
    "ReduceSum": _reduction("sum"),
    "ReduceMean": _reduction("mean"),
    "ReduceMax": _reduction("amax"),
}


# Moving elements


@onnx_operator
def Reshape(x: Tensor, shape: Setting, allowzero: int = 0, *, example_batch: int | None) -> Result:
    """An exporter that saw one batch size writes it into shapes, where the batch was meant."""
    sides = integers(shape, may_be_open=True)
    if allowzero and 0 in sides:
        raise ShapeError(f"cannot lay out {sides_of(x)} as the empty {sides}.")
    if sides_of(x)[:1] == (OPEN,) and sides[:1] in ([OPEN], [example_batch]):
        sides[0] = 0
    return x.reshape(integers(sides))


@onnx_operator
def Flatten(x: Tensor, axis: int = 1) -> Result:
    axis += x.ndim if axis < 0 else 0
    return x[None, ..., None].flatten(axis + 1).flatten(0, axis)


@onnx_operator
def Squeeze(x: Tensor, axes: Setting = None) -> Result:
    return x.squeeze(
        [a for a, n in enumerate(x.shape) if n == 1] if axes is None else integers(axes)
    )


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
    return (x.astype(float) - np.reshape(0 if zero is None else zero, by_axis)) * scale.reshape(
        by_axis
    )


@onnx_operator
def Unsqueeze(x: Tensor, axes: Setting) -> Result:
    rank = x.ndim + len(axes)
    return functools.reduce(
        lambda y, a: y.unsqueeze(a), sorted(a % rank for a in integers(axes)), x
    )


@onnx_operator
def Expand(x: Tensor, shape: Setting, *, room: int) -> Result:
    ones = np.broadcast_to(np.float32(1), integers(shape))
    check_room(ones.shape, [], room)
    return x * ones


@onnx_operator
def Concat(*parts: Any, axis: int) -> Result:
    return F.cat([part for part in parts if 0 not in sides_of(part)], axis)


def _cut(x: Any, axis: int, start: int | None, stop: int | None, step: int = 1) -> Result:
    """Tensors cannot be empty, so an empty result is an array."""
    sides = list(sides_of(x))
    if sides[axis] != OPEN:
        sides[axis] = len(range(sides[axis])[start:stop:step])
    if 0 in sides:
        return np.zeros(integers(sides), np.float32)
    return apply(slicing.narrow, x, dim=axis, start=start, stop=stop, step=step)


@onnx_operator
def Slice(
    x: Tensor, starts: Setting, ends: Setting, axes: Setting = None, steps: Setting = None
) -> Result:
    axes = range(len(starts)) if axes is None else axes
    steps = [1] * len(starts) if steps is None else steps
    for cut in zip(*map(integers, (axes, starts, ends, steps)), strict=True):
        x = _cut(x, *cut)
    return x


@onnx_operator
def Split(
    x: Tensor, split: Setting = None, *, axis: int = 0, num_outputs: int = 0, outputs: int
) -> Result:
    sizes = integers([math.ceil(x.shape[axis] / outputs)] * outputs if split is None else split)
    return tuple(_cut(x, axis, sum(sizes[:i]), sum(sizes[: i + 1])) for i in range(len(sizes)))


@onnx_operator
def Gather(x: Tensor, indices: Setting, axis: int = 0) -> Result:
    before = (slice(None),) * movement.axis_of(sides_of(x), axis)
    if indices.size > 256:
        raise ShapeError(f"picks {indices.size} slices, and tatamu's limit is 256.")
    if not indices.ndim:
        return x[(*before, *integers(indices))]
    picked = (Gather(x, np.asarray(part), axis).unsqueeze(len(before)) for part in indices)
    return F.cat(list(picked), len(before))


@onnx_operator
def Pad(
    x: Any,
    pads: Setting,
    value: Setting = 0,
    axes: Setting = None,
    *,
    mode: str = "constant",
    room: int,
) -> Result:
    flat, amounts = integers(pads), [(0, 0)] * x.ndim
    for i, axis in enumerate(range(x.ndim) if axes is None else integers(axes)):
        before, after = flat[i], flat[i + len(flat) // 2]
        if min(before, after) < 0:
            x = _cut(x, axis, max(0, -before), min(0, after) or None)
        amounts[axis] = max(0, before), max(0, after)
    mode, fill = {"edge": "replicate", "wrap": "circular"}.get(mode, mode), np.asarray(value).item()
    if isinstance(x, np.ndarray):
        check_room(tuple(n + sum(pair) for n, pair in zip(x.shape, amounts, strict=True)), [], room)
        return np.pad(x, amounts, constant_values=fill)
    return apply(slicing.pad, x, pads=tuple(amounts), mode=mode, value=float(fill))
