"""From a model and an image, in any form or none, to the explorer's page."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tatamu.api.classifier import Classifier, PathLike
from tatamu.api.fitting import fit
from tatamu.api.loading import is_built_in, network_and_shape, open_file
from tatamu.backends import Engine
from tatamu.data.examples import class_names
from tatamu.data.folders import is_picture
from tatamu.data.preprocessing import Preprocessing
from tatamu.data.sources import SHIPPED, Dataset, Source
from tatamu.errors import SettingError
from tatamu.explain.anatomy import Anatomy
from tatamu.formats.model import Model
from tatamu.graph import Array, Shape, size_of
from tatamu.models import ARCHITECTURES, Weights, imagenet_model
from tatamu.models.pretrained import TORCHVISION
from tatamu.models.transfer import input_channels
from tatamu.nn import Module
from tatamu.progress import Reporter, printable

if TYPE_CHECKING:
    from tatamu.explain.explorer import Page

GALLERY_IMAGES, GALLERY_VALUES = 2000, 30_000_000  # which is 200 photos
WARNINGS = {  # the page has its own words for each
    "guessed": "does not state its preprocessing. The page says what was assumed.",
    "untrained": "has no pretrained weights, so these are random. Train it, and explore that run.",
}


def explore(
    model: PathLike | Module | Classifier | None = None,
    image: Any = None,
    data: Source | None = None,
    *,
    size: int | None = None,
    weights: Weights = True,
    precision: str = "float32",
    threads: int | None = None,
    device: str = "cpu",
    progress: bool = True,
) -> "Page":
    """The inside of a network, for one image. By default, LeNet-5 is trained on the shipped digits.

    `image` is a path, a PIL picture or an array (C, H, W). A bare module takes an array as it is,
    unless it is of bytes. With `data`, each filter comes with the patches that excite it most.
    """
    from tatamu.explain.contents import gather  # loads Jinja and Pillow
    from tatamu.explain.explorer import Page

    engine, reporter = Engine(device, precision, threads), Reporter(progress)
    if image is None and isinstance(model, str | os.PathLike) and is_picture(Path(model)):
        model, image = None, model
    if weights is not True and not is_built_in(model):
        raise SettingError("Weights go with a network's name.")
    title = _title(model)
    if model is None:
        model = fit(threads=threads, progress=False, together=False)
        data = SHIPPED if data is None else data
    if isinstance(model, Module):
        opened, note = _of_module(model, image, size)
    else:
        opened, note = _opened(model, size, weights)
    if note:
        reporter.warn(f"{title} {WARNINGS[note]}")

    most = max(1, min(GALLERY_IMAGES, GALLERY_VALUES // size_of(opened.preprocessing.shape)))
    gallery = None
    if data is not None:
        gallery = Dataset(data, reporter).sample(opened.preprocessing, engine.cores, most)
    if image is None and opened.preprocessing.is_digit:
        image = _picture_of_a_seven()
    if image is not None:
        pixels = Classifier.of(opened, engine).preprocessed(image)
    else:
        pixels = _test_card(opened.preprocessing) if gallery is None else gallery[0]
    return Page(gather(opened, pixels, gallery, engine) | {"title": printable(title), "note": note})


def _title(model: object) -> str:
    if model is None:
        return "LeNet-5"
    if isinstance(model, str | os.PathLike):
        return Path(model).name or str(model)
    if isinstance(model, Module | Model):
        return type(model.network if isinstance(model, Model) else model).__name__
    raise SettingError(
        f"model must be a Classifier, an nn.Module, a path or a name, not {type(model).__name__}."
    )


def _of_module(network: Module, image: Any, size: int | None) -> tuple[Model, str | None]:
    """With the key of a warning, if there is cause for one."""
    if isinstance(image, np.ndarray):
        is_picture_expected = size or network.trained_on or image.dtype == np.uint8
        if image.dtype.kind == "f" or not is_picture_expected:
            return _numbered(network, Preprocessing((1, *image.shape)[-3:], white=None)), None
    if size is not None:
        return _numbered(network, _usual_steps((input_channels(network), size, size))), "guessed"
    if network.trained_on is None:
        raise SettingError(
            "A bare module does not say what images it takes. Pass the Classifier that fit"
            " returned, or size=, or the module's own input as floats (C, H, W)."
        )
    return _numbered(network, network.trained_on), None


def _opened(model: Any, size: int | None, weights: Weights) -> tuple[Model, str | None]:
    """Likewise, for a name, a file or a classifier."""
    found = model
    if is_built_in(model):
        if ARCHITECTURES[model].weights or weights is not True:
            found = imagenet_model(model, weights)
    elif not isinstance(model, Model):
        found = open_file(model)
    if not isinstance(found, Model):
        network, shape = network_and_shape(model, size)
        note = "untrained" if is_built_in(model) else "guessed"
        return _numbered(network, _usual_steps(shape)), note
    if size is not None:
        raise SettingError("size is for a network that does not state its own.")
    return found, None


def _usual_steps(shape: Shape) -> Preprocessing:
    if shape[0] == 3:
        return Preprocessing(shape, TORCHVISION.mean, TORCHVISION.std)
    return Preprocessing(shape)


def _numbered(network: Module, preprocessing: Preprocessing) -> Model:
    """With numbers for class names."""
    scores = Anatomy.of(network, preprocessing.shape).scores
    return Model(network, class_names(range(scores.shape[1] if scores else 0)), preprocessing)


def _picture_of_a_seven() -> Any:
    from tatamu.data.pictures import as_picture

    digits = Dataset(SHIPPED).read("test")
    return as_picture(digits.images[np.flatnonzero(digits.labels == 7)[:1]][0])


def _test_card(steps: Preprocessing) -> Array:
    """Rings and spokes in changing colours: edges of every direction and of many sizes."""
    channels, height, width = steps.shape
    y, x = np.meshgrid(np.linspace(-1, 1, height), np.linspace(-1, 1, width), indexing="ij")
    turns = np.arange(channels)[:, None, None] / channels
    radius, angle = np.hypot(x, y), np.arctan2(y, x)
    is_light = (np.sin(14 * radius**2) > 0) ^ (np.sin(6 * angle) > 0)
    return steps.standardise(is_light * (0.65 + 0.35 * np.cos(angle + 2 * np.pi * turns)), 1)
