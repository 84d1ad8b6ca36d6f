"""Layers as functions. They work on arrays at once, and on tensors inside a `forward` method."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from tatamu.errors import SettingError, whole_number
from tatamu.nn.tensor import Arithmetic, Operand, Result, apply, plain
from tatamu.ops import (
    activations,
    convolution,
    elementwise,
    losses,
    movement,
    normalisation,
    pooling,
    slicing,
    unfolding,
)
from tatamu.ops import dropout as dropping
from tatamu.ops.patches import Padding, Pair

Size: TypeAlias = int | Sequence[int]  # one number for both axes, or (height, width)


def pair(name: str, value: Size, least: int = 1) -> Pair:
    if isinstance(value, int) or not isinstance(value, Sequence):
        return (side := whole_number(name, value, least)), side
    if len(value) != 2:
        raise SettingError(f"{name} must be a number or (height, width), not {value!r}.")
    return whole_number(name, value[0], least), whole_number(name, value[1], least)


def pads(padding: Size | str) -> Padding:
    if padding == "same":
        return "same"
    if isinstance(padding, str) and padding != "valid":
        raise SettingError(f'padding must be numbers, "same" or "valid", not {padding!r}.')
    rows, columns = pair("padding", 0 if isinstance(padding, str) else padding, least=0)
    return (rows, rows), (columns, columns)


def pool_window(kernel_size: Size, stride: Size | None, padding: Size) -> dict[str, Any]:
    return {
        "kernel_size": pair("kernel_size", kernel_size),
        "stride": pair("stride", kernel_size if stride is None else stride),
        "padding": pads(padding),
    }


def conv2d(
    input: Operand,
    weight: Operand,
    bias: "Operand | None" = None,
    stride: Size = 1,
    padding: Size | str = 0,
    dilation: Size = 1,
    groups: int = 1,
) -> Result:
    """Slides filters (O, C / groups, kh, kw) over images (N, C, H, W), summing over channels."""
    return apply(
        convolution.conv2d,
        input,
        weight,
        bias,
        stride=pair("stride", stride),
        padding=pads(padding),
        dilation=pair("dilation", dilation),
        groups=whole_number("groups", groups),
    )


def linear(input: Operand, weight: Operand, bias: "Operand | None" = None) -> Result:
    """input @ weight.T + bias"""
    return apply(convolution.linear, input, weight, bias)


def avg_pool2d(
    input: Operand,
    kernel_size: Size,
    stride: Size | None = None,
    padding: Size = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Result:
    """The mean of each window. With `ceil_mode`, a last window may hang over the edge."""
    return apply(
        pooling.avg_pool2d,
        input,
        **pool_window(kernel_size, stride, padding),
        ceil_mode=bool(ceil_mode),
        count_include_pad=bool(count_include_pad),
    )


def max_pool2d(
    input: Operand,
    kernel_size: Size,
    stride: Size | None = None,
    padding: Size = 0,
    dilation: Size = 1,
    ceil_mode: bool = False,
) -> Result:
    """The largest value of each window. Of equal ones, the first gets the gradient."""
    return apply(
        pooling.max_pool2d,
        input,
        **pool_window(kernel_size, stride, padding),
        dilation=pair("dilation", dilation),
        ceil_mode=bool(ceil_mode),
    )


def lp_pool2d(
    input: Operand,
    norm_type: float,
    kernel_size: Size,
    stride: Size | None = None,
    ceil_mode: bool = False,
) -> Result:
    """(sum of |x| ** norm_type) ** (1 / norm_type) over each window."""
    window = pool_window(kernel_size, stride, 0)
    return apply(pooling.lp_pool2d, input, p=float(norm_type), **window, ceil_mode=bool(ceil_mode))


def weighted_avg_pool2d(
    input: Operand,
    kernel_size: Size,
    stride: Size | None = None,
    padding: Size = 0,
    sigma: float = 1.0,
) -> Result:
    """A mean whose weights fall as exp(-d² / 2 sigma²) with the distance d from the centre."""
    window = pool_window(kernel_size, stride, padding)
    return apply(pooling.weighted_avg_pool2d, input, **window, sigma=float(sigma))


def adaptive_avg_pool2d(input: Operand, output_size: int | Sequence[int | None]) -> Result:
    """Chooses its windows to give `output_size`. With 1, it is global pooling."""
    return apply(pooling.adaptive_avg_pool2d, input, output_size=_output_size(output_size))


def adaptive_max_pool2d(input: Operand, output_size: int | Sequence[int | None]) -> Result:
    return apply(pooling.adaptive_max_pool2d, input, output_size=_output_size(output_size))


def _output_size(size: int | Sequence[int | None]) -> tuple[int | None, ...]:
    sides = tuple(map(plain, size if isinstance(size, Sequence) else (size, size)))
    pair("output_size", [1 if side is None else side for side in sides])
    return sides


def im2col(x: Operand, kernel_size: Size, stride: Size = 1, padding: Size = 0) -> Result:
    """A row for each window, in order (N, row, column), with columns (channel, row, column)."""
    return apply(unfolding.im2col, x, **pool_window(kernel_size, stride, padding))


def col2im(
    columns: Operand,
    input_shape: Sequence[int],
    kernel_size: Size,
    stride: Size = 1,
    padding: Size = 0,
) -> Result:
    """Puts the rows of `im2col` back into images of `input_shape`. Overlaps add up."""
    window = pool_window(kernel_size, stride, padding)
    return apply(unfolding.col2im, columns, image_shape=tuple(map(plain, input_shape)), **window)


def batch_norm(
    input: Operand,
    running_mean: "Operand | None",
    running_var: "Operand | None",
    weight: "Operand | None" = None,
    bias: "Operand | None" = None,
    training: bool | None = None,
    momentum: float | None = 0.1,
    eps: float = 1e-5,
    num_batches_tracked: "Operand | None" = None,
) -> Result:
    """(input - mean) / sqrt(variance + eps) * weight + bias, channel by channel.

    A step uses the batch's own statistics, and moves running ones that are `nn.Buffer`s towards
    them. A call uses the running ones. `training` True or False picks one kind for both.
    """
    shape = input.shape if isinstance(input, Arithmetic) else np.shape(input)
    zeros, ones = (np.full(shape[1:2], value) for value in (0, 1))
    is_tracked = running_mean is not None and running_var is not None
    given = zip((running_mean, running_var, weight, bias), (zeros, ones, ones, zeros), strict=True)
    return apply(
        normalisation.batch_norm,
        input,
        *(default if operand is None else operand for operand, default in given),
        num_batches_tracked,
        eps=float(eps),
        momentum=plain(momentum),
        use_batch=training if is_tracked else True,
    )


def local_response_norm(
    input: Operand, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0
) -> Result:
    """input / (k + alpha * the mean square of `size` neighbouring channels) ** beta"""
    size = whole_number("size", size)
    settings = {"alpha": float(alpha), "beta": float(beta), "k": float(k)}
    return apply(normalisation.local_response_norm, input, size=size, before=size // 2, **settings)


def dropout(input: Operand, p: float = 0.5) -> Result:
    """In a step, zeroes each value with chance `p` and scales up the rest. A call does not."""
    return apply(dropping.dropout, input, p=float(p))


def aux_loss(input: Operand, scores: Operand, weight: float = 0.3) -> Result:
    """Gives `input` back. A step adds `weight` times the loss of `scores`; a call skips them."""
    return apply(losses.aux_loss, input, scores, weight=float(weight))


def cat(tensors: Sequence[Operand], dim: int = 0) -> Result:
    return apply(slicing.cat, *tensors, dim=plain(dim))


def pad(input: Operand, pad: Sequence[int], mode: str = "constant", value: float = 0.0) -> Result:
    """`pad` runs from the last axis: (left, right, top, bottom, ...)."""
    if len(pad) % 2:
        raise SettingError(f"pad needs a pair of amounts for each axis, not {pad}.")
    rank = input.ndim if isinstance(input, Arithmetic) else np.ndim(input)
    given = [(plain(pad[i]), plain(pad[i + 1])) for i in reversed(range(0, len(pad), 2))]
    amounts = (*[(0, 0)] * (rank - len(given)), *given)
    return apply(slicing.pad, input, pads=amounts, mode=mode, value=float(value))


def flatten(input: Operand, start_dim: int = 0, end_dim: int = -1) -> Result:
    return apply(movement.flatten, input, start_dim=start_dim, end_dim=end_dim)


def where(condition: Operand, input: Operand, other: Operand) -> Result:
    """`input` where `condition` is not 0, and `other` elsewhere."""
    return apply(elementwise.where, condition, input, other)


def relu(input: Operand, inplace: bool = False) -> Result:
    """max(input, 0). `inplace` has no effect: the compiler decides what shares memory."""
    return apply(elementwise.relu, input)


def relu6(input: Operand, inplace: bool = False) -> Result:
    return apply(activations.relu6, input)


def leaky_relu(input: Operand, negative_slope: float = 0.01, inplace: bool = False) -> Result:
    return apply(activations.leaky_relu, input, negative_slope=float(negative_slope))


def tanh(input: Operand) -> Result:
    return apply(elementwise.tanh, input)


def sigmoid(input: Operand) -> Result:
    return apply(elementwise.sigmoid, input)


def gelu(input: Operand, approximate: str = "none") -> Result:
    return apply(activations.gelu, input, approximate=approximate)


def silu(input: Operand, inplace: bool = False) -> Result:
    return apply(activations.silu, input)


def hardsigmoid(input: Operand, inplace: bool = False) -> Result:
    return apply(activations.hardsigmoid, input)


def hardswish(input: Operand, inplace: bool = False) -> Result:
    return apply(activations.hardswish, input)


def softmax(input: Operand, dim: int = 1) -> Result:
    """Scores to probabilities that sum to 1 along `dim`."""
    return apply(losses.softmax, input, dim=dim)


def log_softmax(input: Operand, dim: int = 1) -> Result:
    return apply(losses.log_softmax, input, dim=dim)


def cross_entropy(
    input: Operand,
    target: Operand,
    weight: "Operand | None" = None,
    *,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Result:
    """-log of the probability that the scores `input` (N, classes) give to the right class.

    `target` holds class numbers (N), or probabilities (N, classes). `weight` weighs the classes.
    """
    return apply(
        losses.cross_entropy,
        input,
        target,
        weight,
        label_smoothing=float(label_smoothing),
        reduction=reduction,
    )


def mse_loss(input: Operand, target: Operand, *, reduction: str = "mean") -> Result:
    return apply(losses.mse_loss, input, target, reduction=reduction)
