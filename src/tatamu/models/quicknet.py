"""A shallow, wide network for small images, made to learn them in a few epochs.

Its design follows Keller Jordan's "94% on CIFAR-10 in 3.29 Seconds on a Single GPU" (2024).
"""

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tatamu import nn
from tatamu.graph import Array, Shape


def _norm(channels: int) -> nn.Module:
    """A learnt scale would only repeat what the next filters can do."""
    norm = nn.BatchNorm2d(channels, momentum=0.4)
    for name, parameter in norm.named_parameters():
        parameter.frozen = name == "weight"
    return norm


def _stage(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(
        conv1=nn.Conv2d(inputs, outputs, 3, padding=1, bias=False),
        pool=nn.MaxPool2d(2),
        norm1=_norm(outputs),
        gelu1=nn.GELU(),
        conv2=nn.Conv2d(outputs, outputs, 3, padding=1, bias=False),
        norm2=_norm(outputs),
        gelu2=nn.GELU(),
    )


def quicknet(widths: Sequence[int], classes: int, input_shape: Shape) -> nn.Module:
    whitened = 2 * 4 * input_shape[0]  # two filters for each value in a 2x2 patch
    # fmt: off
    return nn.Sequential(                                   # output at 32x32
        whiten=nn.Conv2d(input_shape[0], whitened, 2),      # 31x31
        gelu=nn.GELU(),
        stage1=_stage(whitened, widths[0]),                 # 15x15
        stage2=_stage(widths[0], widths[1]),                # 7x7
        stage3=_stage(widths[1], widths[2]),                # 3x3
        pool=nn.AdaptiveMaxPool2d(1),
        flatten=nn.Flatten(),
        fc=nn.Linear(widths[2], classes, bias=False),
    )
    # fmt: on


def prepare(network: nn.Module, images: Array) -> None:
    """Turns He's first weights into better ones, given some preprocessed images."""
    for name, weight in network.named_parameters():
        if name == "whiten.weight":
            weight.data, weight.frozen = _whitening(images), True
        elif name == "fc.weight":
            weight.data = weight.data / weight.data.std() / weight.shape[1]  # nearly no opinion yet
        elif len(weight.shape) == 4:
            # The first filters pass their input on, so that a signal gets through from the start.
            filters, kept = 0.4 * weight.data, np.arange(min(weight.shape[:2]))
            filters[kept] = 0
            filters[kept, kept, 1, 1] = 1
            weight.data = filters


def _whitening(images: Array) -> Array:
    """Neighbouring pixels are nearly alike, which slows learning. These filters give uncorrelated
    values of one size. Each comes with its negative, so that the activation loses nothing."""
    patches = sliding_window_view(images, (2, 2), (2, 3)).transpose(0, 2, 3, 1, 4, 5)
    rows = patches.reshape(-1, 4 * images.shape[1]).astype(np.float64)
    variances, directions = np.linalg.eigh(rows.T @ rows / len(rows))
    filters = (directions / np.sqrt(variances + 5e-4)).T.reshape(-1, images.shape[1], 2, 2)
    return np.concatenate([filters, -filters])
