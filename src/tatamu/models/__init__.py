"""Networks by name."""

from collections.abc import Collection, Sequence
from typing import Any

from tatamu.errors import SettingError, whole_number
from tatamu.formats.model import Model
from tatamu.graph import Shape
from tatamu.models.catalogue import ARCHITECTURES, Architecture, architecture
from tatamu.models.initialise import he_initialise
from tatamu.models.pretrained import Weights, find, imagenet_classes, load_weights
from tatamu.nn import Module

__all__ = [
    "ARCHITECTURES",
    "Architecture",
    "Weights",
    "create_model",
    "he_initialise",
    "imagenet_model",
]


def create_model(
    name: str,
    classes: int | None = None,
    pretrained: Weights = False,
    *,
    input_shape: Sequence[int] | None = None,
    seed: int | None = None,
) -> Module:
    """A network with He initialisation or, with `pretrained`, ImageNet weights.

    `pretrained` may also be a safetensors file or a Hugging Face repository. For another number of
    classes than theirs, the last layer is new. `input_shape` is (C, H, W).
    """
    chosen = architecture(name)
    count = chosen.classes if classes is None else whole_number("classes", classes)
    network = chosen.build(
        count, chosen.input_shape if input_shape is None else _image(input_shape)
    )
    # A weight is drawn when it is first read, so one that is replaced costs nothing.
    he_initialise(network, seed)
    if pretrained not in (False, None):
        file, network.trained_on = find(name, pretrained)
        load_weights(network, file, new_head=classes is not None)
    return network


def _image(sides: Any) -> Shape:
    if not isinstance(sides, Collection) or len(sides) != 3:
        raise SettingError(f"input_shape must be (C, H, W), not {sides!r}.")
    return tuple(whole_number("input_shape", side) for side in sides)


def imagenet_model(name: str, weights: Weights = True) -> Model:
    """Never with random weights, in any layer."""
    file, preprocessing = find(name, weights)
    classes = imagenet_classes()
    network = architecture(name).build(len(classes), preprocessing.shape)
    load_weights(network, file, new_head=False)
    return Model(network, classes, preprocessing)
