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
from tatamu.progress import Reporter

if TYPE_CHECKING:
    from tatamu.explain.explorer import Page

GALLERY_IMAGES, GALLERY_VALUES = 2000, 30_000_000  # which is 200 photos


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

    `image` is a path, a PIL picture or an array (C, H, W). A bare module takes an array as it is.
    With `data`, each filter comes with the patches that excite it most.
    """
    from tatamu.explain.explorer import page_of  # loads Jinja and Pillow

    engine, reporter = Engine(device, precision, threads), Reporter(progress)
    title = Path(model).name if isinstance(model, str | os.PathLike) else type(model).__name__
    if model is None:
        model, title = fit(threads=threads, progress=False, together=False), "LeNet-5"
        data = SHIPPED if data is None else data
    opened, notes = _opened(model, image, size, weights)
    if "guessed" in notes:
        reporter.warn(f"{title} does not state its preprocessing. The page says what was assumed.")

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
    return page_of(opened, pixels, gallery, engine, title, notes)


def _opened(model: Any, image: Any, size: int | None, weights: Weights) -> tuple[Model, list[str]]:
    """With notes on what had to be assumed."""
    if isinstance(model, Module):
        if isinstance(image, np.ndarray) and image.dtype.kind == "f":
            steps = Preprocessing((1, *image.shape)[-3:], white=None)
            return _numbered(model, steps), []
        if size is None and model.trained_on is None:
            raise SettingError("A bare module needs size=, or its image as floats (C, H, W).")
        if size is None:
            return _numbered(model, model.trained_on), []
        return _numbered(model, _usual_preprocessing((input_channels(model), size, size))), [
            "guessed"
        ]

    if is_built_in(model) and (ARCHITECTURES[model].weights or weights is not True):
        model = imagenet_model(model, weights)
    elif not isinstance(model, Model) and not is_built_in(model):
        model = found if isinstance(found := open_file(model), Model) else model
    if isinstance(model, Model):
        if size is not None:
            raise SettingError("size is for a network that does not state its own.")
        return model, []
    network, shape = network_and_shape(model, size)
    return _numbered(network, _usual_preprocessing(shape)), [
        "untrained" if is_built_in(model) else "guessed"
    ]


def _usual_preprocessing(shape: Shape) -> Preprocessing:
    if shape[0] == 3:
        return Preprocessing(shape, TORCHVISION.mean, TORCHVISION.std)
    return Preprocessing(shape)


def _numbered(network: Module, preprocessing: Preprocessing) -> Model:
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
