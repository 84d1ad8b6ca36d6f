"""Cutting tensors, joining them and padding them."""

from collections.abc import Sequence

import numpy as np

from tatamu.errors import SettingError, ShapeError, whole_number
from tatamu.graph import BATCH, Node, Shape, show
from tatamu.ops.movement import axis_of, embed, extract, stretch
from tatamu.ops.record import Kind, Primitive, Sample, composite


def _along(shape: Sequence[int], axis: int, side: int) -> Shape:
    return (*shape[:axis], side, *shape[axis + 1 :])


def _fixed_axis(x: Node, dim: int) -> int:
    if x.shape[axis := axis_of(x.shape, dim)] == BATCH:
        raise ShapeError("needs to know the batch size to cut, join or pad along it.")
    return axis


@composite(
    Sample((2, 37, 3, 4), dim=1, start=3, stop=-2),
    Sample((2, 3, 4, 21), dim=-1, start=1, stop=None, step=3),
    Sample((5, 19), dim=1, start=None, stop=2, step=-2),
)
def narrow(x: Node, *, dim: int, start: int | None, stop: int | None, step: int = 1) -> Node:
    """Python's [start:stop:step] along one axis."""
    axis, rank = _fixed_axis(x, dim), len(x.shape)
    if not (kept := range(x.shape[axis])[start : stop : step or 1]) or not step:
        raise ShapeError(
            f"keeps nothing of {show(x.shape)} with {start}:{stop}:{step} in dim {dim}."
        )
    return extract(
        x,
        starts=_along([0] * rank, axis, kept.start),
        steps=_along([1] * rank, axis, kept.step if len(kept) > 1 else 1),
        shape=_along(x.shape, axis, len(kept)),
    )


def starts_of(parts: Sequence[Node], axis: int) -> list[Shape]:
    """Where each part begins in the whole."""
    sides, rank = [part.shape[axis] for part in parts], len(parts[0].shape)
    return [_along([0] * rank, axis, sum(sides[:i])) for i in range(len(parts))]


join = Primitive(
    "join",
    Kind.VIEW,
    shape=lambda *parts, axis: _along(parts[0], axis, sum(part[axis] for part in parts)),
    reference=lambda *parts, axis: np.concatenate(parts, axis),
    gradient=lambda dy, y, *parts, axis: [
        extract(dy, starts=starts, steps=(1,) * len(starts), shape=part.shape)
        for part, starts in zip(parts, starts_of(parts, axis), strict=True)
    ],
)


@composite(
    Sample((2, 3, 4, 5), (2, 19, 4, 5), (2, 16, 4, 5), dim=1),
    Sample((2, 16, 4, 5), (2, 32, 4, 5), (2, 19, 4, 5), dim=1),
    Sample((2, 3), (1, 3), dim=0),
)
def cat(*parts: Node, dim: int) -> Node:
    if not parts:
        raise ShapeError("needs at least one tensor.")
    axis = axis_of(parts[0].shape, dim)
    if len({(len(part.shape), _along(part.shape, axis, 0)) for part in parts}) > 1:
        shapes = " and ".join(show(part.shape) for part in parts)
        raise ShapeError(f"cannot join {shapes} along dim {dim}: their other sides must be equal.")
    for part in parts:
        _fixed_axis(part, axis)
    return join(*parts, axis=axis)


@composite(
    Sample((2, 19, 4, 5), pads=((0, 0), (2, 1), (0, 3), (1, -2)), value=1.5),
    *(
        Sample((2, 3, 4, 5), pads=((0, 0), (0, 0), (1, 3), (2, 0)), mode=mode)
        for mode in ("reflect", "replicate", "circular")
    ),
)
def pad(
    x: Node, *, pads: Sequence[Sequence[int]], mode: str = "constant", value: float = 0
) -> Node:
    """`pads` has (before, after) for every axis. A negative amount crops."""
    if len(pads) != len(x.shape):
        raise ShapeError(f"cannot pad {len(pads)} axes of {show(x.shape)}.")
    if mode not in ("constant", "reflect", "replicate", "circular"):
        raise SettingError(f"mode must be constant, reflect, replicate or circular, not {mode!r}.")
    for axis, amounts in enumerate(pads):
        before, after = (whole_number("a pad", n, -(2**15), 2**15) for n in amounts)
        if before < 0 or after < 0:
            x = narrow(x, dim=axis, start=max(0, -before), stop=min(0, after) or None)
        if before > 0 or after > 0:
            x = _widen(x, _fixed_axis(x, axis), max(0, before), max(0, after), mode, float(value))
    return x


def _widen(x: Node, axis: int, before: int, after: int, mode: str, value: float) -> Node:
    side, rank = x.shape[axis], len(x.shape)
    if mode == "constant":
        starts, shape = (
            _along([0] * rank, axis, before),
            _along(x.shape, axis, before + side + after),
        )
        return embed(x, starts=starts, steps=(1,) * rank, shape=shape, fill=value)
    if mode != "replicate" and max(before, after) > side - (mode == "reflect"):
        raise ShapeError(f"cannot {mode}-pad a side of {side} by {max(before, after)}.")

    def margin(count: int, edge: int, inwards: int, wraps_to: int) -> Node:
        if mode == "replicate":
            line = narrow(x, dim=axis, start=edge, stop=edge + 1)
            return stretch(line, shape=_along(x.shape, axis, count))
        start, step = (wraps_to, 1) if mode == "circular" else (inwards, -1)
        steps = _along([1] * rank, axis, step)
        starts, shape = _along([0] * rank, axis, start), _along(x.shape, axis, count)
        return extract(x, starts=starts, steps=steps, shape=shape)

    margins = (
        [margin(before, 0, before, side - before)] if before else [],
        [margin(after, side - 1, side - 2, 0)] if after else [],
    )
    return cat(*margins[0], x, *margins[1], dim=axis)
