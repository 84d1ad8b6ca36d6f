"""From whatever the user calls a model to the model."""

from pathlib import Path
from typing import Any

from tatamu.api.classifier import Classifier, PathLike
from tatamu.backends import Engine
from tatamu.errors import ModelFileError, SettingError
from tatamu.formats.model import Model
from tatamu.formats.model_file import load_model
from tatamu.formats.onnx import load_onnx, metadata
from tatamu.graph import Shape
from tatamu.models import ARCHITECTURES, Weights, create_model, imagenet_model
from tatamu.nn import Module
from tatamu.training.run_folder import MODEL


def load(
    model: PathLike,
    *,
    weights: Weights = True,
    precision: str = "float32",
    threads: int | None = None,
    device: str = "cpu",
) -> Classifier:
    """From a model file, a run's folder, an ONNX file that tatamu wrote, or a network's name.

    A name gives its ImageNet classifier. `weights` may then be a file or a repository.
    """
    if is_built_in(model):
        opened = imagenet_model(str(model), weights)
    elif weights is not True:
        raise SettingError(f"Weights go with a network's name. {model} has its own.")
    elif isinstance(found := open_file(model), Model):
        opened = found
    else:
        raise ModelFileError(
            f"{model} does not state its class names and preprocessing, and a wrong guess would not"
            " show. State them once in Python: tatamu.Classifier(tatamu.load_onnx(path), classes,"
            ' tatamu.Preprocessing(shape, mean, std)).save("model.safetensors")'
        )
    return Classifier.of(opened, Engine(device, precision, threads))


def is_built_in(model: object) -> bool:
    """The user's own file or run of that name goes first."""
    if not isinstance(model, str) or model not in ARCHITECTURES:
        return False
    return not (Path(model).is_file() or Path(model, MODEL).is_file())


def open_file(path: PathLike) -> Model | Module:
    """Another program's ONNX file is only a network."""
    if (path := Path(path)).is_dir() and not (path := path / MODEL).exists():
        raise ModelFileError(
            f"{path.parent} is not a run's folder: it has no {MODEL}. Name the model first."
        )
    if not path.exists():
        is_name = str(path) == path.stem
        networks = f" The built-in networks are {', '.join(ARCHITECTURES)}." if is_name else ""
        raise ModelFileError(f"There is no model file {path}.{networks}")
    if path.suffix.lower() != ".onnx":
        return load_model(path)
    network: Any = load_onnx(path)
    return metadata.as_model(network, network.metadata, path) or network


def network_and_shape(model: PathLike, size: int | None = None) -> tuple[Module, Shape]:
    """For looking at: a built-in network has random weights. `size` replaces height and width."""
    if is_built_in(model):
        shape = ARCHITECTURES[str(model)].input_shape
        shape = (shape[0], size, size) if size else shape
        return create_model(str(model), input_shape=shape), shape
    opened: Any = open_file(model)
    if isinstance(opened, Model):
        opened, declared = opened.network, [opened.preprocessing.shape]
    else:
        declared = [shape[1:] for shape in opened.input_shapes]
    shape = (*declared[0][:1], size, size) if size and declared else next(iter(declared), ())
    if len(declared) != 1 or not shape or None in shape:
        raise ModelFileError(
            f"{model} must take one image of a known size. If that is open, pass --size."
        )
    return opened, shape
