"""Batch normalisation and local response normalisation."""

import functools

import numpy as np

from tatamu.errors import SettingError, ShapeError, whole_number
from tatamu.graph import BATCH, Node, show, size_of
from tatamu.ops.convolution import conv2d
from tatamu.ops.covariance import is_widening, statistics_ahead
from tatamu.ops.elementwise import add, detach, div, elementwise, mul, power, relu, sqrt, sub
from tatamu.ops.movement import extract, length, view
from tatamu.ops.record import Sample, Training, composite
from tatamu.ops.reduction import mean, reduce_sum
from tatamu.ops.slicing import narrow, pad


def _other_axes(x: Node) -> tuple[int, ...]:
    return (0, *range(2, len(x.shape)))


def _normalise_gradient(
    dy: Node, y: Node, x: Node, centre: Node, factor: Node, scale: Node, shift: Node
) -> list[Node | None]:
    """Moving x moves its own mean and deviation too, which takes two parts out of its gradient."""
    count = length(shape=tuple(x.shape[axis] for axis in _other_axes(x)))
    centred = sub(x, centre)
    d_shift = reduce_sum(dy, axes=_other_axes(x), keepdims=True)
    d_scale = mul(reduce_sum(mul(dy, centred), axes=_other_axes(x), keepdims=True), factor)
    explained = add(mul(centred, div(mul(d_scale, factor), count)), div(d_shift, count))
    return [mul(sub(dy, explained), mul(scale, factor)), None, None, d_scale, d_shift]


# Only for a `centre` and a `factor` that are x's own mean and reciprocal deviation, by channel.
normalise = elementwise(
    "normalise",
    lambda x, centre, factor, scale, shift: (x - centre) * (factor * scale) + shift,
    _normalise_gradient,
)


def _by_channel(vector: Node, x: Node) -> Node:
    if len(x.shape) < 2 or x.shape[1] == BATCH or vector.shape != x.shape[1:2]:
        raise ShapeError(
            f"expects (N, {size_of(vector.shape)}, ...) but got {show(x.shape)}."
            " Give it as many features as the layer before it has channels."
        )
    return view(vector, shape=(1, *vector.shape, *(1,) * (len(x.shape) - 2)))


def _with_batch_statistics(
    x: Node, scale: Node, shift: Node, eps: float
) -> tuple[Node, Node, Node]:
    """The result, the mean and the variance."""
    scale, shift = _by_channel(scale, x), _by_channel(shift, x)
    if size_of(x.shape) == x.shape[1] and BATCH not in x.shape:
        raise ShapeError(
            f"cannot take statistics from {show(x.shape)}, which has one value for each channel."
            " Use batches of at least 2 images, or larger images."
        )
    if is_widening(x):
        narrow_x, w = x.inputs
        centred, centre, variance = statistics_ahead(narrow_x, w)
        factor = view(div(scale, sqrt(add(variance, eps))), shape=(w.shape[0], 1, 1, 1))
        return add(conv2d(centred, mul(w, factor)), shift), centre, variance
    # One pass gives both. mean(x²) - mean(x)² would cancel, so x is first moved near to 0.
    origin = mean(_first_image(detach(x)), dim=_other_axes(x), keepdim=True)
    moved = sub(detach(x), origin)
    offset, square = (mean(v, dim=_other_axes(x), keepdim=True) for v in (moved, mul(moved, moved)))
    centre, variance = add(origin, offset), relu(sub(square, mul(offset, offset)))
    return normalise(x, centre, div(1, sqrt(add(variance, eps))), scale, shift), centre, variance


def _first_image(x: Node) -> Node:
    """Its mean is within sqrt(N) deviations of the batch's, whatever the data."""
    rank = len(x.shape)
    return extract(x, starts=(0,) * rank, steps=(1,) * rank, shape=(1, *x.shape[1:]))


def _batch_norm_in_training(
    training: Training,
    x: Node,
    running_mean: Node,
    running_var: Node,
    scale: Node,
    shift: Node,
    batches: Node | None = None,
    *,
    eps: float,
    momentum: float | None,
    use_batch: bool | None,
) -> Node | None:
    if use_batch is False or training.is_frozen(running_mean):
        return None
    y, centre, variance = _with_batch_statistics(x, scale, shift, eps)
    count = length(shape=tuple(x.shape[axis] for axis in _other_axes(x)))
    rate: Node | float = momentum or 0.0
    if batches is not None:
        training.update(batches, add(training.latest(batches), 1))
        rate = div(1, training.latest(batches)) if momentum is None else rate
    unbiased = mul(variance, div(count, sub(count, 1)))
    for running, now in (running_mean, centre), (running_var, unbiased):
        old = training.latest(running)
        training.update(running, add(old, mul(sub(view(now, shape=old.shape), old), rate)))
    return y


def _sample(x: tuple[int, ...], use_batch: bool) -> Sample:
    stored = np.linspace(-1, 1, x[1]), np.linspace(0.5, 2, x[1])
    return Sample(x, *stored, x[1:2], x[1:2], eps=1e-3, momentum=0.1, use_batch=use_batch)


@composite(
    _sample((3, 19, 4, 5), False),
    _sample((3, 19, 4, 5), True),
    _sample((21, 6), True),
    in_training=_batch_norm_in_training,
)
def batch_norm(
    x: Node,
    running_mean: Node,
    running_var: Node,
    scale: Node,
    shift: Node,
    batches: Node | None = None,
    *,
    eps: float,
    momentum: float | None,
    use_batch: bool | None,
) -> Node:
    """Ioffe and Szegedy, 2015. With `use_batch` None, only training uses the batch's statistics."""
    if not (eps >= 0 and (momentum is None or 0 <= momentum <= 1)):
        raise SettingError(
            f"eps must be at least 0, and momentum 0 to 1, not {eps} and {momentum}."
        )
    if batches is not None and batches.shape:
        raise ShapeError(f"expects one number as its count of batches, not {show(batches.shape)}.")
    centre, variance = _by_channel(running_mean, x), _by_channel(running_var, x)
    if use_batch:
        return _with_batch_statistics(x, scale, shift, eps)[0]
    factor = div(_by_channel(scale, x), sqrt(add(variance, eps)))
    return add(mul(x, factor), sub(_by_channel(shift, x), mul(centre, factor)))


@composite(
    Sample((2, 19, 3, 4), size=5, before=2, alpha=0.5, beta=0.75, k=2.0),
    Sample((2, 3, 2, 5), size=4, before=2, alpha=2.0, beta=1.0, k=1.0),
)
def local_response_norm(
    x: Node, *, size: int, before: int, alpha: float, beta: float, k: float
) -> Node:
    """Damps a unit whose neighbours along the channels, `before` of them earlier, are active."""
    if len(x.shape) < 3:
        raise ShapeError(f"expects images as (N, C, H, W) but got {show(x.shape)}.")
    after = whole_number("size", size, most=255) - 1 - whole_number("before", before, 0, size - 1)
    padded = pad(x, pads=((0, 0), (before, after), *((0, 0),) * (len(x.shape) - 2)))
    neighbours = (narrow(padded, dim=1, start=i, stop=i + x.shape[1]) for i in range(size))
    energy = functools.reduce(add, (mul(each, each) for each in neighbours))
    return mul(x, power(add(mul(energy, alpha / size), float(k)), -beta))
