"""The networks that tatamu knows by name."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from tatamu.errors import SettingError
from tatamu.graph import Array, Shape
from tatamu.models import alexnet, googlenet, lenet, mlp, quicknet, resnet, vgg
from tatamu.nn import Module


@dataclass(frozen=True)
class Architecture:
    build: Callable[[int, Shape], Module]  # from the number of classes and the input's (C, H, W)
    classes: int = 1000
    input_shape: Shape = (3, 224, 224)
    lr: float = 0.003  # a peak learning rate for AdamW that suits it
    weights: str | None = None  # its ImageNet weights on Hugging Face
    is_resnet: bool = False  # one of those for ImageNet, which suit any size of photo
    prepare: Callable[[Module, Array], None] | None = None  # for the quick recipe: first weights
    quick_epochs: int = 9  # that recipe's default


DIGIT, SMALL = (1, 28, 28), (3, 32, 32)
GENTLE = 0.0003  # for large networks without BatchNorm

ARCHITECTURES = {
    "mlp": Architecture(mlp.mlp, 10, DIGIT),
    "lenet5": Architecture(lenet.lenet5, 10, DIGIT, lr=0.015),
    "lenet5_1998": Architecture(lenet.lenet5_1998, 10, DIGIT),
    "quicknet": Architecture(
        partial(quicknet.quicknet, (64, 256, 256)), 10, SMALL, prepare=quicknet.prepare
    ),
    "quicknet_small": Architecture(
        partial(quicknet.quicknet, (32, 64, 128)),
        10,
        DIGIT,
        prepare=quicknet.prepare,
        quick_epochs=6,
    ),
    "alexnet": Architecture(alexnet.alexnet, lr=GENTLE),
    "alexnet_2012": Architecture(alexnet.alexnet_2012, lr=GENTLE),
    "zfnet": Architecture(alexnet.zfnet, lr=GENTLE),
    **{
        f"vgg{layers}{suffix}": Architecture(
            partial(vgg.vgg, layers, bool(suffix)),
            lr=GENTLE,
            weights=f"timm/vgg{layers}{suffix}.tv_in1k",
        )
        for suffix in ("", "_bn")
        for layers in vgg.DEPTHS
    },
    "googlenet": Architecture(googlenet.googlenet),
    "googlenet_2014": Architecture(googlenet.googlenet_2014, lr=GENTLE),
    **{
        f"resnet{layers}": Architecture(
            partial(resnet.resnet, layers), weights=f"timm/resnet{layers}.a1_in1k", is_resnet=True
        )
        for layers in resnet.IMAGENET
    },
    **{
        f"{kind}{layers}": Architecture(
            partial(resnet.small_resnet, layers, kind == "resnet"), 10, SMALL, lr=0.01
        )
        for kind in ("resnet", "plain")
        for layers in (20, 56)
    },
}


def architecture(name: str) -> Architecture:
    if not isinstance(name, str):
        raise SettingError(f"Expected a network's name, not a {type(name).__name__}.")
    if name not in ARCHITECTURES:
        raise SettingError(f"There is no network {name!r}. Choose from {', '.join(ARCHITECTURES)}.")
    return ARCHITECTURES[name]
