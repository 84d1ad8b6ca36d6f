"""Networks by name."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tatamu.errors import SettingError, whole_number
from tatamu.graph import Shape
from tatamu.models.initialise import he_initialise
from tatamu.models.lenet import lenet5
from tatamu.models.mlp import mlp
from tatamu.nn import Module

__all__ = ["ARCHITECTURES", "architecture", "create_model"]


@dataclass(frozen=True)
class Architecture:
    build: Callable[[int, Shape], Module]  # from the number of classes and the input's (C, H, W)
    classes: int
    input_shape: Shape
    lr: float = 0.003  # a peak learning rate for AdamW that suits it


ARCHITECTURES = {
    "mlp": Architecture(mlp, 10, (1, 28, 28)),
    "lenet5": Architecture(lenet5, 10, (1, 28, 28), lr=0.015),
}


def architecture(name: str) -> Architecture:
    if name not in ARCHITECTURES:
        raise SettingError(f"There is no network {name!r}. Choose from {', '.join(ARCHITECTURES)}.")
    return ARCHITECTURES[name]


def create_model(
    name: str,
    classes: int | None = None,
    pretrained: bool = False,
    *,
    input_shape: Sequence[int] | None = None,
    seed: int | None = None,
) -> Module:
    """A new network, with He initialisation. `input_shape` is (C, H, W)."""
    chosen = architecture(name)
    if pretrained:
        raise SettingError(f"{name} has no public weights. Train it with tatamu.fit.")
    shape = tuple(whole_number("input_shape", side) for side in input_shape or chosen.input_shape)
    if len(shape) != 3:
        raise SettingError(f"input_shape must be (C, H, W), not {shape}.")
    network = chosen.build(
        chosen.classes if classes is None else whole_number("classes", classes), shape
    )
    he_initialise(network, seed)
    return network
