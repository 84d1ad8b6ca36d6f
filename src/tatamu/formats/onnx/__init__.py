"""ONNX, both ways. The `onnx` package is an extra, and is imported only when it is needed."""

import importlib.util
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tatamu.errors import ModelFileError, SettingError, ShapeError, whole_number
from tatamu.formats.checks import cause_of
from tatamu.formats.model import Model, Scores
from tatamu.formats.model_file import storable_graph
from tatamu.formats.onnx import metadata
from tatamu.graph import Shape, show
from tatamu.nn import Module
from tatamu.nn.specialise import Traced


def _require_onnx() -> None:
    if importlib.util.find_spec("onnx") is None:
        raise ModelFileError("ONNX files need the onnx package. Install it: pip install onnx")


def load_onnx(path: str | os.PathLike[str]) -> Module:
    """The file's network, which runs and trains like any other."""
    _require_onnx()
    from tatamu.formats.onnx.reading import read

    return read(Path(path))


def save_onnx(
    net: Module | Model, path: str | os.PathLike[str], input_shape: Sequence[Any] | None = None
) -> None:
    """With a free batch size. `input_shape` leaves out the batch; several inputs take a list.

    A classifier knows its input's shape, and adds its class names and preprocessing.
    """
    _require_onnx()
    from tatamu.formats.onnx.exporting import export

    if not isinstance(path, str | os.PathLike):
        raise SettingError(
            f"Expected the file's path after the network, not a {type(path).__name__}."
        )
    if isinstance(net, Model):
        shape = net.preprocessing.shape
        if input_shape is not None and _shapes(input_shape) != [shape]:
            raise SettingError(f"This classifier takes {shape}, not {input_shape}.")
        is_bare = net.temperature == 1 and not net.views
        network = net.network if is_bare else Scores(net.network, net.temperature, net.views)
        export(storable_graph(network, shape), metadata.describe(net), Path(path))
    elif isinstance(net, Module) and input_shape is not None:
        export(_traced(net, _shapes(input_shape)), {}, Path(path))
    else:
        raise SettingError(
            "Pass a classifier, or a tatamu.nn.Module and its input_shape, such as (3, 224, 224)."
        )


def _shapes(given: Any) -> list[Shape]:
    if not isinstance(given, Sequence) or not given:
        raise SettingError(
            "input_shape must be a tuple such as (3, 224, 224), or a list of them for several"
            f" inputs, not {cause_of(repr(given))}."
        )
    shapes = given if all(isinstance(each, Sequence) for each in given) else [given]
    return [tuple(whole_number("input_shape", side) for side in shape) for shape in shapes]


def _traced(net: Module, shapes: Sequence[Shape]) -> Traced:
    try:
        return storable_graph(net, *shapes)
    except ShapeError:
        if any(len(shape) == 4 for shape in shapes):
            raise ShapeError(
                f"This network does not take {' and '.join(map(show, shapes))} as one example."
                " Leave the batch out of input_shape, as in (3, 224, 224)."
            ) from None
        raise
