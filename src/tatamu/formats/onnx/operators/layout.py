"""Operators that move elements about."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tatamu.errors import ShapeError
from tatamu.formats.limits import check_room
from tatamu.formats.onnx.operators.table import onnx_operator
from tatamu.formats.onnx.shapes import OPEN, Batch, Setting, integers, sides_of
from tatamu.nn import Tensor
from tatamu.nn import functional as F
from tatamu.nn.tensor import Result, apply
from tatamu.nn.tracing import note_size_read
from tatamu.ops import movement, slicing


@onnx_operator
def Reshape(x: Tensor, shape: Setting, allowzero: int = 0, *, batch: Batch) -> Result:
    sides = integers(shape, may_be_open=True)
    if allowzero and 0 in sides:
        raise ShapeError(f"cannot lay out {sides_of(x)} as the empty {sides}.")
    if batch.leads(x, sides):
        sides[0] = 0  # which keeps that side
    return x.reshape(integers(sides))


@onnx_operator
def Flatten(x: Tensor, axis: int = 1) -> Result:
    axis += x.ndim if axis < 0 else 0
    return x[None, ..., None].flatten(axis + 1).flatten(0, axis)


@onnx_operator
def Squeeze(x: Tensor, axes: Setting = None) -> Result:
    if axes is None:
        note_size_read()
        axes = [axis for axis, side in enumerate(sides_of(x)) if side == 1]
    return x.squeeze(integers(axes))


@onnx_operator
def Unsqueeze(x: Tensor, axes: Setting) -> Result:
    rank = x.ndim + len(axes)
    for axis in sorted(axis % rank for axis in integers(axes)):
        x = x.unsqueeze(axis)
    return x


@onnx_operator
def Transpose(x: Tensor, *, perm: Sequence[int] = ()) -> Result:
    return x.permute(perm or range(x.ndim)[::-1])


@onnx_operator
def Expand(x: Tensor, shape: Setting, *, batch: Batch, room: int) -> Result:
    sides = integers(shape, may_be_open=True)
    if len(sides) == x.ndim and batch.leads(x, sides):
        sides[0] = 1  # which keeps that side
    ones = np.broadcast_to(np.float32(1), integers(sides))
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
