"""Layers as functions. They work on arrays at once, and on tensors inside a `forward` method."""

from collections.abc import Sequence
from typing import Any, TypeAlias

from tatamu.errors import SettingError, whole_number
from tatamu.nn.tensor import Operand, Result, apply
from tatamu.ops import convolution, elementwise, losses, movement, pooling
from tatamu.ops.patches import Padding, Pair

Size: TypeAlias = int | Sequence[int]  # one number for both axes, or (height, width)


def pair(name: str, value: Size, least: int = 1) -> Pair:
    sides = list(value) if isinstance(value, Sequence) else [value, value]
    if len(sides) != 2:
        raise SettingError(f"{name} must be a number or (height, width), not {value!r}.")
    return whole_number(name, sides[0], least), whole_number(name, sides[1], least)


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


def flatten(input: Operand, start_dim: int = 0, end_dim: int = -1) -> Result:
    return apply(movement.flatten, input, start_dim=start_dim, end_dim=end_dim)


def where(condition: Operand, input: Operand, other: Operand) -> Result:
    """`input` where `condition` is not 0, and `other` elsewhere."""
    return apply(elementwise.where, condition, input, other)


def relu(input: Operand, inplace: bool = False) -> Result:
    """max(input, 0). `inplace` has no effect: the compiler decides what shares memory."""
    return apply(elementwise.relu, input)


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
